#include "ops/cholesky/plan.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>
#include <utility>

#include "ops/regions.hpp"

namespace caulk::cholesky {
namespace {

// A status is 32 bits, and a matrix of this order is already past any memory.
constexpr int64_t kMaxOrder = int64_t{1} << 24;
constexpr uint32_t kKnownOptions =
    CAULK_CHOLESKY_SYMMETRIZE | CAULK_CHOLESKY_ZERO_OTHER_TRIANGLE | CAULK_CHOLESKY_NAN_ON_FAILURE;

Status check_problem(const caulk_cholesky_desc& desc, Problem* problem) {
  CAULK_TRY(check_known("dtype", desc.dtype, CAULK_C128));
  if (desc.dtype == CAULK_F16 || desc.dtype == CAULK_BF16) {
    return unsupported("dtype is a 16-bit type, but Cholesky takes fp32, fp64, complex64 and complex128");
  }
  CAULK_TRY(check_known("triangle", desc.triangle, CAULK_UPPER));
  CAULK_TRY(check_range("n", desc.n, 0, kMaxOrder));
  CAULK_TRY(check_range("max_batch", desc.max_batch, 0, kOverflow));
  *problem = {.scalar = desc.dtype == CAULK_DTYPE_DEFAULT ? Scalar::kF32 : static_cast<Scalar>(desc.dtype),
              .n = static_cast<int32_t>(desc.n),
              .max_batch = desc.max_batch,
              .is_upper = desc.triangle == CAULK_UPPER};
  if (checked_product(desc.max_batch, desc.n + 1, desc.n + 1, problem->element_bytes()) == kOverflow) {
    return invalid("max_batch ", desc.max_batch, " matrices of order ", desc.n, " overflow a 64-bit size");
  }
  return {};
}

class Checker {
 public:
  Checker(const Plan& plan, int64_t batch) : plan_(plan), n_(plan.problem.n), batch_(batch) {}

  template <class Args>
  Status common(const Args& args) {
    CAULK_TRY(check_run_size("batch", batch_, "max_batch", plan_.problem.max_batch));
    CAULK_TRY(check_range("right_sides", args.right_sides, 0, kOverflow));
    CAULK_TRY(
        regions_.buffer("workspace", args.workspace, args.workspace_bytes, plan_.kernels->workspace_bytes()));
    CAULK_TRY(squares("factor", args.factor));
    if (checked_product(batch_, n_, args.right_sides, plan_.problem.element_bytes()) == kOverflow) {
      return invalid("right_sides is ", args.right_sides, ", which overflows a 64-bit size");
    }
    if (args.right_sides == 0) return {};
    CAULK_TRY(matrices("b", args.b, args.right_sides));
    CAULK_TRY(matrices("x", args.x, args.right_sides));
    if (!is_empty() && starts_together(args.x, args.factor)) return invalid("x is the same array as factor");
    return alike_if_shared("x", args.x, "b", args.b);
  }

  Status factoring(const caulk_cholesky_factor_args& args) const {
    if ((args.options & ~kKnownOptions) != 0)
      return invalid("options is ", args.options, ", which has an unknown bit");
    if (args.reserved != 0) return unsupported("reserved is ", args.reserved, ", but must be 0");
    if (!std::isfinite(args.jitter)) return invalid("jitter is ", args.jitter, ", but must be finite");
    CAULK_TRY(squares("a", args.a));
    CAULK_TRY(alike_if_shared("factor", args.factor, "a", args.a));
    CAULK_TRY(regions_.array("jitters", args.jitters, batch_, plan_.problem.real_bytes()));
    CAULK_TRY(regions_.array("log_determinants", args.log_determinants, batch_, plan_.problem.real_bytes()));
    return regions_.array("statuses", args.statuses, batch_, sizeof(int32_t));
  }

 private:
  [[nodiscard]] bool is_empty() const { return batch_ == 0 || n_ == 0; }

  template <class Matrices>
  Status matrices(const char* name, const Matrices& m, int64_t columns) const {
    if (is_empty()) return {};
    if (m.data == nullptr && m.pointers == nullptr) return invalid(name, " is null");
    if (m.data != nullptr && m.pointers != nullptr) return invalid(name, " has both data and pointers");
    std::array axes{Axis{"batch_stride", m.data != nullptr ? batch_ : 1, m.batch_stride},
                    Axis{"row_stride", n_, m.row_stride}, Axis{"column_stride", columns, m.column_stride}};
    CAULK_TRY(regions_.array(name, static_cast<const void*>(m.pointers), batch_, sizeof(void*)));
    CAULK_TRY(
        regions_.strided(name, m.data, axes, plan_.problem.element_bytes(), plan_.problem.real_bytes()));
    if (std::is_same_v<Matrices, caulk_matrices> && !are_nested(axes)) {
      return invalid(name, " has batch_stride ", m.batch_stride, ", row_stride ", m.row_stride,
                     " and column_stride ", m.column_stride, ", so its elements overlap");
    }
    return {};
  }

