#include "gpu/nvidia/rnn/team/sweeps.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "gpu/nvidia/rnn/gang_layer.hpp"

namespace caulk::gpu::nvidia::team {
namespace {

using rnn::Pass;
using rnn::Run;

static_assert(kMostSweepSteps <= kMaxSweepSteps);

// One pass's kernels, and how a batch is shared out among their teams.
template <class Sweep>
class Teams {
 public:
  explicit Teams(SweepKernels<Sweep> kernels) : kernels_(std::move(kernels)) {}

  Status load(const GpuDevice& device, int directions) {
    // A device with little shared memory does without the tallest tiles.
    while (kernels_.size() > 1 && kernels_.back().kernel.shared_bytes > device.facts().max_shared_bytes)
      kernels_.pop_back();
    int teams = device.facts().multiprocessors;
    for (const SweepKernel<Sweep>& sweep : kernels_) {
      CAULK_TRY(device.load(fragment_packing_kernel(sweep.order.precision)));
      KernelEntry kernel = sweep.kernel;
      const bool is_cluster = kernel.cluster_blocks > 1;
      // Asking about blocks too large to share a multiprocessor gives the number of clusters that need not.
      if (is_cluster)
        kernel.shared_bytes = std::max(kernel.shared_bytes, device.facts().max_shared_bytes / 2 + 1);
      CAULK_TRY(device.load(kernel));
      if (is_cluster) CAULK_TRY(vendor::count_resident_clusters(kernel, nullptr, &teams));
      if (teams == 0)
        return unsupported("the device cannot run a cluster of ", kernel.cluster_blocks, " blocks");
    }
    uncrowded_teams_ = teams / directions;
    return {};
  }

  // Whether some blocks would have to share a multiprocessor, or wait for one, even with the tallest tiles.
  [[nodiscard]] bool is_crowded_by(int64_t batch) const {
    return kernels_.back().teams_for(batch) > uncrowded_teams_;
  }

  [[nodiscard]] const SweepKernel<Sweep>& for_batch(int64_t batch) const {
    const auto fits = [&](const SweepKernel<Sweep>& kernel) {
      return kernel.teams_for(batch) <= uncrowded_teams_;
    };
    return *std::find_if(kernels_.begin(), kernels_.end() - 1, fits);
  }

  [[nodiscard]] int64_t fragment_bytes() const { return kernels_.back().order.bytes(); }

 private:
  SweepKernels<Sweep> kernels_;
  int64_t uncrowded_teams_ = 0;  // of one direction
};

class TeamSweeps final : public GangLayer {
 public:
  TeamSweeps(const GpuDevice& device, const rnn::Problem& problem, const team::Kernels& kernels)
      : GangLayer(device, problem, GateOrder::kByUnit),
        forward_(kernels.forward),
        backward_(kernels.backward) {}

  Status prepare(bool yields_when_crowded) {
    CAULK_TRY(prepare_pass(Pass::kForward, forward_));
    if (yields_when_crowded && forward_.is_crowded_by(problem().max_batch)) {
      return unsupported("fewer, larger blocks are faster for a batch of ", problem().max_batch);
    }
    if (problem().training) CAULK_TRY(prepare_pass(Pass::kBackward, backward_));
    return prepare_gangs(forward_.for_batch(1).kernel.cluster_blocks > 1);
  }

 private:
  [[nodiscard]] bool holds_a_gang(const Run& run) const override {
    const KernelEntry& kernel = run.pass == Pass::kForward
                                    ? KernelEntry{forward_.for_batch(run.batch).kernel}
                                    : KernelEntry{backward_.for_batch(run.batch).kernel};
    if (kernel.cluster_blocks == 1 || multiprocessors_of(run) >= device().facts().multiprocessors)
      return true;
    int clusters = 0;
    return vendor::count_resident_clusters(kernel, run.stream, &clusters).ok() && clusters > 0;
  }

  [[nodiscard]] bool activates_recomputed(const Run& run) const override { return holds_a_gang(run); }

  Status pack_fragments(const Run& run) const override {
    FragmentPacking packing{.order = run.pass == Pass::kForward ? forward_.for_batch(run.batch).order
                                                                : backward_.for_batch(run.batch).order,
                            .cell = problem().cell,
                            .hidden = static_cast<int>(problem().hidden)};
    for (int d = 0; d < problem().directions; ++d) {
      packing.from[d] = run.weights[d].recurrent;
      packing.to[d] = run.scratch[fragments_[run.pass][d]];
    }
    const Kernel<FragmentPacking> pack = fragment_packing_kernel(packing.order.precision);
    const Grid grid = device().grid_for(pack, packing.order.lane_fragments(), problem().directions);
    return launch(pack, grid, run.stream, packing);
  }

  Status launch_gangs(const Run& run, std::span<const rnn::ForwardSweep> sweeps) const override {
    return launch_sweeps(run, forward_, sweeps);
  }
  Status launch_gangs(const Run& run, std::span<const rnn::BackwardSweep> sweeps) const override {
    return launch_sweeps(run, backward_, sweeps);
  }

  template <class Sweep>
  Status prepare_pass(Pass pass, Teams<Sweep>& teams) {
    for (int d = 0; d < problem().directions; ++d)
      fragments_[pass][d] = growing_layout(pass).add(teams.fragment_bytes());
    return teams.load(device(), problem().directions);
  }

  template <class Sweep>
  Status launch_sweeps(const Run& run, const Teams<Sweep>& teams, std::span<const Sweep> sweeps) const {
    const SweepKernel<Sweep>& chosen = teams.for_batch(run.batch);
    SweepParams<Sweep> params{.shape = problem().cell_shape(), .batch = static_cast<int>(run.batch)};
    for (int d = 0; d < problem().directions; ++d) {
      params.sweeps[d] = sweeps[d];
      params.fragments[d] = run.scratch[fragments_[run.pass][d]];
      params.biases[d] = merged_biases(run)[d];
    }
    const Grid grid{chosen.teams_for(run.batch) * chosen.kernel.cluster_blocks, problem().directions};
    return launch(chosen.kernel, grid, run.stream, params);
  }

  Teams<rnn::ForwardSweep> forward_;
  Teams<rnn::BackwardSweep> backward_;
  rnn::PerPass<std::array<Slot<std::byte>, rnn::kMaxDirections>> fragments_;
};

}  // namespace

Status prepare_sweeps(const GpuDevice& device, const rnn::Problem& problem, const Kernels& team,
                      bool yields_when_crowded, std::unique_ptr<rnn::Kernels>* kernels) {
  auto sweeps = std::make_unique<TeamSweeps>(device, problem, team);
  CAULK_TRY(sweeps->prepare(yields_when_crowded));
  *kernels = std::move(sweeps);
  return {};
}

}  // namespace caulk::gpu::nvidia::team
