// The CPU's sweeps. A block of rows goes through every step before the next block starts, so that its states
// stay in cache: in each step one product for the block, and then the cell row by row.
//
// On the CPU a gate row is slot after slot, each with its units side by side.
#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "math/cell_kind.hpp"
#include "ops/rnn/views.hpp"

#if defined(CAULK_CPU_RNN_SWEEPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_RNN_SWEEPS_INL
#undef CAULK_CPU_RNN_SWEEPS_INL
#else
#define CAULK_CPU_RNN_SWEEPS_INL
#endif

#include "cpu/gemm/panels-inl.hpp"
#include "cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

#include "math/cells.inc"

// What a sweep works with. Each of the Rows has `block_rows` of them.
template <class Real>
struct SweepMemory {
  rnn::CellShape shape;
  int64_t block_rows;
  Panels<Real> recurrent, projection;
  const Real* biases;
  Rows<Real> h, c;
  Rows<Real> slots;        // of the recurrent product alone
  Rows<Real> unprojected;  // the cell's h, or its gradient
  Rows<Real> projected;
};

template <class T, CellKind kKind>
class Sweeps {
  using Real = Wide<T>;
  using Math = VectorMath<Real>;
  using Cell = HWY_NAMESPACE::Cell<kKind, Math>;
  using Slots = typename Cell::Slots;
  static constexpr int kFirstRecurrent = first_recurrent_slot(kKind);

 public:
  explicit Sweeps(const SweepMemory<Real>& memory) : m_(memory), units_(memory.shape.padded_hidden) {}

  void run(const rnn::ForwardSweep& sweep, int64_t batch) const {
    for (int64_t first = 0; first < batch; first += m_.block_rows) {
      const int64_t rows = std::min(m_.block_rows, batch - first);
      for (int64_t i = 0; i < rows; ++i)
        load_states(sweep.from, first + i, i, sweep.time.is_cut(0, first + i));
      for (int64_t step = 0; step < sweep.time.steps; ++step) advance(sweep, step, first, rows);
      for (int64_t i = 0; i < rows; ++i) store_states(sweep.to, first + i, i);
    }
  }

  void run(const rnn::BackwardSweep& sweep, int64_t batch) const {
    if (sweep.is_first) std::fill_n(rnn::as<Real>(sweep.slot_sums), batch * Cell::kSlots * units_, 0);
    for (int64_t first = 0; first < batch; first += m_.block_rows) {
      const int64_t rows = std::min(m_.block_rows, batch - first);
      for (int64_t i = 0; i < rows; ++i) load_states(sweep.from, first + i, i, false);
      for (int64_t step = sweep.time.steps - 1; step >= 0; --step) retreat(sweep, step, first, rows);
      for (int64_t i = 0; i < rows; ++i) {
        if (sweep.time.is_cut(0, first + i)) clear_states(i);
        store_states(sweep.to, first + i, i);
      }
    }
  }

  // Turns a gate row of input products into activated slots, given the recurrent product in block row `i`.
  HWY_FLATTEN void activate_row(T* gate_row, int64_t i) const {
    for (int64_t unit = 0; unit < units_; unit += kLanes<Real>)
      store_slots(Cell::folded(activate(gate_row, i, unit)), gate_row + unit);
  }

 private:
  static PanelOrder order_at(int64_t step) {
    return step % 2 == 0 ? PanelOrder::kFromFirst : PanelOrder::kFromLast;
  }

