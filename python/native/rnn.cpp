// A network's passes. Each checks its arrays, finds its plan, makes its outputs and runs.
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <stdexcept>

#include "joined.hpp"
#include "network.hpp"

namespace caulk::python {
namespace {

using std::int64_t;

// The positions of what both passes take first. Backward's own four follow, and then the weights.
constexpr std::size_t kX = 0, kH = 1, kC = 2, kLengths = 3, kMarks = 4, kStepStarts = 5, kRowKeys = 6,
                      kCommon = 7;

class Pass : Network {
 public:
  Pass(const Library& library, const nb::tuple& network, bool allows_tf32, const nb::tuple& arrays,
       std::size_t first_weight)
      : Network(network), call_(library, {"x"}, arrays[kX]), x_(call_.first), type_(*x_.type) {
    step_starts_ = call_.read({"step_starts"}, arrays[kStepStarts]);
    lengths_ = call_.read({"lengths"}, arrays[kLengths]);
    const bool is_packed = step_starts_ && lengths_;
    if (x_.shape.size() != (step_starts_ ? 2 : 3) || x_.size(0) != desc.input_size ||
        (step_starts_ && !lengths_)) {
      throw std::invalid_argument("x must have 3 dimensions, the last of size " +
                                  std::to_string(desc.input_size) + ", got shape " + text_of(x_.shape));
    }
    if (type_.code == CAULK_DTYPE_DEFAULT || type_.code > CAULK_F64) throw nb::type_error("x must be real");
    steps_ = is_packed ? step_starts_.size(0) : x_.size(batch_first ? 1 : 2);
    rows_ = is_packed ? lengths_.size(0) : x_.size(batch_first ? 2 : 1);
    call_.read({"step_starts"}, arrays[kStepStarts], type_named("int64"), {&steps_, 1});
    call_.read({"lengths"}, arrays[kLengths], type_named("int32"), {&rows_, 1});
    marks_ = call_.read({"resets"}, arrays[kMarks]);
    const bool has_mask = marks_.shape.size() == 3;
    const std::array marks_shape{steps_, rows_, std::clamp<int64_t>(marks_.size(0), 1, 2)};
    call_.read({has_mask ? "mask" : "resets"}, arrays[kMarks], type_named("bool"),
               std::span(marks_shape).first(has_mask ? 3 : 2));
    row_keys_ = call_.read({"row_keys"}, arrays[kRowKeys], type_named("int64"), {&rows_, 1});

    // A 16-bit network may be given its states in fp32.
    const Array state = arrays[kH].is_none() ? call_.read({"c"}, arrays[kC]) : call_.read({"h"}, arrays[kH]);
    state_type_ = state && state.type->code == CAULK_F32 && type_.dlpack.bits == 16 ? state.type : &type_;
    desc.dtype = type_.code;
    desc.state_dtype = state_type_->code;
    desc.math = allows_tf32 ? CAULK_MATH_ALLOW_TF32 : CAULK_MATH_STRICT;
    desc.max_steps = planned_size(steps_);
    const int64_t members = std::max(desc.members, 1);
    desc.max_batch = members * planned_size(rows_ / members);
    plan_ = find_plan(call_.site, desc, variant);

    weights_ = read_weights(call_, arrays, first_weight, type_);
    h_ = call_.read({"h"}, arrays[kH], *state_type_, state_shape(output()));
    c_ = call_.read({"c"}, arrays[kC], *state_type_, state_shape(desc.hidden_size));
  }

  // Gives y, h, c and the saved array. Forward does not write all of that last.
  nb::object forward(bool zeroes_saved) {
    const Array y = call_.empty(y_shape(), type_);
    const Array h = call_.empty(state_shape(output()), *state_type_);
    const Array c =
        desc.cell == CAULK_RNN_LSTM ? call_.empty(state_shape(desc.hidden_size), *state_type_) : Array{};
    const Array saved =
        desc.mode != CAULK_RNN_INFERENCE ? call_.empty(saved_shape(), type_named("uint8")) : Array{};
    if (saved && zeroes_saved) saved.object.attr("zero_")();
    const auto ys = sequence<caulk_sequence>(y);
    run(&RnnPlan::forward, plan_->info().forward_workspace_bytes, saved,
        caulk_rnn_forward_args{.y = ys,
                               .h_initial = call_.dense_data(h_),
                               .c_initial = call_.dense_data(c_),
                               .h_final = h.data,
                               .c_final = c.data,
                               .cell_states = cells_beside(desc, ys)});
    return nb::make_tuple(y.object, h.object, c.or_none(), saved.or_none());
  }

