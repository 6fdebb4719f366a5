// One benchmark problem for a recurrent network, and the command line's names for its kinds.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "caulk/caulk.h"

namespace caulk::bench {

using std::int64_t;

inline const std::map<std::string, caulk_dtype> kTypes{
    {"fp16", CAULK_F16}, {"bf16", CAULK_BF16}, {"fp32", CAULK_F32}, {"tf32", CAULK_F32}};
inline const std::map<std::string, caulk_rnn_cell> kCells{
    {"lstm", CAULK_RNN_LSTM}, {"gru", CAULK_RNN_GRU}, {"tanh", CAULK_RNN_TANH}};

struct Shape {
  int64_t hidden, batch, steps;
  int64_t layers = 1;
  caulk_rnn_cell cell = CAULK_RNN_LSTM;
  caulk_dtype dtype = CAULK_F16;
  caulk_math math = CAULK_MATH_STRICT;
  int64_t input = hidden;
  int64_t projection = 0;
  int directions = 1;
  bool is_bare = false;  // no input product and no biases
  // caulk is given these with values that change nothing, so that a peer can run without them.
  bool has_lengths = false, has_resets = false;
  const char* name = "";

  [[nodiscard]] Shape in_type(const std::string& type) const {
    Shape typed = *this;
    typed.dtype = kTypes.at(type);
    typed.math = type == "tf32" ? CAULK_MATH_ALLOW_TF32 : CAULK_MATH_STRICT;
    return typed;
  }

  [[nodiscard]] caulk_rnn_desc desc(caulk_rnn_mode mode, const char* variant = nullptr) const {
    caulk_rnn_desc desc{.struct_size = sizeof(caulk_rnn_desc),
                        .cell = cell,
                        .dtype = dtype,
                        .mode = mode,
                        .input_size = input,
                        .hidden_size = hidden,
                        .projection_size = projection,
                        .layers = layers,
                        .max_steps = steps,
                        .max_batch = batch,
                        .math = math,
                        .variant = variant};
    if (directions == 2) desc.direction = CAULK_RNN_BIDIRECTIONAL;
    if (is_bare) desc.input = CAULK_RNN_SKIP_INPUT;
    if (is_bare) desc.bias = CAULK_RNN_NO_BIAS;
    return desc;
  }

  [[nodiscard]] int gates() const {
    if (cell == CAULK_RNN_LSTM) return 4;
    return cell == CAULK_RNN_GRU ? 3 : 1;
  }
  [[nodiscard]] int64_t h_width() const { return projection != 0 ? projection : hidden; }
  [[nodiscard]] int64_t output() const { return directions * h_width(); }
  [[nodiscard]] int64_t h_elements() const { return layers * batch * output(); }
  [[nodiscard]] int64_t c_elements() const {
    return cell == CAULK_RNN_LSTM ? layers * batch * directions * hidden : 0;
  }
};

}  // namespace caulk::bench
