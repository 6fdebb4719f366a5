// The two orders of a gate row's columns on the GPU. Records, merged biases and slot sums are always by unit,
// so that any variant can read what another saved.
#pragma once

#include <cstdint>

#include "ops/rnn/views.hpp"

namespace caulk::gpu {

enum class GateOrder : std::uint8_t {
  kByUnit,  // a thread moves all of a unit's slots in one access, but the weights' rows must be reordered
  kBySlot,  // as the caller's weights are, so that large ones need no copy
};

struct GateLayout {
  GateOrder order;
  int32_t padded_hidden;
};

// How many neighbouring units a thread takes where it can, to share the cost of finding them.
CAULK_INLINE constexpr int units_in_a_run(int64_t element_bytes) {
  return static_cast<int>(8 / element_bytes);
}

// Of ForwardSweep::input, in a variant whose gates are by slot.
CAULK_INLINE GateLayout input_layout(const rnn::CellShape& shape, const rnn::ForwardSweep& sweep) {
  return {GateOrder::kBySlot, sweep.takes_x ? 0 : shape.padded_hidden};
}

// Of BackwardSweep::slots, which are a record's or else were recomputed in the gate rows.
CAULK_INLINE GateLayout saved_slots_layout(const rnn::CellShape& shape, GateOrder gates) {
  return {shape.record.has_slots() ? GateOrder::kByUnit : gates, shape.padded_hidden};
}

}  // namespace caulk::gpu
