#include "gpu/portable/cholesky/variants.hpp"

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <utility>

#include "gpu/portable/cholesky/kernels.hpp"
#include "gpu/portable/cholesky/strips.hpp"
#include "gpu/portable/cholesky/tuning.hpp"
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
             const InverseKernel& inverse, const Strips& strips)
      : device_(device), kernels_(kernels), tiny_(tiny), inverse_(inverse), strips_(strips) {}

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
    if (job.derives() && job.deriving.kind != cholesky::Deriving::Kind::kFactorGradient)
      return launch(inverse_.invert, {ceil_div(job.batch, inverse_.invert.threads / inverse_.lanes)}, stream,
                    job);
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
  InverseKernel inverse_;
  Strips strips_;
};

enum class Schedule : std::uint8_t { kWholeMatrix, kLeftLooking, kRightLooking };

class Tiled final : public cholesky::Kernels {
 public:
  Tiled(const GpuDevice& device, const Problem& problem, Schedule schedule)
      : device_(device),
        kernels_(tiled_kernels(problem.scalar)),
        narrow_(narrow_kernels(problem.scalar)),
        schedule_(schedule),
        always_spreads_(schedule == Schedule::kRightLooking && problem.selection.is_forced),
        strips_(device, problem, always_spreads_) {
    if (multiplies_on_tensor_cores(device.facts(), problem)) {
      tensor_ = tensor_kernels(problem.scalar);
      tensor_->factor_whole = fitted(device.facts(), tensor_->factor_whole);
    }
    narrow_.solve_one = fitted(device.facts(), narrow_.solve_one);
    narrow_.solve_some = fitted(device.facts(), narrow_.solve_some);
  }

  Status load() const {
    CAULK_TRY(strips_.load());
    if (tensor_) CAULK_TRY(device_.load({tensor_->factor_whole.largest(), tensor_->factor_panel}));
    return device_.load({kernels_.factor_whole, kernels_.update, kernels_.divide, kernels_.report,
                         narrow_.solve_one.largest(), narrow_.solve_some.largest(), narrow_.log_density});
  }

  [[nodiscard]] int64_t workspace_bytes() const override { return 0; }

  Status run(const Job& job, void* /*workspace*/, caulk_stream stream) const override {
    const int64_t sides = job.solving.right_sides;
    const int64_t panels = ceil_div(job.n, kTileOrder);
    CAULK_TRY(
        check_blocks(device_, kernels_.divide,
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
    const RelayKernel<SolveStep>& relay = sides == 1 ? narrow_.solve_one : narrow_.solve_some;
    const int64_t items = job.batch * ceil_div(sides, kSidesInAnItem);
    if (items == 0) return {};
    const Pace pace = pace_of(device_.facts(), relay.most_waves, items, ceil_div(job.n, kTileOrder),
                              always_spreads_ ? Blocks::kAlwaysSpread : Blocks::kEven);
    const Kernel<SolveStep> kernel = relay.with_waves(pace.waves);
    if (pace.launches == 1) return launch(kernel, {items}, stream, {job});
    for (int pass = 0; pass < (job.solving.ascends && job.solving.descends ? 2 : 1); ++pass) {
      for (int leg = 0; leg < pace.launches; ++leg)
        CAULK_TRY(launch(kernel, {items, pace.launches - leg}, stream, {job, leg, pass == 1}));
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

  Status factor(const Job& job, caulk_stream stream) const {
    const DeviceFacts& facts = device_.facts();
    const int panels = ceil_div(job.n, kTileOrder);
    if (schedule_ == Schedule::kWholeMatrix) {
      const int waves =
          tensor_ ? waves_of_whole_matrix(facts, tensor_->factor_whole.most_waves, job.batch, panels) : 1;
      if (tensor_ && waves > 1)
        return launch(tensor_->factor_whole.with_waves(waves), {job.batch}, stream, job);
      return launch(kernels_.factor_whole, {job.batch}, stream, job);
    }
    const int span = schedule_ == Schedule::kLeftLooking ? panels : span_for(facts, job.batch, panels);
    for (int panel = 0; panel < panels; ++panel) {
      const PanelStep step{{job, panel, span}};
      if (tensor_) {
        CAULK_TRY(launch(tensor_->factor_panel, {step.blocks()}, stream, step));
      } else {
        CAULK_TRY(
            launch_blocks<TileStep>(kernels_.update, job.batch * step.rows() * step.columns(), stream, step));
        CAULK_TRY(launch_blocks<TileStep>(kernels_.divide, job.batch * (step.rows() - 1), stream, step));
      }
    }
    return launch_blocks(kernels_.report, job.factoring.reports() ? job.batch : 0, stream, job);
  }

  const GpuDevice& device_;
  TiledKernels kernels_;
  std::optional<TensorKernels> tensor_;
  NarrowKernels narrow_;
  Schedule schedule_;
  bool always_spreads_;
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
  const InverseKernel inverse = inverse_kernel(problem.scalar, problem.n);
  CAULK_TRY(GpuDevice::of(device).load({k.factor, k.factor_and_solve, k.solve, tiny, inverse.invert}));
  const Strips strips(GpuDevice::of(device), problem, false);
  CAULK_TRY(strips.load());
  *kernels = std::make_unique<LaneGroups>(GpuDevice::of(device), k, tiny, inverse, strips);
  return {};
}

Status prepare_block_cholesky(const Device& device, const Problem& problem,
                              std::unique_ptr<cholesky::Kernels>* kernels) {
  if (!problem.selection.is_forced && !suits_whole_matrices(GpuDevice::of(device).facts(), problem))
    return unsupported("several blocks a matrix are faster");
  return prepare_tiled(device, problem, Schedule::kWholeMatrix, kernels);
}

Status prepare_left_looking_cholesky(const Device& device, const Problem& problem,
                                     std::unique_ptr<cholesky::Kernels>* kernels) {
  const DeviceFacts& facts = GpuDevice::of(device).facts();
  if (!problem.selection.is_forced) {
    if (multiplies_on_tensor_cores(facts, problem))
      return unsupported("on tensor cores, looking right is as fast");
    if (!suits_looking_left(facts, problem)) return unsupported("a panel has too few tiles");
  }
  return prepare_tiled(device, problem, Schedule::kLeftLooking, kernels);
}

Status prepare_right_looking_cholesky(const Device& device, const Problem& problem,
                                      std::unique_ptr<cholesky::Kernels>* kernels) {
  return prepare_tiled(device, problem, Schedule::kRightLooking, kernels);
}

}  // namespace caulk::gpu