  template <class Matrices>
  Status squares(const char* name, const Matrices& m) const {
    CAULK_TRY(matrices(name, m, n_));
    const int64_t stride = std::max(m.row_stride, m.column_stride);
    if (is_empty() || n_ == 1 || stride <= INT32_MAX) return {};
    return unsupported(name, " has a row or column stride of ", stride, ", and the most is ", INT32_MAX);
  }

  template <class Matrices>
  static bool starts_together(const caulk_matrices& output, const Matrices& input) {
    return output.data == input.data && output.pointers == input.pointers;
  }

  Status alike_if_shared(const char* output_name, const caulk_matrices& output, const char* input_name,
                         const caulk_const_matrices& input) const {
    const bool is_alike =
        output.row_stride == input.row_stride && output.column_stride == input.column_stride &&
        (output.batch_stride == input.batch_stride || output.data == nullptr || batch_ == 1);
    if (is_empty() || is_alike || !starts_together(output, input)) return {};
    return invalid(output_name, " is the same array as ", input_name, ", but has other strides");
  }

  const Plan& plan_;
  int64_t n_, batch_;
  Regions regions_;
};

// What is not used was not checked, and may be anything.
template <class Matrices>
Matrices as_lower(const Problem& problem, Matrices matrices) {
  if (problem.n == 0) return {};
  if (problem.n == 1) matrices.row_stride = matrices.column_stride = 0;
  if (problem.is_upper) std::swap(matrices.row_stride, matrices.column_stride);
  return matrices;
}

template <class Args>
Job solving_job(const Problem& problem, const Args& args) {
  const auto factor = as_lower(problem, args.factor);
  return {.batch = args.batch,
          .n = problem.n,
          .solving = {.right_sides = problem.n > 0 ? args.right_sides : 0,
                      .factor = {factor.data, factor.pointers, factor.batch_stride, factor.row_stride,
                                 factor.column_stride},
                      .b = args.b,
                      .x = args.x,
                      .conjugates = problem.is_upper}};
}

Status run(const Plan& plan, const Job& job, void* workspace, caulk_stream stream) {
  if (job.batch == 0 || (!job.factors && job.solving.right_sides == 0)) return {};
  return on_device(*plan.device, [&] { return plan.kernels->run(job, workspace, stream); });
}

}  // namespace

Status Plan::make(std::shared_ptr<const Device> device, std::span<const Variant> variants,
                  const caulk_cholesky_desc& desc, Plan* plan) {
  CAULK_TRY(check_problem(desc, &plan->problem));
  plan->device = std::move(device);
  return on_device(*plan->device, [&] {
    return choose_variant(variants, desc.variant, [&](const Variant& variant, Selection selection) {
      plan->problem.selection = selection;
      plan->variant = variant.name;
      return variant.prepare(*plan->device, plan->problem, &plan->kernels);
    });
  });
}

Status Plan::factor(const caulk_cholesky_factor_args& args) const {
  Checker checker(*this, args.batch);
  CAULK_TRY(checker.common(args));
  CAULK_TRY(checker.factoring(args));
  Job job = solving_job(problem, args);
  job.factors = true;
  job.factoring = {.a = as_lower(problem, args.a),
                   .factor = as_lower(problem, args.factor),
                   .symmetrizes = (args.options & CAULK_CHOLESKY_SYMMETRIZE) != 0,
                   .zeroes_upper = (args.options & CAULK_CHOLESKY_ZERO_OTHER_TRIANGLE) != 0,
                   .fills_failures = (args.options & CAULK_CHOLESKY_NAN_ON_FAILURE) != 0,
                   .jitter = args.jitter,
                   .jitters = args.jitters,
                   .statuses = args.statuses,
                   .log_determinants = args.log_determinants};
  return run(*this, job, args.workspace, args.stream);
}

Status Plan::solve(const caulk_cholesky_solve_args& args) const {
  CAULK_TRY(Checker(*this, args.batch).common(args));
  return run(*this, solving_job(problem, args), args.workspace, args.stream);
}

}  // namespace caulk::cholesky
