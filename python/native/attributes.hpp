// Descriptions as the attributes of XLA's calls. Exported programs store these, so no name may change, and a
// new one must be optional.
#pragma once

#include <cstdint>

#include "caulk/caulk.h"

namespace caulk::python {

// In each, `get(name)` gives an integer. `get_or(name, value)` gives an optional attribute of that value's
// type.

template <class Get, class GetOr>
caulk_rnn_desc rnn_desc(const Get& get, const GetOr& get_or, std::int64_t members) {
  const auto code = [&](const char* name) { return static_cast<std::int32_t>(get(name)); };
  return {.cell = code("cell"),
          .dtype = code("dtype"),
          .mode = code("mode"),
          .direction = get("bidirectional") != 0 ? CAULK_RNN_BIDIRECTIONAL : CAULK_RNN_FORWARD,
          .input_size = get("input_size"),
          .hidden_size = get("hidden_size"),
          .projection_size = get("projection_size"),
          .layers = get("layers"),
          .max_steps = get("max_steps"),
          .max_batch = get("max_batch"),
          .bias = get("bias") != 0 ? CAULK_RNN_WITH_BIAS : CAULK_RNN_NO_BIAS,
          .state_dtype = code("state_dtype"),
          .math = get("allow_tf32") != 0 ? CAULK_MATH_ALLOW_TF32 : CAULK_MATH_STRICT,
          .max_scratch_bytes = get("max_scratch_bytes"),
          .members = static_cast<std::int32_t>(members),
          .recurrent_dropout = get_or("recurrent_dropout", 0.0),
          .cell_clip = get_or("cell_clip", 0.0),
          .norm_epsilon = get_or("norm_epsilon", 0.0),
          .norm = static_cast<caulk_rnn_norm>(get_or("norm", std::int64_t{0})),
          .cell_states = static_cast<std::int32_t>(get_or("cell_states", std::int64_t{0}))};
}

template <class Get>
caulk_gemm_desc gemm_desc(const Get& get) {
  const auto code = [&](const char* name) { return static_cast<std::int32_t>(get(name)); };
  return {.m = get("m"),
          .n = get("n"),
          .k = get("k"),
          .batch = get("batch"),
          .transpose_a = code("transpose_a"),
          .transpose_b = code("transpose_b"),
          .math = get("allow_tf32") != 0 ? CAULK_MATH_ALLOW_TF32 : CAULK_MATH_STRICT,
          .a = {get("a_pitch"), get("a_stride"), code("dtype")},
          .b = {get("b_pitch"), get("b_stride")},
          .c = {get("c_pitch"), get("c_stride")},
          .activation = code("activation"),
          .bias = get("bias") != 0 ? CAULK_GEMM_BIAS_PER_COLUMN : CAULK_GEMM_NO_BIAS,
          .bias_batch_stride = get("bias_stride"),
          .max_scratch_bytes = get("max_scratch_bytes")};
}

template <class Get>
caulk_cholesky_desc cholesky_desc(const Get& get) {
  return {.dtype = static_cast<caulk_dtype>(get("dtype")), .n = get("n"), .max_batch = get("max_batch")};
}

}  // namespace caulk::python
