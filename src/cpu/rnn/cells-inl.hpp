// The cells of one row: the only code that is compiled for each kind of cell.
//
// On the CPU a gate row is slot after slot, each with its units side by side. A vector holds units of one
// row, so the sweeps apply a step's Marks to whole rows, and only active steps come here.
#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cpu/tasks.hpp"
#include "math/cell_kind.hpp"
#include "ops/rnn/views.hpp"

#if defined(CAULK_CPU_RNN_CELLS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_RNN_CELLS_INL
#undef CAULK_CPU_RNN_CELLS_INL
#else
#define CAULK_CPU_RNN_CELLS_INL
#endif

#include "cpu/gemm/panels-inl.hpp"
#include "cpu/math-inl.hpp"
#include "cpu/rnn/two-step-product-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

#include "math/cells.inc"
#include "math/step.inc"

template <class T>
struct ForwardRow {
  const T* input;
  const Wide<T>* biases;
  const Wide<T>* h;
  Wide<T>* new_h;  // may be h
  Wide<T>* c;
  std::byte* record;                      // may be null; its h is left to the caller
  int64_t to_next_input, to_next_record;  // bytes, to those that are worth fetching meanwhile
};

template <class T>
struct BackwardRow {
  const std::byte* record;
  const T* slots;
  T* gradients;
  Wide<T>* slot_sums;
  Wide<T>* dh;  // becomes the previous step's, but for what comes through the recurrent product
  Wide<T>* dc;
  int64_t to_next_record;
};

// `gates` has a line for each gate of the recurrent product, which starts at the first of `units`: its sums,
// which `advance` may overwrite, or their gradients, which `retreat` leaves out if it is null.
template <class T>
struct RowCells {
  void (*advance)(const rnn::CellShape& shape, const ForwardRow<T>& row, Range units, Rows<Wide<T>> gates);
  // The same for kGroupUnits units, whose lines lie end to end.
  void (*advance_group)(const rnn::CellShape& shape, const ForwardRow<T>& row, int64_t first, Wide<T>* sums);
  void (*retreat)(const rnn::CellShape& shape, const BackwardRow<T>& row, Range units, Rows<Wide<T>> gates);
  // Turns a gate row of input products into slots as they are saved.
  void (*recompute)(const rnn::CellShape& shape, T* gate_row, const Wide<T>* biases, Rows<Wide<T>> gates);
};

// A function with a long loop copies its arguments, which tells the compiler that no store changes them.
template <class T, CellKind kKind>
class CellsOfKind {
  using Real = Wide<T>;
  using Equations = Step<kKind, VectorMath<Real>>;
  using Slots = typename Equations::Slots;
  using State = typename Equations::State;
  static constexpr int kSlots = Equations::kSlots;
  static constexpr int kGates = Equations::kGates;

 public:
  // An LSTM's two rounds of functions are too long a chain for the processor to overlap with the next, so
  // they are two loops.
  static HWY_FLATTEN void advance(const rnn::CellShape& given_shape, const ForwardRow<T>& given_row,
                                  Range units, Rows<Real> gates) {
    const rnn::CellShape shape = given_shape;
    const ForwardRow<T> row = given_row;
    gates.data -= units.first;
    if constexpr (Equations::kHasC) {
      for (int64_t unit = units.first; unit < units.end(); unit += kLanes<Real>)
        store_slots(activated(shape, row.input, row.biases, gates, unit), gates.data + unit, gates.pitch);
    }
    for (int64_t unit = units.first; unit < units.end(); unit += kLanes<Real>) {
      finish_step(shape, row, unit,
                  Equations::kHasC ? load_slots(gates.data + unit, gates.pitch)
                                   : activated(shape, row.input, row.biases, gates, unit));
    }
  }

  // The next product waits for this, so it has no loop to set up and keeps its slots in registers.
  static HWY_FLATTEN void advance_group(const rnn::CellShape& shape, const ForwardRow<T>& row, int64_t first,
                                        Real* sums) {
    for (int64_t i = 0; i < kGroupUnits; i += kLanes<Real>) {
      finish_step(shape, row, first + i,
                  activated(shape, row.input, row.biases, {sums - first, kGroupUnits}, first + i));
    }
  }

  static HWY_FLATTEN void retreat(const rnn::CellShape& given_shape, const BackwardRow<T>& given_row,
                                  Range units, Rows<Real> gates) {
    const rnn::CellShape shape = given_shape;
    const BackwardRow<T> row = given_row;
    const int64_t pitch = shape.padded_hidden;
    const T* recorded_h = shape.record.h<T>(row.record);
    const Real* recorded_c = shape.record.c<T>(row.record);
    for (int64_t unit = units.first; unit < units.end(); unit += kLanes<Real>) {
      fetch_part(row.record + row.to_next_record, unit);
      const Slots slots = Equations::decoded(load_slots(row.slots + unit, pitch));
      const State previous = load_state(recorded_h, recorded_c, unit);
      State gradient{load(row.dh + unit), load(row.dc + unit)};
      if (has_padding(shape, unit)) gradient.h = without_padding(gradient.h, shape, unit);
      const auto result = Equations::retreat(Equations::slopes(slots, previous, clip_of(shape)), gradient);
      store(result.previous.h, row.dh + unit);
      if (Equations::kHasC) store(result.previous.c, row.dc + unit);
      store_slots(result.slots, row.gradients + unit, pitch);
      if (Equations::kHasC && shape.projected)
        store(Equations::advance(slots, previous, clip_of(shape)).h, row.gradients + kSlots * pitch + unit);
      for (int s = 0; s < kSlots; ++s) {
        Real* sum = row.slot_sums + s * pitch + unit;
        store(load(sum) + result.slots.at[s], sum);
      }
      for (int g = 0; gates.data != nullptr && g < kGates; ++g)
        store(result.slots.at[Equations::kFirstRecurrentSlot + g], gates[g] + (unit - units.first));
    }
  }

