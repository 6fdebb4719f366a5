#include "ops/gemm/plan.hpp"

#include <cmath>
#include <utility>

#include "ops/regions.hpp"

namespace caulk::gemm {
namespace {

Status check_sizes_and_options(const caulk_gemm_desc& desc) {
  CAULK_TRY(check_range("m", desc.m, 0, kOverflow));
  CAULK_TRY(check_range("n", desc.n, 0, kOverflow));
  CAULK_TRY(check_range("k", desc.k, 0, kOverflow));
  CAULK_TRY(check_range("batch", desc.batch, 0, kOverflow));
  CAULK_TRY(check_known("order", desc.order, CAULK_COLUMN_MAJOR));
  CAULK_TRY(check_known("transpose_a", desc.transpose_a, CAULK_TRANSPOSE));
  CAULK_TRY(check_known("transpose_b", desc.transpose_b, CAULK_TRANSPOSE));
  CAULK_TRY(check_known("math", desc.math, CAULK_MATH_ALLOW_TF32));
  CAULK_TRY(check_known("activation", desc.activation, CAULK_ACTIVATION_TANH));
  CAULK_TRY(check_known("bias", desc.bias, CAULK_GEMM_BIAS_PER_ROW));
  return check_range("max_scratch_bytes", desc.max_scratch_bytes, 0, kOverflow);
}

// D' = op(B)' op(A)', and the column-major form of a matrix is the row-major form of its transpose.
Shape transposed(Shape shape) {
  std::swap(shape.m, shape.n);
  std::swap(shape.a, shape.b);
  std::swap(shape.transposes_a, shape.transposes_b);
  if (shape.bias != Bias::kNone) shape.bias = shape.bias == Bias::kPerRow ? Bias::kPerColumn : Bias::kPerRow;
  return shape;
}

Shape row_major_shape(const caulk_gemm_desc& desc, const Arrays& arrays) {
  const Shape shape{.input = arrays.a.dtype,
                    .output = arrays.d.dtype,
                    .transposes_a = desc.transpose_a == CAULK_TRANSPOSE,
                    .transposes_b = desc.transpose_b == CAULK_TRANSPOSE,
                    .allows_tf32 = desc.math == CAULK_MATH_ALLOW_TF32 && arrays.a.dtype == Dtype::kF32,
                    .m = desc.m,
                    .n = desc.n,
                    .k = desc.k,
                    .batch = desc.batch,
                    .a = arrays.a.strides,
                    .b = arrays.b.strides,
                    .c = arrays.c.strides,
                    .d = arrays.d.strides,
                    .bias = static_cast<Bias>(desc.bias),
                    .bias_batch_stride = arrays.bias.strides.batch,
                    .activation = static_cast<Activation>(desc.activation)};
  return arrays.is_column_major ? transposed(shape) : shape;
}

Status check_scalar(const char* name, double value, Dtype input) {
  if (input == Dtype::kF64 || std::isfinite(static_cast<float>(value)) || !std::isfinite(value)) return {};
  return invalid(name, " is ", value, ", which overflows fp32, the type of the sums");
}

Status try_variant(const Variant& variant, Plan& plan) {
  plan.variant = variant.name;
  CAULK_TRY(variant.prepare(*plan.device, plan.problem, &plan.kernels));
  return check_scratch_cap(plan.kernels->workspace_bytes(), plan.problem.max_scratch_bytes);
}

}  // namespace

Status Plan::make(std::shared_ptr<const Device> device, std::span<const Variant> variants,
                  const caulk_gemm_desc& desc, Plan* plan) {
  CAULK_TRY(check_sizes_and_options(desc));
  CAULK_TRY(Arrays::from(desc, &plan->arrays));
  plan->problem = {row_major_shape(desc, plan->arrays),
                   desc.max_scratch_bytes != 0 ? desc.max_scratch_bytes : kOverflow};
  plan->device = std::move(device);
  return on_device(*plan->device, [&] {
    return choose_variant(variants, desc.variant, [&](const Variant& variant, Selection selection) {
      plan->problem.selection = selection;
      return try_variant(variant, *plan);
    });
  });
}

Status Plan::run(const caulk_gemm_args& args) const {
  Regions regions;
  CAULK_TRY(regions.buffer("workspace", args.workspace, args.workspace_bytes, kernels->workspace_bytes()));
  if (arrays.d.is_empty()) return {};
  CAULK_TRY(check_scalar("alpha", args.alpha, problem.input));
  CAULK_TRY(check_scalar("beta", args.beta, problem.input));
  const auto rounded = [&](double scalar) {
    return problem.input == Dtype::kF64 ? scalar : double{static_cast<float>(scalar)};
  };
  Job job{problem, {rounded(args.alpha), rounded(args.beta), args.a, args.b, args.c, args.d, args.bias}};
  CAULK_TRY(arrays.check(job.operands, job.multiplies(), regions, device->is_host()));
  if (arrays.is_column_major) std::swap(job.operands.a, job.operands.b);
  return on_device(*device, [&] { return kernels->run(job, args.workspace, args.stream); });
}

}  // namespace caulk::gemm
