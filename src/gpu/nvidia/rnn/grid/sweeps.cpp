#include "gpu/nvidia/rnn/grid/sweeps.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "gpu/nvidia/rnn/costs.hpp"
#include "gpu/nvidia/rnn/gang_layer.hpp"
#include "gpu/nvidia/rnn/grid/kernels.hpp"
#include "gpu/nvidia/rnn/streams.hpp"

namespace caulk::gpu::nvidia::grid {
namespace {

using rnn::Pass;
using rnn::Run;

// Plans of every size share a kernel, and so its limit.
Status load_largest(const GpuDevice& device, KernelEntry kernel) {
  kernel.shared_bytes = std::max(kernel.shared_bytes, device.facts().max_shared_bytes);
  return device.load(kernel);
}

class GridSweeps final : public GangLayer {
 public:
  GridSweeps(const GpuDevice& device, const rnn::Problem& problem, Precision precision)
      : GangLayer(device, problem, kGateOrder),
        precision_(precision),
        kernels_(kernels(precision, problem.cell)),
        pack_(packing_kernel(precision)) {}

  Status prepare() {
    choose_layers_at_once();
    CAULK_TRY(prepare_pass(Pass::kForward, kernels_.forward));
    if (KernelEntry& second = kernels_.forward_in_two_turns; second.function != nullptr) {
      CAULK_TRY(load_largest(device(), second));
      second.shared_bytes = kernels_.forward.general.shared_bytes;
    }
    if (problem().training) CAULK_TRY(prepare_pass(Pass::kBackward, kernels_.backward));
    CAULK_TRY(device().load(pack_));
    return prepare_gangs(true);
  }

 private:
  [[nodiscard]] bool holds_a_gang(const rnn::RunTraits& run) const override {
    return passes_[run.pass].crew.blocks <= multiprocessors_of(device(), run.stream);
  }

  [[nodiscard]] std::optional<rnn::SweepTime> time_of(const rnn::RunTraits& run) const override {
    const Crew crew = crew_of(run.pass);
    if (crew.blocks * run.wavefront.layers > device().facts().multiprocessors) return {};
    const Slices slices = slices_of(crew, run);
    if (slices.launches() > 1) return {};
    return grid_time(device().facts(), precision_, crew, slices);
  }

  [[nodiscard]] rnn::Image fragments_for(const rnn::RunTraits& run) const override {
    return passes_[run.pass].fragments;
  }

  Status launch_packing(const WeightPacking& common, Grid grid, caulk_stream stream) const override {
    return launch(pack_, grid, stream, {common, {passes_.forward.crew, passes_.backward.crew}, precision_});
  }

