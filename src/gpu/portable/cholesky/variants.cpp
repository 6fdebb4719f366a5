#include "gpu/portable/cholesky/variants.hpp"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "gpu/portable/cholesky/kernels.hpp"
#include "gpu/portable/cholesky/strips.hpp"
#include "gpu/portable/device.hpp"

namespace caulk::gpu {
namespace {

using cholesky::Job;
using cholesky::Problem;

template <class Params>
Status launch_blocks(const Kernel<Params>& kernel, int64_t blocks, caulk_stream stream,
                     const Params& params) {
  return blocks > 0 ? launch(kernel, {blocks}, stream, params) : Status{};
}

// Row- or column-major, with no gap between lines or matrices.
template <class Matrices>
bool is_dense(const Matrices& m, int64_t n) {
  const bool has_no_gaps = n == 1 || (std::min(m.row_stride, m.column_stride) == 1 &&
                                      std::max(m.row_stride, m.column_stride) == n);
  return m.data != nullptr && m.batch_stride == n * n && has_no_gaps;
}

class LaneGroups final : public cholesky::Kernels {
 public:
  LaneGroups(const GpuDevice& device, const SmallKernels& kernels, const Kernel<Job>& tiny,
             const Strips& strips)
      : device_(device), kernels_(kernels), tiny_(tiny), strips_(strips) {}

  [[nodiscard]] int64_t workspace_bytes() const override { return 0; }

  Status run(const Job& job, void* /*workspace*/, caulk_stream stream) const override {
    const auto launch_groups = [&](const Kernel<Job>& kernel, int64_t items) {
      return launch_blocks(kernel, ceil_div(items, kernel.threads / kernels_.lanes), stream, job);
    };
    const int64_t parts = ceil_div(job.solving.right_sides, kSidesInAnItem);
    CAULK_TRY(check_blocks(
        device_, kernels_.solve,
        ceil_div(job.batch * std::max<int64_t>(parts, 1), kernels_.solve.threads / kernels_.lanes)));
    CAULK_TRY(strips_.check(job));
    if (job.factors && parts == 1) return launch_groups(kernels_.factor_and_solve, job.batch);
    if (job.factors) {
      const bool is_tiny = job.n <= kMostTinyOrder && is_dense(job.factoring.a, job.n) &&
                           is_dense(job.factoring.factor, job.n);
      CAULK_TRY(is_tiny ? launch_blocks(tiny_, ceil_div(job.batch, tiny_.threads), stream, job)
                        : launch_groups(kernels_.factor, job.batch));
    }
    return strips_.takes(job) ? strips_.run(job, stream) : launch_groups(kernels_.solve, job.batch * parts);
  }

 private:
  const GpuDevice& device_;
  SmallKernels kernels_;
  Kernel<Job> tiny_;
  Strips strips_;
};

enum class Schedule : std::uint8_t { kWholeMatrix, kLeftLooking, kRightLooking };

bool updates_on_tensor_cores(const GpuDevice& device, const Problem& problem) {
  return device.facts().has_wide_tensor_cores && !problem.is_complex() && problem.n >= 128;
}

class Tiled final : public cholesky::Kernels {
 public:
  Tiled(const GpuDevice& device, const Problem& problem, Schedule schedule)
      : device_(device),
        kernels_(tiled_kernels(problem.scalar, updates_on_tensor_cores(device, problem))),
        narrow_(narrow_kernels(problem.scalar)),
        schedule_(schedule),
        strips_(device, problem, schedule == Schedule::kRightLooking && problem.selection.is_forced) {}

  Status load() const {
    CAULK_TRY(strips_.load());
    return device_.load({kernels_.factor_whole, kernels_.update, kernels_.divide, kernels_.report,
                         narrow_.solve_one, narrow_.solve_some, narrow_.log_density});
  }

  [[nodiscard]] int64_t workspace_bytes() const override { return 0; }

  Status run(const Job& job, void* /*workspace*/, caulk_stream stream) const override {
    const int64_t sides = job.solving.right_sides;
    const int64_t panels = ceil_div(job.n, kTileOrder);
    CAULK_TRY(
        check_blocks(device_, kernels_.update,
                     job.batch * std::max({int64_t{1}, panels * panels, ceil_div(sides, kSidesInAnItem)})));
    CAULK_TRY(strips_.check(job));
    if (job.factors) CAULK_TRY(factor(job, stream));
    return job.solving.log_densities != nullptr && job.n > 0 ? solve_with_densities(job, stream)
                                                             : solve(job, stream);
  }

 private:
  Status solve(const Job& job, caulk_stream stream) const {
    if (strips_.takes(job)) return strips_.run(job, stream);
    const int64_t sides = job.solving.right_sides;
    const Kernel<SolveStep>& kernel = sides == 1 ? narrow_.solve_one : narrow_.solve_some;
    const int64_t items = job.batch * ceil_div(sides, kSidesInAnItem);
    if (items == 0 || !strips_.spreads(job)) return launch_blocks(kernel, items, stream, {job});
    const int tiles = ceil_div(job.n, kTileOrder);
    for (int pass = 0; pass < (job.solving.ascends && job.solving.descends ? 2 : 1); ++pass) {
      for (int turn = 0; turn < tiles; ++turn)
        CAULK_TRY(launch(kernel, {items, tiles - turn}, stream, {job, turn, pass == 1}));
    }
    return {};
  }

