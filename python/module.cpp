// caulk._core: the C++ owners, with arrays given as addresses. The Python side checks that they are what they
// claim.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "caulk/caulk.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace {

using Address = std::int64_t;
using Sequence = std::array<std::int64_t, 3>;  // address, step stride, batch stride
using Sized = std::array<std::int64_t, 2>;     // address, count
using States = std::array<Address, 2>;         // h, c
using Tensors = std::array<Address, 5>;        // as in caulk_rnn_weights

template <class T = void>
T* pointer(Address address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

template <class View>
View view(const Sequence& sequence) {
  return {pointer(sequence[0]), sequence[1], sequence[2]};
}

template <class Entry>
std::vector<Entry> entries(const std::vector<Tensors>& addresses) {
  std::vector<Entry> all;
  all.reserve(addresses.size());
  for (const Tensors& a : addresses)
    all.push_back({pointer(a[0]), pointer(a[1]), pointer(a[2]), pointer(a[3]), pointer(a[4])});
  return all;
}

// What forward and backward are both given.
struct RnnCall {
  Address stream;
  std::int64_t steps, batch;
  std::vector<caulk_rnn_weights> weights;
  Sequence x;
  Address lengths;
  Sequence resets;
  Sized packing;
  double dropout;
  Address seed;
  Sized saved, workspace;

  template <class Args>
  [[nodiscard]] Args completed(Args args) const {
    args.stream = pointer(stream);
    args.steps = steps;
    args.batch = batch;
    args.weights = weights.data();
    args.x = view<caulk_const_sequence>(x);
    args.lengths = pointer<std::int32_t>(lengths);
    args.resets = view<caulk_const_sequence>(resets);
    args.packing = {pointer<std::int64_t>(packing[0]), packing[1]};
    args.dropout = {.probability = dropout, .device_seed = pointer<std::uint64_t>(seed)};
    args.saved = pointer(saved[0]);
    args.saved_bytes = saved[1];
    args.workspace = pointer(workspace[0]);
    args.workspace_bytes = workspace[1];
    return args;
  }
};

void bind_constants(nb::module_& m) {
  m.attr("version") = caulk_version();
  m.attr("BACKEND_CPU") = +CAULK_BACKEND_CPU;
  m.attr("BACKEND_CUDA") = +CAULK_BACKEND_CUDA;
  m.attr("F32") = +CAULK_F32;
  m.attr("F16") = +CAULK_F16;
  m.attr("BF16") = +CAULK_BF16;
  m.attr("F64") = +CAULK_F64;
  m.attr("RNN_LSTM") = +CAULK_RNN_LSTM;
  m.attr("RNN_GRU") = +CAULK_RNN_GRU;
  m.attr("RNN_TANH") = +CAULK_RNN_TANH;
  m.attr("RNN_RELU") = +CAULK_RNN_RELU;
  m.attr("RNN_INFERENCE") = +CAULK_RNN_INFERENCE;
  m.attr("RNN_TRAINING") = +CAULK_RNN_TRAINING;
  m.attr("RNN_TRAINING_LEAN") = +CAULK_RNN_TRAINING_LEAN;
}

void bind_call(nb::module_& m) {
  nb::class_<RnnCall>(m, "RnnCall")
      .def(
          "__init__",
          [](RnnCall* self, Address stream, std::int64_t steps, std::int64_t batch,
             const std::vector<Tensors>& weights, Sequence x, Address lengths, Sequence resets, Sized packing,
             double dropout, Address seed, Sized saved, Sized workspace) {
            new (self) RnnCall{stream,  steps,   batch,  entries<caulk_rnn_weights>(weights),
                               x,       lengths, resets, packing,
                               dropout, seed,    saved,  workspace};
          },
          nb::kw_only(), "stream"_a, "steps"_a, "batch"_a, "weights"_a, "x"_a, "lengths"_a, "resets"_a,
          "packing"_a, "dropout"_a, "seed"_a, "saved"_a, "workspace"_a);
}

void make_plan(caulk::RnnPlan* self, const caulk::Context& context, caulk_rnn_cell cell, caulk_dtype dtype,
               caulk_dtype state_dtype, caulk_rnn_mode mode, bool bidirectional, bool bias, bool allow_tf32,
               std::int64_t input_size, std::int64_t hidden_size, std::int64_t projection_size,
               std::int64_t layers, std::int64_t max_steps, std::int64_t max_batch,
               std::int64_t max_scratch_bytes, const std::optional<std::string>& variant) {
  new (self)
      caulk::RnnPlan(context, {.cell = cell,
                               .dtype = dtype,
                               .mode = mode,
                               .direction = bidirectional ? CAULK_RNN_BIDIRECTIONAL : CAULK_RNN_FORWARD,
                               .input_size = input_size,
                               .hidden_size = hidden_size,
                               .projection_size = projection_size,
                               .layers = layers,
                               .max_steps = max_steps,
                               .max_batch = max_batch,
                               .bias = bias ? CAULK_RNN_WITH_BIAS : CAULK_RNN_NO_BIAS,
                               .state_dtype = state_dtype,
                               .math = allow_tf32 ? CAULK_MATH_ALLOW_TF32 : CAULK_MATH_STRICT,
                               .max_scratch_bytes = max_scratch_bytes,
                               .variant = variant ? variant->c_str() : nullptr});
}

void forward(const caulk::RnnPlan& plan, const RnnCall& call, Sequence y, States initial, States final) {
  plan.forward(call.completed(caulk_rnn_forward_args{.y = view<caulk_sequence>(y),
                                                     .h_initial = pointer(initial[0]),
                                                     .c_initial = pointer(initial[1]),
                                                     .h_final = pointer(final[0]),
                                                     .c_final = pointer(final[1])}));
}

void backward(const caulk::RnnPlan& plan, const RnnCall& call, Sequence dy, States d_final, Sequence dx,
              States d_initial, const std::vector<Tensors>& d_weights) {
  const auto gradients = entries<caulk_rnn_weight_gradients>(d_weights);
  plan.backward(call.completed(caulk_rnn_backward_args{.dy = view<caulk_const_sequence>(dy),
                                                       .dh_final = pointer(d_final[0]),
                                                       .dc_final = pointer(d_final[1]),
                                                       .dx = view<caulk_sequence>(dx),
                                                       .dh_initial = pointer(d_initial[0]),
                                                       .dc_initial = pointer(d_initial[1]),
                                                       .weight_gradients = gradients.data()}));
}

void bind_plan(nb::module_& m) {
  using caulk::RnnPlan;
  const nb::call_guard<nb::gil_scoped_release> without_gil;
  nb::class_<RnnPlan>(m, "RnnPlan")
      .def("__init__", make_plan, "context"_a, nb::kw_only(), "cell"_a, "dtype"_a, "state_dtype"_a, "mode"_a,
           "bidirectional"_a, "bias"_a, "allow_tf32"_a, "input_size"_a, "hidden_size"_a, "projection_size"_a,
           "layers"_a, "max_steps"_a, "max_batch"_a, "max_scratch_bytes"_a, "variant"_a.none())
      .def_prop_ro("variant", [](const RnnPlan& plan) { return plan.info().variant; })
      .def_prop_ro("forward_workspace_bytes",
                   [](const RnnPlan& plan) { return plan.info().forward_workspace_bytes; })
      .def_prop_ro("backward_workspace_bytes",
                   [](const RnnPlan& plan) { return plan.info().backward_workspace_bytes; })
      .def_prop_ro("saved_row_bytes", [](const RnnPlan& plan) { return plan.info().saved_row_bytes; })
      .def("forward", forward, "call"_a, "y"_a, "initial"_a, "final"_a, without_gil)
      .def("backward", backward, "call"_a, "dy"_a, "d_final"_a, "dx"_a, "d_initial"_a, "d_weights"_a,
           without_gil);
}

using Matrices = std::array<std::int64_t, 4>;  // address, and batch, row and column strides

template <class View>
View matrices(const Matrices& m) {
  return {pointer(m[0]), nullptr, m[1], m[2], m[3]};
}

// From the lower triangle, with the other zeroed.
void bind_cholesky(nb::module_& m) {
  using caulk::CholeskyPlan;
  const auto make = [](CholeskyPlan* self, const caulk::Context& context, caulk_dtype dtype, std::int64_t n,
                       std::int64_t max_batch, const std::optional<std::string>& variant) {
    new (self) CholeskyPlan(
        context,
        {.dtype = dtype, .n = n, .max_batch = max_batch, .variant = variant ? variant->c_str() : nullptr});
  };
  const auto factor = [](const CholeskyPlan& plan, Address stream, std::int64_t batch, Matrices a,
                         Matrices lower, Address statuses, Sized workspace) {
    plan.factor({.stream = pointer(stream),
                 .batch = batch,
                 .a = matrices<caulk_const_matrices>(a),
                 .factor = matrices<caulk_matrices>(lower),
                 .options = CAULK_CHOLESKY_ZERO_OTHER_TRIANGLE,
                 .statuses = pointer<std::int32_t>(statuses),
                 .workspace = pointer(workspace[0]),
                 .workspace_bytes = workspace[1]});
  };
  const auto solve = [](const CholeskyPlan& plan, Address stream, std::int64_t batch, Matrices lower,
                        std::int64_t right_sides, Matrices b, Matrices x, Sized workspace) {
    plan.solve({.stream = pointer(stream),
                .batch = batch,
                .factor = matrices<caulk_const_matrices>(lower),
                .right_sides = right_sides,
                .b = matrices<caulk_const_matrices>(b),
                .x = matrices<caulk_matrices>(x),
                .workspace = pointer(workspace[0]),
                .workspace_bytes = workspace[1]});
  };
  const nb::call_guard<nb::gil_scoped_release> without_gil;
  nb::class_<CholeskyPlan>(m, "CholeskyPlan")
      .def("__init__", make, "context"_a, nb::kw_only(), "dtype"_a, "n"_a, "max_batch"_a, "variant"_a.none())
      .def_prop_ro("variant", [](const CholeskyPlan& plan) { return plan.info().variant; })
      .def_prop_ro("workspace_bytes", [](const CholeskyPlan& plan) { return plan.info().workspace_bytes; })
      .def("factor", factor, without_gil)
      .def("solve", solve, without_gil);
}

}  // namespace

NB_MODULE(_core, m) {
  // Cached plans live until exit, and the interpreter need not collect them.
  nb::set_leak_warnings(false);
  const nb::exception<caulk::Error> error(m, "Error", PyExc_RuntimeError);
  nb::class_<caulk::Context>(m, "Context").def(nb::init<caulk_backend, int>(), "backend"_a, "device"_a);
  bind_constants(m);
  bind_call(m);
  bind_plan(m);
  bind_cholesky(m);
}
