#include "ops/cholesky/plan.hpp"

#include <utility>

#include "ops/cholesky/arguments.hpp"

namespace caulk::cholesky {
namespace {

// A status is 32 bits, and a matrix of this order is already past any memory.
constexpr int64_t kMaxOrder = int64_t{1} << 24;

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

template <class Args>
Job deriving_job(const Problem& problem, const Args& args, Deriving deriving) {
  if (problem.n == 0) return {};
  deriving.result = as_lower(problem, deriving.result);
  deriving.d_factor = as_lower(problem, deriving.d_factor);
  return {.batch = args.batch,
          .n = problem.n,
          .solving = {.factor = as_lower(problem, args.factor)},
          .deriving = deriving};
}

Status run(const Plan& plan, const Job& job, void* workspace, caulk_stream stream) {
  if (job.batch == 0 || (!job.factors && job.solving.right_sides == 0 && !job.derives())) return {};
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
  CAULK_TRY(check_arguments(*this, args));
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
  // A density in no dimensions is 1, so its logarithm is that of the empty determinant.
  if (problem.n == 0 && args.log_densities != nullptr) {
    Job empty = job;
    empty.factoring.log_determinants = args.log_densities;
    CAULK_TRY(run(*this, empty, args.workspace, args.stream));
  }
  job.solving.log_densities = args.log_densities;
  return run(*this, job, args.workspace, args.stream);
}

Status Plan::solve(const caulk_cholesky_solve_args& args) const {
  CAULK_TRY(check_arguments(*this, args));
  return run(*this, solving_job(problem, args), args.workspace, args.stream);
}

// x M = b is M' x' = b'. And L' is the conjugate of the adjoint, with which kernels descend.
Status Plan::solve_triangular(const caulk_triangular_solve_args& args) const {
  CAULK_TRY(check_arguments(*this, args));
  const auto has = [&](caulk_triangular_options option) { return (args.options & option) != 0; };
  Job job = solving_job(problem, args);
  Solving& s = job.solving;
  if (has(CAULK_TRIANGULAR_RIGHT)) {
    std::swap(s.b.row_stride, s.b.column_stride);
    std::swap(s.x.row_stride, s.x.column_stride);
  }
  s.descends = problem.is_upper != (has(CAULK_TRIANGULAR_TRANSPOSE) != has(CAULK_TRIANGULAR_RIGHT));
  s.ascends = !s.descends;
  s.conjugates = s.descends != has(CAULK_TRIANGULAR_CONJUGATE);
  s.has_unit_diagonal = has(CAULK_TRIANGULAR_UNIT_DIAGONAL);
  return run(*this, job, args.workspace, args.stream);
}

Status Plan::invert(const caulk_cholesky_inverse_args& args) const {
  CAULK_TRY(check_arguments(*this, args));
  return run(*this, deriving_job(problem, args, {Deriving::Kind::kInverse, args.inverse}), args.workspace,
             args.stream);
}

Status Plan::factor_gradient(const caulk_cholesky_gradient_args& args) const {
  CAULK_TRY(check_arguments(*this, args));
  return run(*this, deriving_job(problem, args, {Deriving::Kind::kFactorGradient, args.da, args.d_factor}),
             args.workspace, args.stream);
}

Status Plan::gaussian_gradient(const caulk_gaussian_gradient_args& args) const {
  CAULK_TRY(check_arguments(*this, args));
  const Deriving deriving{
      Deriving::Kind::kDensityGradient, args.da, {}, args.x, args.d_log_densities, args.db};
  return run(*this, deriving_job(problem, args, deriving), args.workspace, args.stream);
}

}  // namespace caulk::cholesky