  void advance(const rnn::ForwardSweep& sweep, int64_t step, int64_t first, int64_t rows) const {
    multiply(rows, m_.h.strided(), m_.recurrent, m_.slots, false, order_at(step));
    for (int64_t i = 0; i < rows; ++i) {
      std::byte* record = sweep.records ? sweep.records.at(step, first + i) : nullptr;
      if (sweep.time.is_active(step, first + i)) {
        advance_cells(rnn::as<T>(sweep.input.at(step, first + i)), record, i);
      } else {
        if (record != nullptr)
          std::fill_n(record, m_.shape.record_h_offset + m_.shape.padded_output * sizeof(T), std::byte{});
        std::fill_n(m_.unprojected[i], units_, 0);
      }
    }
    if (m_.shape.projected) multiply(rows, m_.unprojected.strided(), m_.projection, m_.projected, false);
    for (int64_t i = 0; i < rows; ++i) {
      const Real* h = m_.shape.projected ? m_.projected[i] : m_.unprojected[i];
      const bool is_active = sweep.time.is_active(step, first + i);
      convert_row(is_active ? h : nullptr, m_.shape.output, rnn::as<T>(sweep.y.at(step, first + i)),
                  m_.shape.output);
      if (is_active) std::copy_n(h, m_.shape.output, m_.h[i]);
      if (sweep.time.is_cut(step + 1, first + i)) clear_states(i);
    }
  }

  HWY_FLATTEN void advance_cells(const T* input, std::byte* record, int64_t i) const {
    if (record != nullptr) {
      const int64_t width = m_.shape.padded_output;
      convert_row(m_.h[i], width, rnn::as<T>(record + m_.shape.record_h_offset), width);
      if (Cell::kHasC) std::copy_n(m_.c[i], units_, rnn::as<Real>(record + m_.shape.record_c_offset));
    }
    for (int64_t unit = 0; unit < units_; unit += kLanes<Real>) {
      const Slots slots = activate(input, i, unit);
      if (record != nullptr && m_.shape.records_slots)
        store_slots(Cell::folded(slots), rnn::as<T>(record) + unit);
      const auto next = Cell::advance(
          slots, {Cell::kReadsH ? load(m_.h[i] + unit) : Math::constant(0), load(m_.c[i] + unit)});
      store(next.c, m_.c[i] + unit);
      store(next.h, m_.unprojected[i] + unit);
    }
  }

  // Padding units get no input: its weights are zero, but 0 x infinity is not.
  HWY_INLINE Slots activate(const T* input, int64_t i, int64_t unit) const {
    const auto is_unit =
        hn::FirstN(Tag<Real>(), std::clamp<int64_t>(m_.shape.hidden - unit, 0, kLanes<Real>));
    Slots slots = load_slots(m_.biases + unit);
    for (int s = 0; s < gate_count(kKind); ++s) {
      slots.at[s] += hn::IfThenElseZero(is_unit, load(input + s * units_ + unit));
      slots.at[kFirstRecurrent + s] += hn::IfThenElseZero(is_unit, load(m_.slots[i] + s * units_ + unit));
    }
    return Cell::activate(slots);
  }

  // A padded step has no gradients, so the product leaves the carried one as it is.
  void retreat(const rnn::BackwardSweep& sweep, int64_t step, int64_t first, int64_t rows) const {
    const Rows<Real> dh = m_.shape.projected ? m_.projected : m_.unprojected;
    const int64_t width = m_.shape.padded_output;
    for (int64_t i = 0; i < rows; ++i) {
      if (sweep.time.is_cut(step + 1, first + i)) clear_states(i);
      const bool is_active = sweep.time.is_active(step, first + i);
      convert_row(is_active ? m_.h[i] : nullptr, m_.shape.output, dh[i], width);
      if (is_active && sweep.dy) add_row(rnn::as<T>(sweep.dy.at(step, first + i)), m_.shape.output, dh[i]);
      if (is_active) std::fill_n(m_.h[i], width, 0);
    }
    if (m_.shape.projected) multiply(rows, dh.strided(), m_.projection, m_.unprojected, false);
    for (int64_t i = 0; i < rows; ++i) {
      T* gate_row = rnn::as<T>(sweep.gradients.at(step, first + i));
      if (sweep.time.is_active(step, first + i)) {
        retreat_cells(sweep, step, first + i, i);
      } else {
        std::fill_n(gate_row, (Cell::kSlots + (m_.shape.projected ? 1 : 0)) * units_, T{});
        std::fill_n(m_.slots[i], m_.recurrent.k, 0);
      }
      if (m_.shape.projected) convert_row(dh[i], width, gate_row + (Cell::kSlots + 1) * units_, width);
    }
    multiply(rows, m_.slots.strided(), m_.recurrent, m_.h, true, order_at(step));
  }

