#include "gpu/portable/rnn/fused_sweeps.hpp"

#include <algorithm>

namespace caulk::gpu {

using rnn::Pass;
using rnn::Run;

namespace {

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

}  // namespace

FusedSweeps::FusedSweeps(const GpuDevice& device, const rnn::Problem& problem, GateOrder order,
                         int64_t most_rows)
    : device_(device),
      problem_(problem),
      order_(order),
      most_rows_(std::min(most_rows, problem.max_member_rows)),
      kernels_(fused_kernels(problem.dtype, problem.cell)) {}

template <class Sweep>
Status FusedSweeps::prepare(const FusedKernel<Sweep>& fused, Layout& layout, PassScratch& scratch) {
  const int64_t cells = checked_product(problem_.members, problem_.directions, round_up(most_rows_, kSquare),
                                        rnn::padded(problem_.hidden));
  for (Area<std::byte>& terms : scratch.terms) terms = layout.add(cells, fused.terms * problem_.wide_bytes());
  scratch.carried = layout.add(cells, fused.carried_bytes);
  return device_.load(fused.kernel);
}

Status FusedSweeps::prepare(Pass pass, Layout& layout) {
  return pass == Pass::kForward ? prepare(kernels_.forward, layout, scratch_[pass])
                                : prepare(kernels_.backward, layout, scratch_[pass]);
}

template <class Sweep>
Status FusedSweeps::launch_steps(const Run& run, const FusedKernel<Sweep>& fused,
                                 const LayerSweeps<Sweep>& sweeps) const {
  const PassScratch& scratch = scratch_[run.pass];
  const int64_t results = rnn::padded(problem_.hidden) * fused.results;
  const int64_t multiprocessors =
      ceil_div(device_.facts().multiprocessors, problem_.directions * run.members);
  const int64_t steps =
      std::max(sweeps.sweeps[0].time.steps, sweeps.sweeps[problem_.directions - 1].time.steps);
  for (int64_t first_row = 0; first_row < run.member_rows(); first_row += most_rows_) {
    const int64_t rows = std::min(most_rows_, run.member_rows() - first_row);
    FusedStep<Sweep> step{sweeps, order_, static_cast<int>(first_row), static_cast<int>(rows),
                          choose_tile(rows, results, multiprocessors)};
    step.tiles_across = static_cast<unsigned>(ceil_div(results, step.tile.results()));
    step.carried = run.scratch[scratch.carried];
    const Grid grid{count_blocks(step.tile, rows, results), problem_.directions, run.members};
    for (step.turn = -1; step.turn <= steps; ++step.turn) {
      step.terms = run.scratch[scratch.terms[step.turn & 1]];
      step.next_terms = run.scratch[scratch.terms[~step.turn & 1]];
      CAULK_TRY(launch(fused.kernel, grid, run.stream, step));
    }
  }
  return {};
}

Status FusedSweeps::sweep(const Run& run, const LayerSweeps<rnn::ForwardSweep>& sweeps) const {
  return launch_steps(run, kernels_.forward, sweeps);
}

Status FusedSweeps::sweep(const Run& run, const LayerSweeps<rnn::BackwardSweep>& sweeps) const {
  return launch_steps(run, kernels_.backward, sweeps);
}

}  // namespace caulk::gpu
