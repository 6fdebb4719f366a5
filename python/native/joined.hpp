// What travels in one array with something else. Exported programs store the order of each operator's arrays.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "caulk/caulk.h"

namespace caulk::python {

inline std::int64_t bytes_of(caulk_dtype real) { return real == CAULK_F64 ? 8 : (real == CAULK_F32 ? 4 : 2); }

// Where a network gives c at every step, each row of y or dy goes on with that. Otherwise this gives none.
template <class Sequence>
Sequence cells_beside(const caulk_rnn_desc& desc, Sequence y) {
  if (desc.cell_states == 0 || y.data == nullptr) return {};
  using Byte = std::conditional_t<std::is_same_v<Sequence, caulk_sequence>, std::byte, const std::byte>;
  const std::int64_t directions = desc.direction == CAULK_RNN_BIDIRECTIONAL ? 2 : 1;
  const std::int64_t output = desc.projection_size != 0 ? desc.projection_size : desc.hidden_size;
  y.data = static_cast<Byte*>(y.data) + directions * output * bytes_of(desc.dtype);
  return y;
}

// Marks with one flag for each step of each row are resets. With one more axis, that has the mask, and then
// any resets. `flags` is its size, or 0 if there is no such axis.
template <class Args>
void set_marks(Args& args, caulk_const_sequence marks, std::int64_t flags, std::int64_t flag_stride) {
  (flags == 0 ? args.resets : args.mask) = marks;
  if (flags < 2 || marks.data == nullptr) return;
  args.resets = marks;
  args.resets.data = static_cast<const std::byte*>(marks.data) + flag_stride;
}

}  // namespace caulk::python
