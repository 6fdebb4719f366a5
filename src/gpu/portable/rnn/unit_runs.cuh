// For kernels in which a thread takes a *run* of neighbouring units of one row, in a network of T.
#pragma once

#include "gpu/portable/elementwise.cuh"
#include "gpu/portable/rnn/cell.cuh"

namespace caulk::gpu {

template <class T, int kRunUnits = units_in_a_run(sizeof(T))>
struct Runs {
  static constexpr int kUnits = kRunUnits;

  template <class Value>
  using Of = Pack<Value, kUnits>;

  // Calls `body(row, first unit)`.
  template <class Body>
  static CAULK_DEVICE void for_each(int64_t rows, int padded_units, Body body) {
    for_each_element(rows, padded_units / kUnits, [&](int64_t row, int64_t run) { body(row, run * kUnits); });
  }

  // In one of our own padded rows.
  template <class Value, class Byte>
  static CAULK_DEVICE auto& at(Byte* row, int64_t first) {
    return *rnn::as<Of<Value>>(row + first * sizeof(Value));
  }

  template <class Value>
  static CAULK_DEVICE Of<Value>& from(Value* first) {
    return *reinterpret_cast<Of<Value>*>(first);
  }
  template <class Value>
  static CAULK_DEVICE const Of<Value>& from(const Value* first) {
    return *reinterpret_cast<const Of<Value>*>(first);
  }

  template <class Value, int kSlots>
  static CAULK_DEVICE Of<Pack<Value, kSlots>> fetch_slots(const std::byte* row, int64_t first,
                                                          GateLayout layout) {
    if (layout.order == GateOrder::kByUnit) return at<Pack<Value, kSlots>>(row, first);
    Of<Pack<Value, kSlots>> units;
    CAULK_UNROLL
    for (int s = 0; s < kSlots; ++s) {
      const Of<Value> slot = at<Value>(row, s * layout.padded_hidden + first);
      CAULK_UNROLL
      for (int u = 0; u < kUnits; ++u) units.at[u].at[s] = slot.at[u];
    }
    return units;
  }

  template <int kSlots>
  static CAULK_DEVICE void store_slots(const Of<Pack<T, kSlots>>& units, std::byte* row, int64_t first,
                                       GateLayout layout) {
    if (layout.order == GateOrder::kByUnit) {
      at<Pack<T, kSlots>>(row, first) = units;
      return;
    }
    CAULK_UNROLL
    for (int s = 0; s < kSlots; ++s) {
      Of<T> slot;
      CAULK_UNROLL
      for (int u = 0; u < kUnits; ++u) slot.at[u] = units.at[u].at[s];
      at<T>(row, s * layout.padded_hidden + first) = slot;
    }
  }
};

template <class T>
using WideRun = typename Runs<T>::template Of<Wide<T>>;
template <class T>
using NarrowRun = typename Runs<T>::template Of<T>;

template <class T>
CAULK_DEVICE NarrowRun<T> narrow_run(const WideRun<T>& values) {
  NarrowRun<T> narrowed;
  CAULK_UNROLL
  for (int u = 0; u < Runs<T>::kUnits; ++u) narrowed.at[u] = narrow<T>(values.at[u]);
  return narrowed;
}

}  // namespace caulk::gpu
