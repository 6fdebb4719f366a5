// One benchmark problem's arrays, and caulk's way of running it.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "arrays.hpp"
#include "caulk/caulk.hpp"
#include "shape.hpp"

namespace caulk::bench {

template <class T>
Buffer upload(const Context& context, const std::vector<T>& values) {
  Buffer buffer(context, std::ssize(values) * sizeof(T));
  buffer.write(std::as_bytes(std::span(values)));
  return buffer;
}

// Calls `body(piece, its place in the flat weights)` for each gate of each tensor that the network has.
template <class Body>
void for_each_piece(const Shape& shape, Body body) {
  const RnnFlatLayout flat(shape.desc(CAULK_RNN_INFERENCE));
  for (int entry = 0; entry < shape.layers * shape.directions; ++entry) {
    for (int i = 0; i < 4 * shape.gates() + (shape.projection != 0 ? 1 : 0); ++i) {
      const caulk_rnn_piece piece{entry / shape.directions, entry % shape.directions, i / shape.gates(),
                                  i % shape.gates()};
      if (const caulk_rnn_extent extent = flat.locate(piece); extent.rows > 0) body(piece, extent);
    }
  }
}

struct Inputs {
  Array x, h, c, weights, dy, dh, dc;

  // Weights as PyTorch starts them.
  Inputs(const Context& context, const Shape& s)
      : x(context, s.dtype, s.steps * s.batch * s.input),
        h(context, s.dtype, s.h_elements()),
        c(context, s.dtype, s.c_elements()),
        weights(context, s.dtype, RnnFlatLayout(s.desc(CAULK_RNN_INFERENCE)).elements()),
        dy(context, s.dtype, s.steps * s.batch * s.output()),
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

struct Outputs {
  Shape shape;
  Array y, h, c, dx, dh, dc, dweights;

  Outputs(const Context& context, const Shape& s)
      : shape(s),
        y(context, s.dtype, s.steps * s.batch * s.output()),
        h(context, s.dtype, s.h_elements()),
        c(context, s.dtype, s.c_elements()),
        dx(context, s.dtype, s.steps * s.batch * s.input),
        dh(context, s.dtype, s.h_elements()),
        dc(context, s.dtype, s.c_elements()),
        dweights(context, s.dtype, RnnFlatLayout(s.desc(CAULK_RNN_INFERENCE)).elements()) {}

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
    constexpr std::array kNames{"d_input", "d_recurrent", "d_input_bias", "d_recurrent_bias", "d_projection"};
    for_each_piece(shape, [&](const caulk_rnn_piece& piece, const caulk_rnn_extent& extent) {
      if (piece.gate != 0) return;
      const std::string name = std::string(kNames[piece.tensor]) + "_" +
                               std::to_string(piece.layer * shape.directions + piece.direction);
      const int gates = piece.tensor == CAULK_RNN_PROJECTION_MATRIX ? 1 : shape.gates();
      errors[name] = dweights.relative_error(context, expected.dweights, extent.offset,
                                             gates * extent.rows * extent.columns);
    });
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
        weights_(RnnFlatLayout(desc).weights(in.weights.data())),
        gradients_(RnnFlatLayout(desc).weight_gradients(out.dweights.data())) {
    forward = {.steps = s.steps,
               .batch = s.batch,
               .weights = weights_.data(),
               .x = {in.x.data(), s.batch * s.input, s.input},
               .y = {out.y.data(), s.batch * s.output(), s.output()},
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
                 .dy = {in.dy.data(), s.batch * s.output(), s.output()},
                 .dh_final = in.dh.data(),
                 .dc_final = in.dc.data(),
                 .dx = {out.dx.data(), s.batch * s.input, s.input},
                 .dh_initial = out.dh.data(),
                 .dc_initial = out.dc.data(),
                 .weight_gradients = gradients_.data(),
                 .saved = saved_.data(),
                 .saved_bytes = saved_.bytes(),
                 .workspace = workspace_.data(),
                 .workspace_bytes = workspace_.bytes()};
    if (s.has_lengths) {
      lengths_ = upload(context, std::vector(s.batch, static_cast<std::int32_t>(s.steps)));
      forward.lengths = static_cast<const std::int32_t*>(lengths_.data());
    }
    if (s.has_resets) {
      resets_ = upload(context, std::vector<std::uint8_t>(s.steps * s.batch));
      forward.resets = {resets_.data(), s.batch, 1};
    }
  }

  void run(cudaStream_t stream) {
    forward.stream = backward_.stream = stream;
    plan_.forward(forward);
    if (saved_.data() == nullptr) return;
    backward_.lengths = forward.lengths;
    backward_.resets = forward.resets;
    backward_.mask = forward.mask;
    backward_.dropout = forward.dropout;
    backward_.d_cell_states = d_cell_states;
    plan_.backward(backward_);
  }

  [[nodiscard]] const char* variant() const { return plan_.info().variant; }
  [[nodiscard]] int64_t bytes() const { return workspace_.bytes() + saved_.bytes(); }

  // The options in these may be set.
  caulk_rnn_forward_args forward{};
  caulk_const_sequence d_cell_states{};

 private:
  RnnPlan plan_;
  Buffer workspace_, saved_, lengths_, resets_;
  std::vector<caulk_rnn_weights> weights_;
  std::vector<caulk_rnn_weight_gradients> gradients_;
  caulk_rnn_backward_args backward_{};
};

}  // namespace caulk::bench
