// The operations as XLA calls them. caulk/jax gives the order of each one's operands and results.
#include <algorithm>
#include <utility>
#include <vector>

#include "attributes.hpp"
#include "bindings.hpp"
#include "joined.hpp"
#include "xla_call.hpp"

namespace caulk::python {
namespace {

// An exported program has the workspace that an earlier release, or another device, asked for.
template <auto kBytes, class Desc>
auto fitting_plan(const XlaCall& call, Desc desc) {
  const std::int64_t given = call.workspace().bytes();
  const auto plan = find_plan(call.site, desc, call.variant());
  desc.max_scratch_bytes = std::max<std::int64_t>(given, 1);
  return plan->info().*kBytes <= given ? plan : find_plan(call.site, desc, call.variant());
}

constexpr auto kForwardBytes = &caulk_rnn_plan_info::forward_workspace_bytes;
constexpr auto kBackwardBytes = &caulk_rnn_plan_info::backward_workspace_bytes;

// The weights of an ensemble have axes before the flat one.
caulk_rnn_desc network_of(const XlaCall& call) {
  return rnn_desc(
      call, [&](const char* name, auto otherwise) { return call.get_or(name, otherwise); },
      call.operand(1).matrices() * std::max<std::int64_t>(call.operand(1).size_from_end(1), 1));
}

template <auto kBytes>
auto plan_of_network(const XlaCall& call) {
  return fitting_plan<kBytes>(call, network_of(call));
}
auto plan_of_gemm(const XlaCall& call) {
  return fitting_plan<&caulk_gemm_plan_info::workspace_bytes>(call, gemm_desc(call));
}
auto plan_of_cholesky(const XlaCall& call) {
  return find_plan(call.site, cholesky_desc(call), call.variant());
}

// Of a [B, T, width] array, whose B may be several axes.
template <class Sequence>
Sequence batch_major(const XlaArray& array) {
  return {array.data(), array.size_from_end(0), array.size_from_end(1) * array.size_from_end(0)};
}

// The norms follow the flat weights, and their gradients those of the weights.
template <class Entry>
std::vector<Entry> norms_after(const caulk_rnn_desc& desc, const RnnFlatLayout& layout, void* flat) {
  if (desc.norm == CAULK_RNN_NO_NORM || flat == nullptr) return {};
  std::vector<Entry> all(desc.layers * (desc.direction == CAULK_RNN_BIDIRECTIONAL ? 2 : 1));
  std::byte* next = static_cast<std::byte*>(flat) + layout.elements() * bytes_of(desc.dtype);
  const auto take = [&](int gates) {
    return std::exchange(next, next + gates * desc.hidden_size * bytes_of(desc.dtype));
  };
  for (Entry& entry : all)
    entry = {take(4), desc.norm == CAULK_RNN_NORM_APART ? take(4) : nullptr, take(1), take(1)};
  return all;
}

// Operands 0 to 4 of both passes.
template <class Args>
Args with_shared_arguments(const XlaCall& call, const std::vector<caulk_rnn_weights>& weights, XlaArray saved,
                           Args args) {
  const XlaArray x = call.operand(0);
  args.stream = call.stream;
  args.steps = x.size_from_end(1);
  args.batch = x.matrices();
  args.weights = weights.data();
  args.member_stride = call.operand(1).size_from_end(0);
  args.x = batch_major<caulk_const_sequence>(x);
  args.lengths = call.operand(2).data<std::int32_t>();
  const XlaArray marks = call.operand(3);
  const std::int64_t flags = marks.rank() == x.rank() ? marks.size_from_end(0) : 0;
  const std::int64_t stride = std::max<std::int64_t>(flags, 1);
  set_marks(args, {marks.data(), stride, args.steps * stride}, flags, 1);
  args.dropout = {.probability = call.real("dropout"), .row_keys = call.operand(4).data<std::uint64_t>()};
  args.saved = saved.data();
  args.saved_bytes = saved.bytes();
  args.workspace = call.workspace().data();
  args.workspace_bytes = call.workspace().bytes();
  return args;
}

void rnn_forward(const XlaCall& call) {
  const caulk_rnn_desc desc = network_of(call);
  const RnnFlatLayout flat(desc);
  const auto weights = flat.weights(call.operand(1).data());
  const auto norms = norms_after<caulk_rnn_norms>(desc, flat, call.operand(1).data());
  const auto y = batch_major<caulk_sequence>(call.result(0));
  const caulk_rnn_forward_args args{.y = y,
                                    .h_initial = call.operand(5).data(),
                                    .c_initial = call.operand(6).data(),
                                    .h_final = call.result(1).data(),
                                    .c_final = call.result(2).data(),
                                    .cell_states = cells_beside(desc, y),
                                    .norms = norms.data()};
  fitting_plan<kForwardBytes>(call, desc)
      ->forward(with_shared_arguments(call, weights, call.result(3), args));
}

void rnn_backward(const XlaCall& call) {
  const caulk_rnn_desc desc = network_of(call);
  const RnnFlatLayout flat(desc);
  const auto weights = flat.weights(call.operand(1).data());
  void* flat_gradients = call.result(1).data();
  std::vector<caulk_rnn_weight_gradients> gradients(weights.size());
  if (flat_gradients != nullptr) gradients = flat.weight_gradients(flat_gradients);
  const auto norms = norms_after<caulk_rnn_norms>(desc, flat, call.operand(1).data());
  const auto norm_gradients = norms_after<caulk_rnn_norm_gradients>(desc, flat, flat_gradients);
  const auto dy = batch_major<caulk_const_sequence>(call.operand(6));
  const caulk_rnn_backward_args args{.dy = dy,
                                     .dh_final = call.operand(7).data(),
                                     .dc_final = call.operand(8).data(),
                                     .dx = batch_major<caulk_sequence>(call.result(0)),
                                     .dh_initial = call.result(2).data(),
                                     .dc_initial = call.result(3).data(),
                                     .weight_gradients = gradients.data(),
                                     .d_cell_states = cells_beside(desc, dy),
                                     .norms = norms.data(),
                                     .norm_gradients = norm_gradients.data()};
  fitting_plan<kBackwardBytes>(call, desc)
      ->backward(with_shared_arguments(call, weights, call.operand(5), args));
}

// An array of two axes serves the whole batch.
template <class Matrices>
Matrices matrices(const XlaArray& array) {
  const std::int64_t columns = array.size_from_end(0);
  return {array.data(), nullptr, array.rank() > 2 ? array.size_from_end(1) * columns : 0, columns, 1};
}

template <class Args>
Args on_batch(const XlaCall& call, Args args) {
  args.stream = call.stream;
  args.batch = call("max_batch");
  args.workspace = call.workspace().data();
  args.workspace_bytes = call.workspace().bytes();
  return args;
}

void cholesky(const XlaCall& call) {
  caulk_cholesky_options options = CAULK_CHOLESKY_ZERO_OTHER_TRIANGLE | CAULK_CHOLESKY_NAN_ON_FAILURE;
  if (call("symmetrize") != 0) options |= CAULK_CHOLESKY_SYMMETRIZE;
  // A density has an axis for its one right-hand side, which a determinant lacks.
  const XlaArray logarithms = call.result(2);
  const bool gives_density = logarithms.rank() == call.result(3).rank() + 1;
  plan_of_cholesky(call)->factor(on_batch(
      call, caulk_cholesky_factor_args{.a = matrices<caulk_const_matrices>(call.operand(0)),
                                       .factor = matrices<caulk_matrices>(call.result(0)),
                                       .options = options,
                                       .jitters = call.operand(1).data(),
                                       .statuses = call.result(3).data<std::int32_t>(),
                                       .log_determinants = gives_density ? nullptr : logarithms.data(),
                                       .right_sides = call.operand(2).size_from_end(0),
                                       .b = matrices<caulk_const_matrices>(call.operand(2)),
                                       .x = matrices<caulk_matrices>(call.result(1)),
                                       .log_densities = gives_density ? logarithms.data() : nullptr}));
}

// From the factor and b to x.
template <class Args>
Args solving(const XlaCall& call) {
  return on_batch(call, Args{.factor = matrices<caulk_const_matrices>(call.operand(0)),
                             .right_sides = call.operand(1).size_from_end(0),
                             .b = matrices<caulk_const_matrices>(call.operand(1)),
                             .x = matrices<caulk_matrices>(call.result(0))});
}

void cholesky_solve(const XlaCall& call) {
  plan_of_cholesky(call)->solve(solving<caulk_cholesky_solve_args>(call));
}

void solve_triangular(const XlaCall& call) {
  auto args = solving<caulk_triangular_solve_args>(call);
  const bool is_upper = call("lower") == 0;
  if (is_upper) std::swap(args.factor.row_stride, args.factor.column_stride);
  if (is_upper != (call("transpose_a") != 0)) args.options |= CAULK_TRIANGULAR_TRANSPOSE;
  if (call("conjugate_a") != 0) args.options |= CAULK_TRIANGULAR_CONJUGATE;
  if (call("unit_diagonal") != 0) args.options |= CAULK_TRIANGULAR_UNIT_DIAGONAL;
  if (call("left_side") == 0) {
    args.options |= CAULK_TRIANGULAR_RIGHT;
    args.right_sides = call.operand(1).size_from_end(1);
  }
  plan_of_cholesky(call)->solve_triangular(args);
}

void cholesky_inverse(const XlaCall& call) {
  plan_of_cholesky(call)->invert(
      on_batch(call, caulk_cholesky_inverse_args{.factor = matrices<caulk_const_matrices>(call.operand(0)),
                                                 .inverse = matrices<caulk_matrices>(call.result(0))}));
}

void cholesky_gradient(const XlaCall& call) {
  plan_of_cholesky(call)->factor_gradient(
      on_batch(call, caulk_cholesky_gradient_args{.factor = matrices<caulk_const_matrices>(call.operand(0)),
                                                  .d_factor = matrices<caulk_const_matrices>(call.operand(1)),
                                                  .da = matrices<caulk_matrices>(call.result(0))}));
}

void gemm(const XlaCall& call) {
  plan_of_gemm(call)->run({.stream = call.stream,
                           .alpha = call.real("alpha"),
                           .beta = call.real("beta"),
                           .a = call.operand(0).data(),
                           .b = call.operand(1).data(),
                           .c = call.operand(2).data(),
                           .d = call.result(0).data(),
                           .bias = call.operand(3).data(),
                           .workspace = call.workspace().data(),
                           .workspace_bytes = call.workspace().bytes()});
}

template <auto kPlan>
void plan_only(const XlaCall& call) {
  kPlan(call);
}

nb::capsule capsule(XLA_FFI_Handler* handler) { return {reinterpret_cast<void*>(handler)}; }

// Planning may take device memory for a handle, which must not happen while XLA records.
template <XlaFunction kRun, auto kPlan, caulk_backend kBackend>
nb::dict gpu_stages() {
  nb::dict stages;
  stages["initialize"] = capsule(gpu_handler<plan_only<kPlan>, ffi::ExecutionStage::kInitialize, kBackend>);
  stages["execute"] = capsule(gpu_handler<kRun, ffi::ExecutionStage::kExecute, kBackend>);
  return stages;
}

// For both vendors, so that a call on the one that this build lacks says so.
template <XlaFunction kRun, auto kPlan>
void add(nb::dict& handlers, const char* name) {
  nb::dict cpu;
  cpu["execute"] = capsule(cpu_handler<kRun>);
  handlers[nb::make_tuple(name, "cpu")] = cpu;
  handlers[nb::make_tuple(name, "CUDA")] = gpu_stages<kRun, kPlan, CAULK_BACKEND_CUDA>();
  handlers[nb::make_tuple(name, "ROCM")] = gpu_stages<kRun, kPlan, CAULK_BACKEND_HIP>();
}

}  // namespace

nb::dict xla_handlers() {
  nb::dict handlers;
  add<rnn_forward, plan_of_network<kForwardBytes>>(handlers, "caulk_rnn");
  add<rnn_backward, plan_of_network<kBackwardBytes>>(handlers, "caulk_rnn_backward");
  add<cholesky, plan_of_cholesky>(handlers, "caulk_cholesky");
  add<cholesky_solve, plan_of_cholesky>(handlers, "caulk_cholesky_solve");
  add<solve_triangular, plan_of_cholesky>(handlers, "caulk_solve_triangular");
  add<cholesky_inverse, plan_of_cholesky>(handlers, "caulk_cholesky_inverse");
  add<cholesky_gradient, plan_of_cholesky>(handlers, "caulk_cholesky_gradient");
  add<gemm, plan_of_gemm>(handlers, "caulk_gemm");
  return handlers;
}

}  // namespace caulk::python
