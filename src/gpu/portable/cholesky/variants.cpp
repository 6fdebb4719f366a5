#include "gpu/portable/cholesky/variants.hpp"

#include <algorithm>
#include <initializer_list>
#include <limits>

#include "gpu/portable/cholesky/kernels.hpp"
#include "gpu/portable/device.hpp"

namespace caulk::gpu {
namespace {

using cholesky::Job;
using cholesky::Problem;

// Kernels stride over whatever does not fit the grid.
template <class Params>
Status launch_blocks(const Kernel<Params>& kernel, int64_t blocks, caulk_stream stream,
                     const Params& params) {
  if (blocks == 0) return {};
  return launch(kernel, {std::min<int64_t>(blocks, std::numeric_limits<int32_t>::max())}, stream, params);
}

class LaneGroups final : public cholesky::Kernels {
 public:
  explicit LaneGroups(const SmallKernels& kernels) : kernels_(kernels) {}

  [[nodiscard]] int64_t workspace_bytes() const override { return 0; }

  Status run(const Job& job, void* /*workspace*/, caulk_stream stream) const override {
    const auto launch_groups = [&](const Kernel<Job>& kernel, int64_t items) {
      return launch_blocks(kernel, ceil_div(items, kernel.threads / kernels_.lanes), stream, job);
    };
    const int64_t parts = ceil_div(job.solving.right_sides, kSidesInAnItem);
    if (job.factors && parts == 1) return launch_groups(kernels_.factor_and_solve, job.batch);
    if (job.factors) CAULK_TRY(launch_groups(kernels_.factor, job.batch));
    return launch_groups(kernels_.solve, job.batch * parts);
  }

 private:
  SmallKernels kernels_;
};

enum class Schedule : std::uint8_t { kWholeMatrix, kLeftLooking, kRightLooking };

class Tiled final : public cholesky::Kernels {
 public:
  Tiled(const TiledKernels& kernels, Schedule schedule) : kernels_(kernels), schedule_(schedule) {}

  [[nodiscard]] int64_t workspace_bytes() const override { return 0; }

  Status run(const Job& job, void* /*workspace*/, caulk_stream stream) const override {
    if (job.factors) CAULK_TRY(factor(job, stream));
    const int64_t sides = job.solving.right_sides;
    return launch_blocks(sides == 1 ? kernels_.solve_one : kernels_.solve_some,
                         job.batch * ceil_div(sides, kSidesInAnItem), stream, job);
  }

 private:
  Status factor(const Job& job, caulk_stream stream) const {
    if (schedule_ == Schedule::kWholeMatrix)
      return launch_blocks(kernels_.factor_whole, job.batch, stream, job);
    const bool looks_left = schedule_ == Schedule::kLeftLooking;
    const int panels = ceil_div(job.n, kTileOrder);
    for (int panel = 0; panel < panels; ++panel) {
      const TileStep step{.job = job,
                          .panel = panel,
                          .first_source = looks_left ? 0 : std::max(panel - 1, 0),
                          .end_column = looks_left ? panel + 1 : panels,
                          .reads_input = looks_left || panel == 0};
      const int64_t rows = panels - panel;
      CAULK_TRY(launch_blocks(kernels_.update, job.batch * rows * (step.end_column - panel), stream, step));
      CAULK_TRY(launch_blocks(kernels_.divide, job.batch * (rows - 1), stream, step));
    }
    return launch_blocks(kernels_.report, job.factoring.reports() ? job.batch : 0, stream, job);
  }

  TiledKernels kernels_;
  Schedule schedule_;
};

Status prepare_tiled(const Device& device, const Problem& problem, Schedule schedule,
                     std::unique_ptr<cholesky::Kernels>* kernels) {
  const TiledKernels k = tiled_kernels(problem.scalar);
  CAULK_TRY(
      GpuDevice::of(device).load({k.factor_whole, k.update, k.divide, k.report, k.solve_one, k.solve_some}));
  *kernels = std::make_unique<Tiled>(k, schedule);
  return {};
}

}  // namespace

Status prepare_lane_group_cholesky(const Device& device, const Problem& problem,
                                   std::unique_ptr<cholesky::Kernels>* kernels) {
  if (problem.is_complex()) return unsupported("it takes fp32 and fp64");
  if (problem.n > kTileOrder)
    return unsupported("it takes n up to ", kTileOrder, ", and that is ", problem.n);
  const SmallKernels k = small_kernels(problem.scalar, problem.n);
  CAULK_TRY(GpuDevice::of(device).load({k.factor, k.factor_and_solve, k.solve}));
  *kernels = std::make_unique<LaneGroups>(k);
  return {};
}

Status prepare_block_cholesky(const Device& device, const Problem& problem,
                              std::unique_ptr<cholesky::Kernels>* kernels) {
  const bool is_faster =
      problem.n <= 2 * kTileOrder ||
      (problem.n <= 4 * kTileOrder && problem.max_batch >= 4 * GpuDevice::of(device).facts().multiprocessors);
  if (!is_faster && !problem.is_variant_forced) return unsupported("several blocks a matrix are faster");
  return prepare_tiled(device, problem, Schedule::kWholeMatrix, kernels);
}

Status prepare_left_looking_cholesky(const Device& device, const Problem& problem,
                                     std::unique_ptr<cholesky::Kernels>* kernels) {
  const bool is_faster = problem.max_batch >= GpuDevice::of(device).facts().multiprocessors / 2;
  if (!is_faster && !problem.is_variant_forced) return unsupported("a panel has too few tiles");
  return prepare_tiled(device, problem, Schedule::kLeftLooking, kernels);
}

Status prepare_right_looking_cholesky(const Device& device, const Problem& problem,
                                      std::unique_ptr<cholesky::Kernels>* kernels) {
  return prepare_tiled(device, problem, Schedule::kRightLooking, kernels);
}

}  // namespace caulk::gpu
