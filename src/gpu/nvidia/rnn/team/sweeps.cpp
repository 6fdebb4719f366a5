#include "gpu/nvidia/rnn/team/sweeps.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "gpu/nvidia/rnn/gang_layer.hpp"
#include "gpu/nvidia/rnn/streams.hpp"

namespace caulk::gpu::nvidia::team {
namespace {

using rnn::Pass;
using rnn::Run;

static_assert(kMostSweepSteps <= kMaxSweepSteps);

// No tile holds rows of two *planes*, which are the members or else the layers of a wavefront.
struct Batch {
  int64_t planes, member_rows;

  static Batch of(const rnn::RunTraits& run) {
    return {run.members * run.wavefront.layers, run.member_rows()};
  }
};

// One pass's kernels, and how a batch is shared out among their teams.
template <class Sweep>
class Teams {
 public:
  explicit Teams(SweepKernels<Sweep> kernels) : kernels_(std::move(kernels)) {}

  Status load(const GpuDevice& device, const rnn::Problem& problem) {
    for (SweepKernel<Sweep>& sweep : kernels_)
      sweep.kernel.shared_bytes += problem.gives_cells ? sweep.bytes_for_cell_states : 0;
    // A device with little shared memory does without the tallest tiles.
    while (kernels_.size() > 1 && kernels_.back().kernel.shared_bytes > device.facts().max_shared_bytes)
      kernels_.pop_back();
    int teams = device.facts().multiprocessors;
    for (const SweepKernel<Sweep>& sweep : kernels_) {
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
    uncrowded_teams_ = teams / problem.directions;
    return {};
  }

  // Whether some blocks would have to share a multiprocessor, or wait for one, even with the tallest tiles.
  [[nodiscard]] bool is_crowded_by(Batch batch) const { return !fits(kernels_.back(), batch); }

  // The shortest tile that leaves every block a multiprocessor or holds a member, or else the tallest.
  [[nodiscard]] int tile_for(Batch batch) const {
    const auto will_do = [&](const SweepKernel<Sweep>& kernel) {
      return fits(kernel, batch) || kernel.teams_for(batch.member_rows) == 1;
    };
    return static_cast<int>(std::find_if(kernels_.begin(), kernels_.end() - 1, will_do) - kernels_.begin());
  }

  [[nodiscard]] const SweepKernel<Sweep>& of_tile(int tile) const { return kernels_[tile]; }
  [[nodiscard]] const SweepKernel<Sweep>& for_run(const rnn::RunTraits& run) const {
    return kernels_[tile_for(Batch::of(run))];
  }

  [[nodiscard]] std::optional<rnn::SweepTime> time_of(const rnn::RunTraits& run, int64_t hidden) const {
    const SweepKernel<Sweep>& chosen = for_run(run);
    if (!fits(chosen, Batch::of(run))) return {};
    return rnn::SweepTime{step_microseconds(chosen.order.precision, hidden, chosen.order.tile_rows,
                                            run.pass == Pass::kBackward),
                          start_microseconds(hidden)};
  }

  // The image of each tile that the plan's batches can take.
  std::vector<rnn::Image> fragments;

 private:
  [[nodiscard]] bool fits(const SweepKernel<Sweep>& kernel, Batch batch) const {
    return batch.planes * kernel.teams_for(batch.member_rows) <= uncrowded_teams_;
  }

  SweepKernels<Sweep> kernels_;
  int64_t uncrowded_teams_ = 0;  // of one direction
};

class TeamSweeps final : public GangLayer {
 public:
  TeamSweeps(const GpuDevice& device, const rnn::Problem& problem, const team::Kernels& kernels)
      : GangLayer(device, problem, GateOrder::kByUnit),
        forward_(kernels.forward),
        backward_(kernels.backward),
        pack_(packing_kernel(kernels.forward[0].order.precision)) {}

  Status prepare(bool yields_when_crowded) {
    CAULK_TRY(forward_.load(device(), problem()));
    if (yields_when_crowded && forward_.is_crowded_by(Batch::of(largest_run(Pass::kForward)))) {
      return unsupported("fewer, larger blocks are faster for a batch of ", problem().max_batch);
    }
    if (problem().training) CAULK_TRY(backward_.load(device(), problem()));
    choose_layers_at_once();
    add_images(Pass::kForward, forward_);
    if (problem().training) add_images(Pass::kBackward, backward_);
    CAULK_TRY(device().load(pack_));
    return prepare_gangs(forward_.of_tile(0).kernel.cluster_blocks > 1);
  }

 private:
  [[nodiscard]] bool holds_a_gang(const rnn::RunTraits& run) const override {
    const KernelEntry& kernel = run.pass == Pass::kForward ? KernelEntry{forward_.for_run(run).kernel}
                                                           : KernelEntry{backward_.for_run(run).kernel};
    return holds_a_cluster(device(), kernel, run.stream);
  }

  [[nodiscard]] std::optional<rnn::SweepTime> time_of(const rnn::RunTraits& run) const override {
    return run.pass == Pass::kForward ? forward_.time_of(run, problem().hidden)
                                      : backward_.time_of(run, problem().hidden);
  }

  [[nodiscard]] bool activates_recomputed(const Run& run) const override { return runs_gangs(run); }

  [[nodiscard]] rnn::Image fragments_for(const rnn::RunTraits& run) const override {
    return run.pass == Pass::kForward ? forward_.fragments[forward_.tile_for(Batch::of(run))]
                                      : backward_.fragments[backward_.tile_for(Batch::of(run))];
  }

  Status launch_packing(const WeightPacking& common, Grid grid, caulk_stream stream) const override {
    FragmentPacking packing{common};
    std::ranges::copy(orders_, packing.orders);
    return launch(pack_, grid, stream, packing);
  }

  Status launch_gangs(const Run& run, const LayerSweeps<rnn::ForwardSweep>& sweeps) const override {
    return launch_sweeps(run, forward_, sweeps);
  }
  Status launch_gangs(const Run& run, const LayerSweeps<rnn::BackwardSweep>& sweeps) const override {
    return launch_sweeps(run, backward_, sweeps);
  }

  template <class Sweep>
  void add_images(Pass pass, Teams<Sweep>& teams) {
    for (int tile = 0; tile <= teams.tile_for(Batch::of(largest_run(pass))); ++tile) {
      const FragmentOrder& order = teams.of_tile(tile).order;
      teams.fragments.push_back(
          add_fragments(pass, static_cast<int>(orders_.size()), order.bytes(), kPackedBytes));
      orders_.push_back(order);
    }
  }

  template <class Sweep>
  Status launch_sweeps(const Run& run, const Teams<Sweep>& teams, const LayerSweeps<Sweep>& sweeps) const {
    const SweepKernel<Sweep>& chosen = teams.for_run(run);
    Kernel<LayerSweeps<Sweep>> kernel = chosen.kernel;
    const Grid grid{chosen.teams_for(run.member_rows()) * kernel.cluster_blocks, sweeps.count, run.members};
    // Several blocks that start early would crowd on the multiprocessors that are free by then.
    kernel.may_start_early = grid.x * grid.y * grid.z == 1;
    return launch(kernel, grid, run.stream, sweeps);
  }

  Teams<rnn::ForwardSweep> forward_;
  Teams<rnn::BackwardSweep> backward_;
  Kernel<FragmentPacking> pack_;
  std::vector<FragmentOrder> orders_;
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
