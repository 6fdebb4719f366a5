#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "gpu/portable/rnn/fused_kernels.hpp"
#include "gpu/portable/rnn/unit_layer.hpp"
#include "gpu/portable/rnn/variants.hpp"

namespace caulk::gpu {
namespace {

using rnn::Pass;
using rnn::Run;

int64_t count_blocks(FusedTile tile, int64_t rows, int64_t results) {
  return ceil_div(rows, tile.rows()) * ceil_div(results, tile.results());
}

// A larger tile reads less for each product, so it grows until every block has a multiprocessor. Once its
// loop is long, two blocks on each hide more of the caches' latency.
FusedTile choose_tile(int64_t rows, int64_t results, int64_t multiprocessors) {
  constexpr int kSquaresOfALongLoop = 16;
  FusedTile tile{.height = 0, .width = 2};
  while (tile.squares() < kFusedThreads / 2 &&
         count_blocks(tile, rows, results) >
             multiprocessors * (tile.squares() < kSquaresOfALongLoop ? 1 : 2)) {
    const bool widens = tile.rows() >= rows || (tile.results() < results && tile.width <= tile.height);
    ++(widens ? tile.width : tile.height);
  }
  return tile;
}

class FusedSteps final : public UnitLayer {
 public:
  FusedSteps(const GpuDevice& device, const rnn::Problem& problem)
      : UnitLayer(device, problem), kernels_(fused_kernels(problem.dtype, problem.cell)) {}

  Status prepare() {
    CAULK_TRY(prepare_pass(Pass::kForward, kernels_.forward));
    if (problem().training) CAULK_TRY(prepare_pass(Pass::kBackward, kernels_.backward));
    return prepare_units();
  }

  Status sweep(const Run& run, std::span<const rnn::ForwardSweep> sweeps) const override {
    return launch_steps(run, kernels_.forward, unit_sweeps(run, sweeps));
  }
  Status sweep(const Run& run, std::span<const rnn::BackwardSweep> sweeps) const override {
    return launch_steps(run, kernels_.backward, unit_sweeps(run, sweeps));
  }

 private:
  struct PassScratch {
    std::array<Slot<std::byte>, 2> terms;
    Slot<std::byte> carried;
  };

  template <class Sweep>
  Status prepare_pass(Pass pass, const FusedKernel<Sweep>& fused) {
    const int64_t cells =
        checked_product(problem().directions, round_up(problem().max_batch, kSquare), units());
    for (Slot<std::byte>& terms : scratch_[pass].terms)
      terms = growing_layout(pass).add(cells, fused.terms * problem().wide_bytes());
    scratch_[pass].carried = growing_layout(pass).add(cells, fused.carried_bytes);
    return device().load(fused.kernel);
  }

  template <class Sweep>
  Status launch_steps(const Run& run, const FusedKernel<Sweep>& fused,
                      const UnitSweeps<Sweep>& sweeps) const {
    const PassScratch& scratch = scratch_[run.pass];
    const int64_t results = units() * fused.results;
    const int64_t multiprocessors = ceil_div(device().facts().multiprocessors, problem().directions);
    FusedStep<Sweep> step{sweeps, choose_tile(run.batch, results, multiprocessors)};
    step.tiles_across = static_cast<unsigned>(ceil_div(results, step.tile.results()));
    step.carried = run.scratch[scratch.carried];
    const Grid grid{count_blocks(step.tile, run.batch, results), problem().directions};
    const int64_t steps =
        std::max(sweeps.sweeps[0].time.steps, sweeps.sweeps[problem().directions - 1].time.steps);
    for (step.turn = -1; step.turn <= steps; ++step.turn) {
      step.terms = run.scratch[scratch.terms[step.turn & 1]];
      step.next_terms = run.scratch[scratch.terms[~step.turn & 1]];
      CAULK_TRY(launch(fused.kernel, grid, run.stream, step));
    }
    return {};
  }

  FusedKernels kernels_;
  rnn::PerPass<PassScratch> scratch_;
};

// It saves a launch a step, and multiplies more slowly than a vendor's library, far more so than matrix
// units.
bool beats_stepwise(const DeviceFacts& facts, const rnn::Problem& problem) {
  const bool has_matrix_units = problem.dtype != Dtype::kF32 || problem.allows_tf32;
  const int64_t most_products = has_matrix_units ? 150'000 : 600'000;  // of a multiprocessor in a step
  const int64_t weights = problem.padded_extent(0, rnn::Tensor::kRecurrent).elements();
  return checked_product(weights, round_up(problem.max_batch, kSquare)) <=
         most_products * facts.multiprocessors;
}

}  // namespace

Status prepare_fused_step_rnn(const Device& device, const rnn::Problem& problem,
                              std::unique_ptr<rnn::Kernels>* kernels) {
  CAULK_TRY(check_plain_layer(problem));
  if (!problem.selection.is_forced && !beats_stepwise(GpuDevice::of(device).facts(), problem))
    return unsupported("the vendor's product at each step is faster");
  auto fused = std::make_unique<FusedSteps>(GpuDevice::of(device), problem);
  CAULK_TRY(fused->prepare());
  *kernels = std::move(fused);
  return {};
}

}  // namespace caulk::gpu
