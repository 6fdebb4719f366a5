// One benchmark problem's arrays, and caulk's way of running it.
#pragma once

#include <array>
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "arrays.hpp"
#include "caulk/caulk.hpp"

namespace caulk::bench {

// One direction, with biases, and as many inputs as hidden units.
struct Shape {
  int64_t hidden, batch, steps;
  int64_t layers = 1;
  caulk_rnn_cell cell = CAULK_RNN_LSTM;
  caulk_dtype dtype = CAULK_F16;
  caulk_math math = CAULK_MATH_STRICT;

  [[nodiscard]] caulk_rnn_desc desc(caulk_rnn_mode mode, const char* variant = nullptr) const {
    return {.struct_size = sizeof(caulk_rnn_desc),
            .cell = cell,
            .dtype = dtype,
            .mode = mode,
            .input_size = hidden,
            .hidden_size = hidden,
            .layers = layers,
            .max_steps = steps,
            .max_batch = batch,
            .math = math,
            .variant = variant};
  }
  [[nodiscard]] int gates() const {
    if (cell == CAULK_RNN_LSTM) return 4;
    return cell == CAULK_RNN_GRU ? 3 : 1;
  }
  [[nodiscard]] int64_t sequence_elements() const { return steps * batch * hidden; }
  [[nodiscard]] int64_t h_elements() const { return layers * batch * hidden; }
  [[nodiscard]] int64_t c_elements() const { return cell == CAULK_RNN_LSTM ? h_elements() : 0; }
};

struct Inputs {
  Array x, h, c, weights, dy, dh, dc;

  // Weights as PyTorch starts them.
  Inputs(const Context& context, const Shape& s)
      : x(context, s.dtype, s.sequence_elements()),
        h(context, s.dtype, s.h_elements()),
        c(context, s.dtype, s.c_elements()),
        weights(context, s.dtype, RnnFlatLayout(s.desc(CAULK_RNN_INFERENCE)).elements()),
        dy(context, s.dtype, s.sequence_elements()),
        dh(context, s.dtype, s.h_elements()),
        dc(context, s.dtype, s.c_elements()) {
    std::uint64_t seed = 0;
    for (Array* array : {&x, &h, &c, &dy, &dh, &dc}) array->randomise(++seed, 1);
    weights.randomise(++seed, 1 / std::sqrt(s.hidden));
  }

  void assign(const Inputs& other) {
    for (const auto member :
         {&Inputs::x, &Inputs::h, &Inputs::c, &Inputs::weights, &Inputs::dy, &Inputs::dh, &Inputs::dc}) {
      (this->*member).assign(other.*member);
    }
  }
};

using Errors = std::map<std::string, double>;

// Of the first layer's weights, each tensor's gradient apart.
struct Outputs {
  Array y, h, c, dx, dh, dc;
  std::array<Array, 4> weight_gradients;  // by caulk_rnn_tensor

  Outputs(const Context& context, const Shape& s)
      : y(context, s.dtype, s.sequence_elements()),
        h(context, s.dtype, s.h_elements()),
        c(context, s.dtype, s.c_elements()),
        dx(context, s.dtype, s.sequence_elements()),
        dh(context, s.dtype, s.h_elements()),
        dc(context, s.dtype, s.c_elements()) {
    for (int tensor = 0; tensor < 4; ++tensor) {
      weight_gradients[tensor] =
          Array(context, s.dtype, s.gates() * s.hidden * (tensor < CAULK_RNN_INPUT_BIAS ? s.hidden : 1));
    }
  }

  [[nodiscard]] Errors errors(const Context& context, const Outputs& expected, bool with_gradients) const {
    Errors errors;
    const auto compare = [&](const char* name, const Array& got, const Array& right) {
      if (got.elements() != 0) errors[name] = got.relative_error(context, right);
    };
    compare("y", y, expected.y);
    compare("h_final", h, expected.h);
    compare("c_final", c, expected.c);
    if (!with_gradients) return errors;
    compare("dx", dx, expected.dx);
    compare("dh_initial", dh, expected.dh);
    compare("dc_initial", dc, expected.dc);
    constexpr std::array kNames{"d_input", "d_recurrent", "d_input_bias", "d_recurrent_bias"};
    for (int tensor = 0; tensor < 4; ++tensor)
      compare(kNames[tensor], weight_gradients[tensor], expected.weight_gradients[tensor]);
    return errors;
  }
};

// A whole call: packing, the input product and the recurrence, and in training every gradient.
class CaulkRnn {
 public:
  CaulkRnn(const Context& context, const Shape& s, const caulk_rnn_desc& desc, const Inputs& in,
           const Outputs& out)
      : plan_(context, desc),
        workspace_(context,
                   std::max(plan_.info().forward_workspace_bytes, plan_.info().backward_workspace_bytes)),
        saved_(context, plan_.saved_bytes(s.steps, s.batch)),
        upper_gradients_(context, s.dtype, in.weights.elements()),
        weights_(RnnFlatLayout(desc).weights(in.weights.data())),
        gradients_(RnnFlatLayout(desc).weight_gradients(upper_gradients_.data())) {
    const auto& first = out.weight_gradients;
    gradients_[0] = {first[0].data(), first[1].data(), first[2].data(), first[3].data()};
    const int64_t step_stride = s.batch * s.hidden;
    forward = {.steps = s.steps,
               .batch = s.batch,
               .weights = weights_.data(),
               .x = {in.x.data(), step_stride, s.hidden},
               .y = {out.y.data(), step_stride, s.hidden},
               .h_initial = in.h.data(),
               .c_initial = in.c.data(),
               .h_final = out.h.data(),
               .c_final = out.c.data(),
               .saved = saved_.data(),
               .saved_bytes = saved_.bytes(),
               .workspace = workspace_.data(),
               .workspace_bytes = workspace_.bytes()};
    backward_ = {.steps = s.steps,
                 .batch = s.batch,
                 .weights = weights_.data(),
                 .x = forward.x,
                 .dy = {in.dy.data(), step_stride, s.hidden},
                 .dh_final = in.dh.data(),
                 .dc_final = in.dc.data(),
                 .dx = {out.dx.data(), step_stride, s.hidden},
                 .dh_initial = out.dh.data(),
                 .dc_initial = out.dc.data(),
                 .weight_gradients = gradients_.data(),
                 .saved = saved_.data(),
                 .saved_bytes = saved_.bytes(),
                 .workspace = workspace_.data(),
                 .workspace_bytes = workspace_.bytes()};
  }

  void run(cudaStream_t stream) {
    forward.stream = backward_.stream = stream;
    plan_.forward(forward);
    if (saved_.data() == nullptr) return;
    backward_.lengths = forward.lengths;
    backward_.resets = forward.resets;
    backward_.dropout = forward.dropout;
    plan_.backward(backward_);
  }

  [[nodiscard]] const char* variant() const { return plan_.info().variant; }
  [[nodiscard]] int64_t bytes() const { return workspace_.bytes() + saved_.bytes(); }

  caulk_rnn_forward_args forward{};  // lengths, resets and dropout may be set

 private:
  RnnPlan plan_;
  Buffer workspace_, saved_;
  Array upper_gradients_;
  std::vector<caulk_rnn_weights> weights_;
  std::vector<caulk_rnn_weight_gradients> gradients_;
  caulk_rnn_backward_args backward_{};
};

}  // namespace caulk::bench
