// The step on GPU scalars, and how kernels reach slots, states and records.
#pragma once

#include <type_traits>

#include "gpu/portable/elementwise.cuh"
#include "gpu/portable/exact_math.cuh"
#include "gpu/portable/rnn/gate_order.hpp"
#include "gpu/portable/rnn/layer_sweeps.hpp"
#include "gpu/vendor/intrinsics.cuh"
#include "math/cell_kind.hpp"
#include "ops/rnn/views.hpp"

namespace caulk::gpu {

#include "math/cells.inc"
#include "math/step.inc"

template <class T>
using MathOf = std::conditional_t<std::is_same_v<T, double>, ExactMath<double>, BranchlessMath>;

template <class T, CellKind kKind>
using ExactStep = Step<kKind, MathOf<T>>;

// These three are for the block's own direction and member.
template <class Sweep>
CAULK_DEVICE const std::byte* own_weights(const LayerSweeps<Sweep>& p) {
  return p.weights[blockIdx.y] + blockIdx.z * p.member_bytes;
}
template <class Sweep>
CAULK_DEVICE const std::byte* own_biases(const LayerSweeps<Sweep>& p) {
  return p.biases[blockIdx.y] + blockIdx.z * p.member_bytes;
}
CAULK_DEVICE int row_in_batch(int member_row, int member_rows) {
  return static_cast<int>(blockIdx.z) * member_rows + member_row;
}

template <class T, int kSlots>
CAULK_DEVICE Pack<T, kSlots> fetch_slots(const std::byte* row, int64_t unit, GateLayout layout) {
  if (layout.order == GateOrder::kByUnit) return rnn::as<Pack<T, kSlots>>(row)[unit];
  Pack<T, kSlots> pack;
  CAULK_UNROLL
  for (int s = 0; s < kSlots; ++s) pack.at[s] = rnn::as<T>(row)[s * layout.padded_hidden + unit];
  return pack;
}

template <class Step, class T>
CAULK_DEVICE typename Step::Slots widen_slots(const Pack<T, Step::kSlots>& pack) {
  typename Step::Slots slots;
  CAULK_UNROLL
  for (int s = 0; s < Step::kSlots; ++s) slots.at[s] = widen(pack.at[s]);
  return slots;
}

// Takes the first entries, where the pack has more.
template <class Step, class T, int kCount>
CAULK_DEVICE typename Step::Gates widen_gates(const Pack<T, kCount>& pack) {
  typename Step::Gates gates;
  CAULK_UNROLL
  for (int gate = 0; gate < Step::kGates; ++gate) gates.at[gate] = widen(pack.at[gate]);
  return gates;
}

template <class T, class Step>
CAULK_DEVICE typename Step::Slots load_slots(const std::byte* row, int64_t unit,
                                             GateLayout layout = {GateOrder::kByUnit}) {
  return widen_slots<Step>(fetch_slots<T, Step::kSlots>(row, unit, layout));
}

template <class T, class Step>
CAULK_DEVICE Pack<T, Step::kSlots> narrow_slots(const typename Step::Slots& slots) {
  Pack<T, Step::kSlots> pack;
  CAULK_UNROLL
  for (int s = 0; s < Step::kSlots; ++s) pack.at[s] = narrow<T>(slots.at[s]);
  return pack;
}

template <class T, class Step>
CAULK_DEVICE void store_slots(const typename Step::Slots& slots, std::byte* row, int64_t unit,
                              GateLayout layout = {GateOrder::kByUnit}) {
  const auto pack = narrow_slots<T, Step>(slots);
  if (layout.order == GateOrder::kByUnit) {
    rnn::as<Pack<T, Step::kSlots>>(row)[unit] = pack;
    return;
  }
  CAULK_UNROLL
  for (int s = 0; s < Step::kSlots; ++s) rnn::as<T>(row)[s * layout.padded_hidden + unit] = pack.at[s];
}

// Under a projection a record has room for only some of this h, and the projected one replaces it.
template <class T, class Step>
CAULK_DEVICE void store_record(const typename Step::Slots& active, typename Step::State found,
                               const rnn::CellShape& shape, std::byte* record, int unit) {
  const rnn::RecordLayout& layout = shape.record;
  if (layout.has_slots()) store_slots<T, Step>(Step::encoded(active), record, unit);
  if (Step::kHasC) layout.c<T>(record)[unit] = found.c;
  if (unit < shape.padded_output) layout.h<T>(record)[unit] = narrow<T>(found.h);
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

// For a network without a projection.
template <class T, class State>
CAULK_DEVICE State load_states(const rnn::ConstStates& states, int64_t row, int64_t hidden, int64_t unit) {
  return {load_state<T>(states.h, row, hidden, unit), load_state<T>(states.c, row, hidden, unit)};
}

template <class T, class State>
CAULK_DEVICE void store_states(State state, const rnn::States& states, int64_t row, int64_t hidden,
                               int64_t unit) {
  store_state<T>(state.h, states.h, row, hidden, unit);
  store_state<T>(state.c, states.c, row, hidden, unit);
}

// `index` counts units from the first row's first.
template <class Step>
CAULK_DEVICE void add_slot_sums(typename Step::Slots sums, const rnn::BackwardSweep& sweep, int64_t index) {
  if (!sweep.is_first) {
    const auto earlier = load_slots<typename Step::Value, Step>(sweep.slot_sums, index);
    CAULK_UNROLL
    for (int s = 0; s < Step::kSlots; ++s) sums.at[s] += earlier.at[s];
  }
  store_slots<typename Step::Value, Step>(sums, sweep.slot_sums, index);
}

}  // namespace caulk::gpu
