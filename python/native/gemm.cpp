#include "batch.hpp"

namespace caulk::python {
namespace {

using std::int64_t;

nb::object gemm(const Library& library, const nb::tuple& arrays, double alpha, double beta,
                caulk_activation activation, bool allows_tf32) {
  Batch call(library, {"a"}, arrays[0]);
  const Array a = call.first;
  const Array b = call.read({"b"}, arrays[1], *a.type);
  const Array c = call.read({"c"}, arrays[2], *a.type);
  const Array bias = call.read({"bias"}, arrays[3], *a.type);
  const int64_t m = a.size(1);
  const int64_t n = b.size(0);
  const int64_t k = a.size(0);
  expect(a.shape.size() >= 2 && b.shape.size() >= 2 && b.size(1) == k && (c || beta == 0));
  expect((c.size(1) == 1 || c.size(1) == m) && (c.size(0) == 1 || c.size(0) == n));
  expect((!bias || (!bias.shape.empty() && bias.size(0) == n)) && a.type->code >= CAULK_F32 &&
         a.type->code <= CAULK_F64);
  for (const Array* matrices : {&a, &b, &c}) call.broadcast(*matrices, 2);
  call.broadcast(bias, 1);
  const Array d = call.empty(call.with({m, n}), *a.type);
  if (d.data == nullptr) return nb::borrow(d.object);

  const Matrices left = call.place(a, {m, k}, is_either_major);
  const Matrices right = call.place(b, {k, n}, is_either_major);
  const Matrices addend = call.place(beta != 0 ? c : Array{}, {m, n}, is_row_major);
  const Matrices row = call.place(bias, {n}, is_row_major);
  const auto stored = [](const Matrices& x) {
    return caulk_gemm_matrix{x.pitch().value_or(x.pitch(true).value_or(0)), x.between};
  };
  caulk_gemm_desc desc{.m = m,
                       .n = n,
                       .k = k,
                       .batch = call.count(),
                       .transpose_a = left.pitch() ? CAULK_NO_TRANSPOSE : CAULK_TRANSPOSE,
                       .transpose_b = right.pitch() ? CAULK_NO_TRANSPOSE : CAULK_TRANSPOSE,
                       .math = allows_tf32 ? CAULK_MATH_ALLOW_TF32 : CAULK_MATH_STRICT,
                       .a = stored(left),
                       .b = stored(right),
                       .c = beta != 0 ? stored(addend) : caulk_gemm_matrix{},
                       .activation = activation,
                       .bias = bias ? CAULK_GEMM_BIAS_PER_COLUMN : CAULK_GEMM_NO_BIAS,
                       .bias_batch_stride = row.between};
  desc.a.dtype = a.type->code;
  const auto plan = find_plan(call.site, desc);
  const int64_t bytes = plan->info().workspace_bytes;
  const caulk_gemm_args args{0,          call.stream, alpha,  beta,     left.data,
                             right.data, addend.data, d.data, row.data, call.workspace(bytes),
                             bytes};
  {
    const WithoutGil without_gil;
    plan->run(args);
  }
  return nb::borrow(d.object);
}

}  // namespace

void bind_gemm(nb::module_& module) { module.def("gemm", gemm); }

}  // namespace caulk::python
