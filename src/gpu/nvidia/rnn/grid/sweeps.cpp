#include "gpu/nvidia/rnn/grid/sweeps.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "gpu/nvidia/rnn/gang_layer.hpp"
#include "gpu/nvidia/rnn/grid/kernels.hpp"
#include "gpu/nvidia/rnn/streams.hpp"

namespace caulk::gpu::nvidia::grid {
namespace {

using rnn::Pass;
using rnn::Run;

class GridSweeps final : public GangLayer {
 public:
  GridSweeps(const GpuDevice& device, const rnn::Problem& problem, Precision precision)
      : GangLayer(device, problem, kGateOrder),
        precision_(precision),
        kernels_(kernels(precision, problem.cell)),
        pack_(packing_kernel(precision)) {}

  Status prepare() {
    CAULK_TRY(prepare_pass(Pass::kForward, kernels_.forward));
    if (KernelEntry& second = kernels_.forward_in_two_turns; second.function != nullptr) {
      CAULK_TRY(load_largest(second));
      second.shared_bytes = kernels_.forward.shared_bytes;
    }
    if (problem().training) CAULK_TRY(prepare_pass(Pass::kBackward, kernels_.backward));
    CAULK_TRY(device().load(pack_));
    return prepare_gangs(true);
  }

 private:
  [[nodiscard]] bool holds_a_gang(const rnn::RunTraits& run) const override {
    return passes_[run.pass].crew.blocks <= multiprocessors_of(device(), run.stream);
  }

  [[nodiscard]] rnn::Image fragments_for(const rnn::RunTraits& run) const override {
    return passes_[run.pass].fragments;
  }

  Status launch_packing(const WeightPacking& common, Grid grid, caulk_stream stream) const override {
    return launch(pack_, grid, stream, {common, {passes_.forward.crew, passes_.backward.crew}, precision_});
  }

  Status launch_gangs(const Run& run, const LayerSweeps<rnn::ForwardSweep>& layer) const override {
    const std::array both{kernels_.forward, kernels_.forward_in_two_turns};
    const bool has_h =
        std::ranges::any_of(layer.sweeps, [](const auto& sweep) { return sweep.from.h.data != nullptr; });
    return launch_sweeps<rnn::ForwardSweep>(
        run, std::span(both).first(has_h && both[1].function != nullptr ? 2 : 1), layer);
  }
  Status launch_gangs(const Run& run, const LayerSweeps<rnn::BackwardSweep>& layer) const override {
    return launch_sweeps<rnn::BackwardSweep>(run, {&kernels_.backward, 1}, layer);
  }

  struct PassPlan {
    Crew crew{};
    int shared_k_tiles = 0;
    rnn::Image fragments;
    Area<std::byte> exchange;  // the votes come first, so that one launch clears both
  };

  [[nodiscard]] int64_t vote_bytes() const {
    return round_up(device().facts().multiprocessors * int64_t{sizeof(uint32_t)}, kAreaAlignment);
  }

  [[nodiscard]] Slices slices_of(const Crew& crew, int64_t members, int64_t rows) const {
    return Slices::of(device().facts().multiprocessors / crew.blocks, problem().directions * members, rows);
  }

  // Plans of every size share a kernel, and so its limit.
  Status load_largest(KernelEntry kernel) const {
    kernel.shared_bytes = std::max(kernel.shared_bytes, device().facts().max_shared_bytes);
    return device().load(kernel);
  }

  Status prepare_pass(Pass pass, KernelEntry& kernel) {
    const DeviceFacts& facts = device().facts();
    PassPlan& plan = passes_[pass];
    const Crew& crew = plan.crew =
        Crew::of(precision_, problem().cell, problem().hidden, pass == Pass::kBackward);
    if (crew.blocks > facts.multiprocessors) {
      return unsupported("hidden_size ", problem().hidden, " needs ", crew.blocks,
                         " multiprocessors, and the device has ", facts.multiprocessors);
    }
    CAULK_TRY(load_largest(kernel));
    const auto room = static_cast<int>(facts.max_shared_bytes - kernel.shared_bytes) / crew.k_tile_bytes();
    plan.shared_k_tiles = std::clamp(crew.k_tiles - kRegisterKTiles, 0, room);
    kernel.shared_bytes += static_cast<std::size_t>(plan.shared_k_tiles) * crew.k_tile_bytes();

    plan.fragments = add_fragments(pass, pass == Pass::kForward ? 0 : 1, crew.fragment_bytes(), kPackedBytes);
    plan.exchange = growing_layout(pass).add(
        vote_bytes() + slices_of(crew, problem().members, problem().max_member_rows).most_tiles_at_once() *
                           crew.tile_bytes());
    return {};
  }

