// The cell equations on GPU scalars, and how kernels reach slots and states.
//
// On the GPU a gate row is unit after unit, each with its slots side by side, so that a thread moves all of a
// unit's slots in one access.
#pragma once

#include "gpu/portable/elementwise.cuh"
#include "gpu/portable/exact_math.cuh"
#include "gpu/vendor/intrinsics.cuh"
#include "math/cell_kind.hpp"
#include "ops/rnn/views.hpp"

namespace caulk::gpu {

#include "math/cells.inc"

template <class T, CellKind kKind>
using ExactCell = Cell<kKind, ExactMath<Wide<T>>>;

template <class T, class Cell>
CAULK_DEVICE typename Cell::Slots load_slots(const std::byte* gate_row, int64_t unit) {
  const auto pack = rnn::as<Pack<T, Cell::kSlots>>(gate_row)[unit];
  typename Cell::Slots slots;
  CAULK_UNROLL
  for (int s = 0; s < Cell::kSlots; ++s) slots.at[s] = widen(pack.at[s]);
  return slots;
}

template <class T, class Cell>
CAULK_DEVICE void store_slots(const typename Cell::Slots& slots, std::byte* gate_row, int64_t unit) {
  Pack<T, Cell::kSlots> pack;
  CAULK_UNROLL
  for (int s = 0; s < Cell::kSlots; ++s) pack.at[s] = narrow<T>(slots.at[s]);
  rnn::as<Pack<T, Cell::kSlots>>(gate_row)[unit] = pack;
}

template <class T>
CAULK_DEVICE Wide<T> load_state(rnn::BasicState<const std::byte> state, int64_t row, int64_t width,
                                int64_t column) {
  if (state.data == nullptr || column >= width) return 0;
  const int64_t index = row * width + column;
  return state.is_wide ? rnn::as<Wide<T>>(state.data)[index] : widen(rnn::as<T>(state.data)[index]);
}

template <class T>
CAULK_DEVICE void store_state(Wide<T> value, rnn::BasicState<std::byte> state, int64_t row, int64_t width,
                              int64_t column) {
  if (state.data == nullptr || column >= width) return;
  const int64_t index = row * width + column;
  if (state.is_wide) {
    rnn::as<Wide<T>>(state.data)[index] = value;
  } else {
    rnn::as<T>(state.data)[index] = narrow<T>(value);
  }
}

}  // namespace caulk::gpu