  HWY_FLATTEN void retreat_cells(const rnn::BackwardSweep& sweep, int64_t step, int64_t row,
                                 int64_t i) const {
    const std::byte* record = sweep.records.at(step, row);
    const T* recorded_h = rnn::as<T>(record + m_.shape.record_h_offset);
    const Real* recorded_c = rnn::as<Real>(record + m_.shape.record_c_offset);
    T* gate_row = rnn::as<T>(sweep.gradients.at(step, row));
    Real* sums = rnn::as<Real>(sweep.slot_sums) + row * Cell::kSlots * units_;
    for (int64_t unit = 0; unit < units_; unit += kLanes<Real>) {
      const Slots slots = Cell::unfolded(load_slots(rnn::as<T>(sweep.slots.at(step, row)) + unit));
      const typename Cell::State previous{Cell::kReadsH ? load(recorded_h + unit) : Math::constant(0),
                                          Cell::kHasC ? load(recorded_c + unit) : Math::constant(0)};
      const auto result = Cell::retreat(Cell::slopes(slots, previous),
                                        {load(m_.unprojected[i] + unit), load(m_.c[i] + unit)});
      store(result.previous.c, m_.c[i] + unit);
      if (Cell::kReadsH) store(result.previous.h, m_.h[i] + unit);
      store_slots(result.slots, gate_row + unit);
      if (m_.shape.projected)
        store(Cell::advance(slots, previous).h, gate_row + Cell::kSlots * units_ + unit);
      for (int s = 0; s < Cell::kSlots; ++s) {
        store(load(sums + s * units_ + unit) + result.slots.at[s], sums + s * units_ + unit);
        if (s >= kFirstRecurrent)
          store(result.slots.at[s], m_.slots[i] + (s - kFirstRecurrent) * units_ + unit);
      }
    }
  }

  template <class Element>
  HWY_INLINE Slots load_slots(const Element* first) const {
    Slots slots;
    for (int s = 0; s < Cell::kSlots; ++s) slots.at[s] = load(first + s * units_);
    return slots;
  }

  HWY_INLINE void store_slots(const Slots& slots, T* first) const {
    for (int s = 0; s < Cell::kSlots; ++s) store(slots.at[s], first + s * units_);
  }

  void clear_states(int64_t i) const {
    std::fill_n(m_.h[i], m_.shape.padded_output, 0);
    std::fill_n(m_.c[i], units_, 0);
  }

  void load_states(const rnn::ConstStates& states, int64_t row, int64_t i, bool is_cut) const {
    clear_states(i);
    if (is_cut) return;
    load_state(states.h, row, m_.shape.output, m_.h[i]);
    load_state(states.c, row, m_.shape.hidden, m_.c[i]);
  }

  void store_states(const rnn::States& states, int64_t row, int64_t i) const {
    store_state(m_.h[i], states.h, row, m_.shape.output);
    store_state(m_.c[i], states.c, row, m_.shape.hidden);
  }

  static void load_state(rnn::BasicState<const std::byte> state, int64_t row, int64_t width, Real* to) {
    if (state.data == nullptr) return;
    if (state.is_wide) return convert_row(rnn::as<Real>(state.data) + row * width, width, to, width);
    convert_row(rnn::as<T>(state.data) + row * width, width, to, width);
  }

  static void store_state(const Real* from, rnn::BasicState<std::byte> state, int64_t row, int64_t width) {
    if (state.data == nullptr) return;
    if (state.is_wide) return convert_row(from, width, rnn::as<Real>(state.data) + row * width, width);
    convert_row(from, width, rnn::as<T>(state.data) + row * width, width);
  }

  const SweepMemory<Real> m_;
  const int64_t units_;
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
