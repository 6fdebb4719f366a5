#include "gpu/portable/cholesky/strips.hpp"

#include <algorithm>
#include <limits>

#include "gpu/portable/cholesky/tuning.hpp"

namespace caulk::gpu {

Status check_blocks(const GpuDevice& device, const KernelEntry& kernel, int64_t blocks) {
  const int64_t most = std::min<int64_t>(std::numeric_limits<int32_t>::max(),
                                         device.facts().max_grid_threads / kernel.threads);
  if (blocks <= most) return {};
  return unsupported("the run takes ", blocks, " blocks of threads, and a launch has at most ", most,
                     ": split its batch");
}

Strips::Strips(const GpuDevice& device, const cholesky::Problem& problem, bool always_spreads)
    : device_(device),
      kernels_(strip_kernels(problem.scalar, problem.n, multiplies_on_tensor_cores(device.facts(), problem))),
      n_(problem.n),
      always_spreads_(always_spreads) {
  kernels_.in_tiles = fitted(device.facts(), kernels_.in_tiles);
}

int64_t Strips::blocks_for(const cholesky::Job& job) const {
  const int64_t strips = ceil_div(job.derives() ? int64_t{n_} : job.solving.right_sides, kernels_.order);
  return tiles() > 1 ? ceil_div(job.batch, kernels_.groups) * strips
                     : ceil_div(job.batch * strips, kernels_.groups);
}

bool Strips::takes(const cholesky::Job& job) const {
  const cholesky::Solving& s = job.solving;
  if (s.right_sides == 0) return job.derives();
  const int64_t stride = std::max({s.b.row_stride, s.b.column_stride, s.x.row_stride, s.x.column_stride});
  if (stride > std::numeric_limits<int32_t>::max()) return false;
  return s.right_sides > kernels_.order / 4;
}

Status Strips::check(const cholesky::Job& job) const {
  return takes(job) ? check_blocks(device_, kernel(1), blocks_for(job)) : Status{};
}

Status Strips::run(const cholesky::Job& job, caulk_stream stream) const {
  using Source = StripPass::Source;
  if (tiles() == 1) return launch(kernels_.in_one_tile, {blocks_for(job)}, stream, job);
  if (job.deriving.kind == cholesky::Deriving::Kind::kFactorGradient) {
    CAULK_TRY(launch_passes(job, {{Source::kProduct, true}}, false, stream));
    return launch_passes(job, {{Source::kAdjointOfResult, true, true}}, true, stream);
  }
  if (job.derives())
    return launch_passes(job, {{Source::kIdentity, false, true}, {Source::kResult, true, true}}, true,
                         stream);
  if (job.solving.ascends && job.solving.descends)
    return launch_passes(job, {{Source::kSides, false}, {Source::kResult, true}}, false, stream);
  return launch_passes(job, {{Source::kSides, job.solving.descends}}, false, stream);
}

Status Strips::launch_passes(const cholesky::Job& job, std::initializer_list<StripPass> passes,
                             bool publishes, caulk_stream stream) const {
  const int64_t blocks = blocks_for(job);
  const Blocks kind = job.derives() ? Blocks::kUneven : Blocks::kEven;
  const Pace pace = pace_of(device_.facts(), kernels_.in_tiles.most_waves, blocks, tiles(),
                            always_spreads_ ? Blocks::kAlwaysSpread : kind);
  const Kernel<StripStep> kernel = kernels_.in_tiles.with_waves(pace.waves);
  if (pace.launches == 1) {
    StripStep step{job, {}, static_cast<int>(passes.size()), publishes, kAllLegs};
    std::ranges::copy(passes, step.passes);
    return launch(kernel, {blocks}, stream, step);
  }
  for (const StripPass& pass : passes) {
    for (int leg = 0; leg < pace.launches; ++leg)
      CAULK_TRY(launch(kernel, {blocks, pace.launches - leg}, stream, {job, {pass}, 1, false, leg}));
  }
  return publishes ? launch(kernel, {blocks, pace.launches}, stream, {job, {}, 0, true, 0}) : Status{};
}

}  // namespace caulk::gpu