  Status launch_gangs(const Run& run, const LayerSweeps<rnn::ForwardSweep>& layer) const override {
    const std::array both{choose(kernels_.forward, run), kernels_.forward_in_two_turns};
    const bool has_h =
        std::ranges::any_of(layer.sweeps, [](const auto& sweep) { return sweep.from.h.data != nullptr; });
    return launch_sweeps<rnn::ForwardSweep>(
        run, std::span(both).first(has_h && both[1].function != nullptr ? 2 : 1), layer);
  }
  Status launch_gangs(const Run& run, const LayerSweeps<rnn::BackwardSweep>& layer) const override {
    return launch_sweeps<rnn::BackwardSweep>(run, {&choose(kernels_.backward, run), 1}, layer);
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

  [[nodiscard]] Crew crew_of(Pass pass) const {
    return Crew::of(precision_, problem().cell, problem().hidden, pass == Pass::kBackward);
  }

  // A wavefront's first and last launches are sliced like the others, though they have fewer sweeps.
  [[nodiscard]] Slices slices_of(const Crew& crew, const rnn::RunTraits& run) const {
    return Slices::of(device().facts().multiprocessors / crew.blocks,
                      problem().directions * run.members * run.wavefront.layers, run.member_rows());
  }

  template <class Sweep>
  [[nodiscard]] const Kernel<Params<Sweep>>& choose(const PassKernels<Sweep>& kernels, const Run& run) const {
    const Crew& crew = passes_[run.pass].crew;
    const Kind kind = kind_for(device().facts(), precision_, crew, slices_of(crew, run).tiles());
    if (kind == Kind::kLight) return kernels.light;
    return kind == Kind::kBroad ? kernels.broad : kernels.general;
  }

  template <class Sweep>
  Status prepare_pass(Pass pass, PassKernels<Sweep>& kernels) {
    const DeviceFacts& facts = device().facts();
    PassPlan& plan = passes_[pass];
    const Crew& crew = plan.crew = crew_of(pass);
    CAULK_TRY(load_with_weights(device(), problem(), crew, kernels.general, &plan.shared_k_tiles));
    if (kind_for(facts, precision_, crew, 1) == Kind::kLight) CAULK_TRY(device().load(kernels.light));
    kernels.broad.shared_bytes = crew.block_bytes();
    if (kind_for(facts, precision_, crew, kMostTiles) == Kind::kBroad)
      CAULK_TRY(load_largest(device(), kernels.broad));

    plan.fragments = add_fragments(pass, pass == Pass::kForward ? 0 : 1, crew.fragment_bytes(), kPackedBytes);
    rnn::RunTraits largest = largest_run(pass);
    int64_t tiles = slices_of(crew, largest).most_tiles_at_once();
    largest.wavefront = {};
    tiles = std::max(tiles, slices_of(crew, largest).most_tiles_at_once());
    plan.exchange = growing_layout(pass).add(vote_bytes() + tiles * crew.tile_bytes());
    return {};
  }

  template <class Sweep>
  [[nodiscard]] Assignment assign(const LayerSweeps<Sweep>& layer, const Slices& slices, int64_t job) const {
    const auto sweep = static_cast<int>(job / slices.count % layer.count);
    const int64_t member = job / slices.count / layer.count;
    const int64_t first = job % slices.count * slices.rows;
    const std::byte* biases = layer.biases[sweep];
    return {layer.weights[sweep] + member * layer.member_bytes,
            biases != nullptr ? biases + member * layer.member_bytes : nullptr, sweep,
            static_cast<int>(member * layer.batch + first),
            static_cast<int>(std::min(slices.rows, layer.batch - first))};
  }

  template <class Sweep>
  Status launch_sweeps(const Run& run, std::span<const Kernel<Params<Sweep>>> kernels,
                       const LayerSweeps<Sweep>& layer) const {
    const PassPlan& plan = passes_[run.pass];
    const Slices slices = slices_of(plan.crew, run);
    const int64_t jobs = layer.count * run.members * slices.count;
    std::byte* exchange = run.scratch[plan.exchange];
    Params<Sweep> params{.shape = layer.shape,
                         .crew = plan.crew,
                         .shared_k_tiles = plan.shared_k_tiles,
                         .slice_rows = static_cast<int>(slices.rows),
                         .exchange = exchange + vote_bytes(),
                         .votes = reinterpret_cast<uint32_t*>(exchange)};
    std::ranges::copy(layer.sweeps, params.sweeps);
    const int64_t most_crews =
        std::min<int64_t>(slices.crews, multiprocessors_of(device(), run.stream) / plan.crew.blocks);
    for (int64_t first_job = 0; first_job < jobs; first_job += most_crews) {
      const int64_t crews = std::min(most_crews, jobs - first_job);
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

Status load_with_weights(const GpuDevice& device, const rnn::Problem& problem, const Crew& crew,
                         KernelEntry& kernel, int* shared_k_tiles) {
  const DeviceFacts& facts = device.facts();
  if (crew.blocks > facts.multiprocessors) {
    return unsupported("hidden_size ", problem.hidden, " needs ", crew.blocks,
                       " multiprocessors, and the device has ", facts.multiprocessors);
  }
  CAULK_TRY(load_largest(device, kernel));
  const auto room = static_cast<int>(facts.max_shared_bytes - kernel.shared_bytes) / crew.k_tile_bytes();
  *shared_k_tiles = std::clamp(crew.k_tiles - kRegisterKTiles, 0, room);
  kernel.shared_bytes += static_cast<std::size_t>(*shared_k_tiles) * crew.k_tile_bytes();
  return {};
}

Kind kind_for(const DeviceFacts& facts, Precision precision, const Crew& crew, int64_t tiles) {
  if (precision == Precision::kSplitTf32) return Kind::kGeneral;
  if (tiles <= kLightWork.tiles && crew.k_tiles <= kLightWork.k_tiles) return Kind::kLight;
  return tiles >= kLeastBroadTiles && crew.block_bytes() <= facts.max_shared_bytes ? Kind::kBroad
                                                                                   : Kind::kGeneral;
}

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
