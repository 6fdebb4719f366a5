// What every kernel that multiplies by the recurrent weights itself is told of a layer's sweeps.
#pragma once

#include <cstddef>

#include "gpu/portable/rnn/gate_order.hpp"
#include "ops/rnn/views.hpp"

namespace caulk::gpu {

// Each array has an entry for each direction, or each layer of a wavefront. The grid's y axis takes those,
// and its z axis the members.
template <class Sweep>
struct LayerSweeps {
  Sweep sweeps[rnn::kMostSweeps];
  const std::byte* weights[rnn::kMostSweeps];  // The kernel's own image of the recurrent matrix.
  const std::byte* biases[rnn::kMostSweeps];   // Backward has them only in the lean mode.
  rnn::CellShape shape;
  int count;             // So many of the entries are in use.
  int batch;             // These are one member's rows.
  int64_t member_bytes;  // Each member's images lie this far past the last one's.
};

// For a kernel whose threads take rows of any member.
struct MemberBiases {
  const std::byte* first;
  int64_t member_bytes;
  uint32_t member_rows;

  [[nodiscard]] CAULK_INLINE const std::byte* of(int64_t row) const {
    return first + static_cast<uint32_t>(row) / member_rows * member_bytes;
  }
};

}  // namespace caulk::gpu