  static HWY_FLATTEN void recompute(const rnn::CellShape& given_shape, T* gate_row, const Real* biases,
                                    Rows<Real> gates) {
    const rnn::CellShape shape = given_shape;
    for (int64_t unit = 0; unit < shape.padded_hidden; unit += kLanes<Real>) {
      store_slots(Equations::encoded(activated(shape, gate_row, biases, gates, unit)), gate_row + unit,
                  shape.padded_hidden);
    }
  }

 private:
  static HWY_INLINE Vector<Real> clip_of(const rnn::CellShape& shape) {
    return hn::Set(Tag<Real>(), shape.clip.as<Real>());
  }

  static CAULK_INLINE_ON_CPU void finish_step(const rnn::CellShape& shape, const ForwardRow<T>& row,
                                              int64_t unit, const Slots& slots) {
    const auto step = Equations::forward(slots, load_state(row.h, row.c, unit), kPlainStep, clip_of(shape));
    store(step.carried.h, row.new_h + unit);
    if (Equations::kHasC) store(step.carried.c, row.c + unit);
    for (int g = 0; g < kGates; ++g)
      prefetch(row.input + row.to_next_input / int64_t{sizeof(T)} + g * shape.padded_hidden + unit, 1);
    if (row.record == nullptr) return;
    fetch_part(row.record + row.to_next_record, unit);
    if (shape.record.has_slots())
      store_slots(Equations::encoded(slots), rnn::as<T>(row.record) + unit, shape.padded_hidden);
    if (Equations::kHasC) store(step.recorded.c, shape.record.c<T>(row.record) + unit);
  }

  // Over a row's units this covers a record.
  static HWY_INLINE void fetch_part(const std::byte* record, int64_t unit) {
    constexpr int64_t kBytesOfUnit = (kSlots + 1) * sizeof(T) + (Equations::kHasC ? sizeof(Real) : 0);
    prefetch(record + unit * kBytesOfUnit, kLanes<Real> * kBytesOfUnit);
  }

  static CAULK_INLINE_ON_CPU Slots activated(const rnn::CellShape& shape, const T* input, const Real* biases,
                                             Rows<Real> gates, int64_t unit) {
    const int64_t pitch = shape.padded_hidden;
    Slots slots = Equations::sum(load_slots(biases + unit, pitch), load_gates(input + unit, pitch),
                                 load_gates(gates.data + unit, gates.pitch));
    if (has_padding(shape, unit)) {
      for (Vector<Real>& slot : slots.at) slot = without_padding(slot, shape, unit);
    }
    return Equations::activate(slots);
  }

  // Padding units get nothing from a product: their weights are zero, but 0 x infinity is not.
  static HWY_INLINE bool has_padding(const rnn::CellShape& shape, int64_t unit) {
    return HWY_UNLIKELY(unit + kLanes<Real> > shape.hidden);
  }
  static HWY_INLINE Vector<Real> without_padding(Vector<Real> value, const rnn::CellShape& shape,
                                                 int64_t unit) {
    return hn::IfThenElseZero(hn::FirstN(Tag<Real>(), std::max<int64_t>(shape.hidden - unit, 0)), value);
  }

  template <class Element>
  static CAULK_INLINE_ON_CPU Slots load_slots(const Element* first, int64_t pitch) {
    Slots slots;
    for (int s = 0; s < kSlots; ++s) slots.at[s] = load(first + s * pitch);
    return slots;
  }

  template <class Element>
  static CAULK_INLINE_ON_CPU typename Equations::Gates load_gates(const Element* first, int64_t pitch) {
    typename Equations::Gates gates;
    for (int g = 0; g < kGates; ++g) gates.at[g] = load(first + g * pitch);
    return gates;
  }

  template <class Element>
  static CAULK_INLINE_ON_CPU void store_slots(const Slots& slots, Element* first, int64_t pitch) {
    for (int s = 0; s < kSlots; ++s) store(slots.at[s], first + s * pitch);
  }

  // Only the states that the equations read.
  template <class Element>
  static CAULK_INLINE_ON_CPU State load_state(const Element* h, const Real* c, int64_t unit) {
    return {Equations::kReadsH ? load(h + unit) : hn::Zero(Tag<Real>()),
            Equations::kHasC ? load(c + unit) : hn::Zero(Tag<Real>())};
  }
};

template <class T>
RowCells<T> row_cells(CellKind kind) {
  return with_cell(kind, []<CellKind kKind>() -> RowCells<T> {
    using Cells = CellsOfKind<T, kKind>;
    return {Cells::advance, Cells::advance_group, Cells::retreat, Cells::recompute};
  });
}

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