  template <class Sweep>
  [[nodiscard]] Assignment assign(const LayerSweeps<Sweep>& layer, const Slices& slices, int64_t job) const {
    const auto direction = static_cast<int>(job / slices.count % problem().directions);
    const int64_t member = job / slices.count / problem().directions;
    const int64_t first = job % slices.count * slices.rows;
    const std::byte* biases = layer.biases[direction];
    return {layer.weights[direction] + member * layer.member_bytes,
            biases != nullptr ? biases + member * layer.member_bytes : nullptr, direction,
            static_cast<int>(member * layer.batch + first),
            static_cast<int>(std::min(slices.rows, layer.batch - first))};
  }

  template <class Sweep>
  Status launch_sweeps(const Run& run, std::span<const Kernel<Params<Sweep>>> kernels,
                       const LayerSweeps<Sweep>& layer) const {
    const PassPlan& plan = passes_[run.pass];
    const Slices slices = slices_of(plan.crew, run.members, run.member_rows());
    std::byte* exchange = run.scratch[plan.exchange];
    Params<Sweep> params{.sweeps = {layer.sweeps[0], layer.sweeps[1]},
                         .shape = layer.shape,
                         .crew = plan.crew,
                         .shared_k_tiles = plan.shared_k_tiles,
                         .slice_rows = static_cast<int>(slices.rows),
                         .exchange = exchange + vote_bytes(),
                         .votes = reinterpret_cast<uint32_t*>(exchange)};
    const int64_t most_crews =
        std::min<int64_t>(slices.crews, multiprocessors_of(device(), run.stream) / plan.crew.blocks);
    for (int64_t first_job = 0; first_job < slices.jobs(); first_job += most_crews) {
      const int64_t crews = std::min(most_crews, slices.jobs() - first_job);
      for (int64_t i = 0; i < crews; ++i) params.jobs[i] = assign(layer, slices, first_job + i);
      const int64_t bytes = vote_bytes() + crews * slices.tiles() * plan.crew.tile_bytes();
      CAULK_TRY(clear(run, {exchange, 1, bytes}, bytes));
      for (const Kernel<Params<Sweep>>& kernel : kernels)
        CAULK_TRY(launch(kernel, {plan.crew.blocks, crews}, run.stream, params));
    }
    return {};
  }

  Precision precision_;
  grid::Kernels kernels_;
  Kernel<FragmentPacking> pack_;
  rnn::PerPass<PassPlan> passes_;
};

}  // namespace

// Half a tile is the least that the tensor cores take.
Slices Slices::of(int64_t crews, int64_t planes, int64_t batch) {
  crews = std::min<int64_t>(crews, kMostCrews);
  const int64_t launches = ceil_div(planes * ceil_div(batch, kMostTiles * kTileRows), crews);
  const int64_t rows = round_up(ceil_div(batch, launches * crews / planes), kTileRows / 2);
  return {crews, planes, batch, rows, ceil_div(batch, rows)};
}

int64_t Slices::tiles() const { return ceil_div(rows, kTileRows); }

// A smaller batch can have longer slices only if this one takes several launches.
int64_t Slices::most_tiles_at_once() const {
  return launches() > 1 ? crews * std::min<int64_t>(ceil_div(batch, kTileRows), kMostTiles)
                        : std::min(crews, planes * ceil_div(batch, kTileRows / 2)) * tiles();
}

Status prepare_sweeps(const GpuDevice& device, const rnn::Problem& problem, Precision precision,
                      std::unique_ptr<rnn::Kernels>* kernels) {
  auto sweeps = std::make_unique<GridSweeps>(device, problem, precision);
  CAULK_TRY(sweeps->prepare());
  *kernels = std::move(sweeps);
  return {};
}

}  // namespace caulk::gpu::nvidia::grid