  // Gives the gradients of the arrays that have those positions in forward.
  nb::list backward(const nb::tuple& arrays, const std::vector<std::size_t>& wanted) {
    const Array saved = call_.read({"saved"}, arrays[kCommon], type_named("uint8"), saved_shape());
    const Array dy = call_.read({"dy"}, arrays[kCommon + 1], type_, y_shape());
    const Array dh = call_.read({"dh"}, arrays[kCommon + 2], *state_type_, state_shape(output()));
    const Array dc = call_.read({"dc"}, arrays[kCommon + 3], *state_type_, state_shape(desc.hidden_size));

    std::vector<Array> primals{x_, h_, c_, {}, {}, {}, {}};
    primals.insert(primals.end(), weights_.begin(), weights_.end());
    std::vector<Array> gradients(primals.size());
    nb::list results;
    for (const std::size_t position : wanted) {
      const Array& like = primals.at(position);
      if (!like) throw std::invalid_argument("there is no gradient at position " + std::to_string(position));
      if (!gradients[position]) gradients[position] = call_.empty(like.shape, *like.type);
      results.append(gradients[position].object);
    }
    const auto weight_gradients =
        entries<caulk_rnn_weight_gradients>(call_, std::span(gradients).subspan(kCommon));
    const auto norm_gradients = norms<caulk_rnn_norm_gradients>(call_, gradients);
    const auto dys = sequence<caulk_const_sequence>(dy);
    run(&RnnPlan::backward, plan_->info().backward_workspace_bytes, saved,
        caulk_rnn_backward_args{.dy = dys,
                                .dh_final = call_.dense_data(dh),
                                .dc_final = call_.dense_data(dc),
                                .dx = sequence<caulk_sequence>(gradients[kX]),
                                .dh_initial = gradients[kH].data,
                                .dc_initial = gradients[kC].data,
                                .weight_gradients = weight_gradients.data(),
                                .d_cell_states = cells_beside(desc, dys),
                                .norm_gradients = norm_gradients.data()});
    return results;
  }

 private:
  [[nodiscard]] std::array<int64_t, 3> state_shape(int64_t width) const {
    return {desc.layers * directions(), rows_, width};
  }
  [[nodiscard]] std::array<int64_t, 3> saved_shape() const {
    return {steps_, rows_, plan_->info().saved_row_bytes};
  }
  [[nodiscard]] Shape y_shape() const {
    Shape shape(x_.shape.begin(), x_.shape.end());
    shape.back() = directions() * (output() + desc.cell_states * desc.hidden_size);
    return shape;
  }

  // Of an array that is laid out like x. All but its last axis may have any strides.
  template <class View>
  View sequence(const Array& given) {
    const Array array = given.size(0) > 1 && given.stride(0) != 1 ? call_.copy(given, given.shape) : given;
    const bool steps_are_inner = batch_first && !step_starts_;
    // The stride of an axis with one entry is free, and one that fits lets products take the rows where they
    // lie.
    const int64_t inner =
        array.size(1) != 1 ? array.stride(1) : (array.size(2) != 1 ? array.stride(2) : array.size(0));
    const int64_t outer = array.size(2) != 1 ? array.stride(2) : inner * array.size(1);
    return {array.data, steps_are_inner ? inner : outer, steps_are_inner ? outer : inner};
  }

  template <class Args>
  void run(void (RnnPlan::*pass)(Args) const, int64_t workspace_bytes, const Array& saved, Args args) {
    const auto weights = entries<caulk_rnn_weights>(call_, weights_);
    const auto gains = norms<caulk_rnn_norms>(call_, weights_);
    args.norms = gains.data();
    args.stream = call_.stream;
    args.steps = steps_;
    args.batch = rows_;
    args.weights = weights.data();
    args.x = sequence<caulk_const_sequence>(x_);
    args.lengths = static_cast<const std::int32_t*>(call_.dense_data(lengths_));
    const std::size_t inner = marks_.shape.size() == 3 ? 1 : 0;
    set_marks(args, {marks_.data, marks_.stride(inner + 1), marks_.stride(inner)},
              inner == 1 ? marks_.size(0) : 0, marks_.stride(0));
    if (step_starts_)
      args.packing = {static_cast<const int64_t*>(call_.dense_data(step_starts_)), x_.size(1)};
    args.dropout = {.probability = dropout,
                    .row_keys = static_cast<const std::uint64_t*>(call_.dense_data(row_keys_))};
    args.saved = call_.dense_data(saved);
    args.saved_bytes = saved ? plan_->saved_bytes(steps_, rows_) : 0;
    args.workspace = call_.workspace(workspace_bytes);
    args.workspace_bytes = workspace_bytes;
    const WithoutGil without_gil;
    ((*plan_).*pass)(args);
  }

  Call call_;
  const Array x_;
  const Type& type_;
  const Type* state_type_;
  Array h_, c_, lengths_, marks_, step_starts_, row_keys_;
  std::vector<Array> weights_;
  int64_t steps_, rows_;
  std::shared_ptr<const RnnPlan> plan_;
};

}  // namespace

void bind_rnn(nb::module_& module) {
  module.def("rnn_forward", [](const Library& library, const nb::tuple& network, bool allows_tf32,
                               const nb::tuple& arrays, bool zeroes_saved) {
    return Pass(library, network, allows_tf32, arrays, kCommon).forward(zeroes_saved);
  });
  module.def("rnn_backward", [](const Library& library, const nb::tuple& network, bool allows_tf32,
                                const nb::tuple& arrays, const std::vector<std::size_t>& wanted) {
    return Pass(library, network, allows_tf32, arrays, kCommon + 4).backward(arrays, wanted);
  });
}

}  // namespace caulk::python