  Status solve_with_densities(Job job, caulk_stream stream) const {
    cholesky::Solving& s = job.solving;
    s.descends = false;
    CAULK_TRY(solve(job, stream));
    CAULK_TRY(launch_blocks(narrow_.log_density, job.batch, stream, job));
    std::swap(s.ascends, s.descends);
    s.b = {s.x.data, s.x.pointers, s.x.batch_stride, s.x.row_stride, s.x.column_stride};
    return solve(job, stream);
  }

  // A *sweep* updates all later tiles, and between two each panel looks left. One that takes several waves of
  // blocks is bound by reading and writing its tiles, so then sweeps are rarer.
  [[nodiscard]] int panels_between_sweeps(int64_t batch, int panels) const {
    constexpr int64_t kBlocksInAWave = 12;  // These are a multiprocessor's.
    if (schedule_ == Schedule::kLeftLooking) return panels;
    return batch * panels * panels / 2 > kBlocksInAWave * device_.facts().multiprocessors ? 4 : 1;
  }

  Status factor(const Job& job, caulk_stream stream) const {
    if (schedule_ == Schedule::kWholeMatrix)
      return launch_blocks(kernels_.factor_whole, job.batch, stream, job);
    const int panels = ceil_div(job.n, kTileOrder);
    const int span = panels_between_sweeps(job.batch, panels);
    for (int panel = 0; panel < panels; ++panel) {
      const bool sweeps = panel > 0 && panel % span == 0;
      const TileStep step{.job = job,
                          .panel = panel,
                          .first_source = panel - (sweeps ? span : panel % span),
                          .end_column = sweeps ? panels : panel + 1,
                          .reads_input = panel <= span};
      const int64_t rows = panels - panel;
      CAULK_TRY(launch_blocks(kernels_.update, job.batch * rows * (step.end_column - panel), stream, step));
      CAULK_TRY(launch_blocks(kernels_.divide, job.batch * (rows - 1), stream, step));
    }
    return launch_blocks(kernels_.report, job.factoring.reports() ? job.batch : 0, stream, job);
  }

  const GpuDevice& device_;
  TiledKernels kernels_;
  NarrowKernels narrow_;
  Schedule schedule_;
  Strips strips_;
};

Status prepare_tiled(const Device& device, const Problem& problem, Schedule schedule,
                     std::unique_ptr<cholesky::Kernels>* kernels) {
  auto tiled = std::make_unique<Tiled>(GpuDevice::of(device), problem, schedule);
  CAULK_TRY(tiled->load());
  *kernels = std::move(tiled);
  return {};
}

}  // namespace

Status prepare_lane_group_cholesky(const Device& device, const Problem& problem,
                                   std::unique_ptr<cholesky::Kernels>* kernels) {
  if (problem.is_complex()) return unsupported("it takes fp32 and fp64");
  if (problem.n > kTileOrder)
    return unsupported("it takes n up to ", kTileOrder, ", and that is ", problem.n);
  const SmallKernels k = small_kernels(problem.scalar, problem.n);
  const Kernel<Job> tiny = tiny_kernel(problem.scalar, problem.n);
  CAULK_TRY(GpuDevice::of(device).load({k.factor, k.factor_and_solve, k.solve, tiny}));
  const Strips strips(GpuDevice::of(device), problem, false);
  CAULK_TRY(strips.load());
  *kernels = std::make_unique<LaneGroups>(GpuDevice::of(device), k, tiny, strips);
  return {};
}

Status prepare_block_cholesky(const Device& device, const Problem& problem,
                              std::unique_ptr<cholesky::Kernels>* kernels) {
  // Two panels have nothing to do side by side. Past 16, the last matrices would keep the device waiting.
  const int64_t panels = ceil_div(problem.n, kTileOrder);
  const int64_t multiprocessors = GpuDevice::of(device).facts().multiprocessors;
  const bool is_faster = panels <= 2 || (panels <= 16 && problem.max_batch >= panels * multiprocessors);
  if (!is_faster && !problem.selection.is_forced) return unsupported("several blocks a matrix are faster");
  return prepare_tiled(device, problem, Schedule::kWholeMatrix, kernels);
}

Status prepare_left_looking_cholesky(const Device& device, const Problem& problem,
                                     std::unique_ptr<cholesky::Kernels>* kernels) {
  if (updates_on_tensor_cores(GpuDevice::of(device), problem) && !problem.selection.is_forced)
    return unsupported("on tensor cores, sweeps are as fast");
  const int64_t panel_tiles = problem.max_batch * ceil_div(problem.n, kTileOrder);
  const int64_t multiprocessors = GpuDevice::of(device).facts().multiprocessors;
  const bool is_faster = problem.max_batch >= multiprocessors ||
                         (problem.max_batch >= multiprocessors / 4 && panel_tiles >= 12 * multiprocessors);
  if (!is_faster && !problem.selection.is_forced) return unsupported("a panel has too few tiles");
  return prepare_tiled(device, problem, Schedule::kLeftLooking, kernels);
}

Status prepare_right_looking_cholesky(const Device& device, const Problem& problem,
                                      std::unique_ptr<cholesky::Kernels>* kernels) {
  return prepare_tiled(device, problem, Schedule::kRightLooking, kernels);
}

}  // namespace caulk::gpu
