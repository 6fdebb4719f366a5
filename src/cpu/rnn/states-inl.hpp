// What both kinds of sweep work with. The states that they carry are wide, padded, and in the task's scratch.
#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cpu/tasks.hpp"
#include "ops/rnn/views.hpp"

#if defined(CAULK_CPU_RNN_STATES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_RNN_STATES_INL
#undef CAULK_CPU_RNN_STATES_INL
#else
#define CAULK_CPU_RNN_STATES_INL
#endif

#include "cpu/gemm/panels-inl.hpp"
#include "cpu/rnn/cells-inl.hpp"
#include "cpu/rnn/norm-inl.hpp"
#include "cpu/rnn/weights-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

// `i` is a row of the block, and `row` one of the batch.
template <class T>
struct BlockStates {
  using Real = Wide<T>;

  rnn::CellShape shape;
  Rows<Real> h, c;

  HWY_NOINLINE void clear(int64_t i) const {
    std::fill_n(h[i], shape.padded_output, 0);
    std::fill_n(c[i], shape.padded_hidden, 0);
  }

  HWY_NOINLINE void read(const rnn::ConstStates& states, int64_t row, int64_t i) const {
    clear(i);
    read_one(states.h, row, shape.output, h[i]);
    read_one(states.c, row, shape.hidden, c[i]);
  }

  HWY_NOINLINE void write(int64_t i, const rnn::States& states, int64_t row) const {
    write_one(h[i], states.h, row, shape.output);
    write_one(c[i], states.c, row, shape.hidden);
  }

  HWY_INLINE void record_h(int64_t i, std::byte* record) const {
    if (record == nullptr) return;
    convert_row(h[i], shape.padded_output, shape.record.h<T>(record), shape.padded_output);
  }

  HWY_INLINE void give_c(const rnn::ForwardSweep& sweep, int64_t step, int64_t row, const Real* from) const {
    if (sweep.cells) convert_row(from, shape.hidden, rnn::as<T>(sweep.cells.at(step, row)), shape.hidden);
  }

  // All that a padded step writes, but for c.
  HWY_NOINLINE void skip_step(std::byte* record, T* y) const {
    if (record != nullptr) std::fill_n(record, shape.record.bytes(), std::byte{});
    std::fill_n(y, shape.output, T{});
  }

 private:
  static void read_one(rnn::BasicState<const std::byte> state, int64_t row, int64_t width, Real* to) {
    if (state.data == nullptr) return;
    if (state.is_wide) return convert_row(rnn::as<Real>(state.data) + row * width, width, to, width);
    convert_row(rnn::as<T>(state.data) + row * width, width, to, width);
  }

  static void write_one(const Real* from, rnn::BasicState<std::byte> state, int64_t row, int64_t width) {
    if (state.data == nullptr) return;
    if (state.is_wide) return convert_row(from, width, rnn::as<Real>(state.data) + row * width, width);
    convert_row(from, width, rnn::as<T>(state.data) + row * width, width);
  }
};

// What a sweep works with. Each of the Rows has one for each row of a block.
template <class T>
struct SweepMemory : BlockStates<T> {
  using Real = Wide<T>;

  RowCells<T> cells;
  int64_t slot_columns, sum_columns;
  int64_t gradient_columns;  // A padded step clears so many of its gate row.
  Panels<Real> recurrent, projection;
  const Real* biases;
  Rows<Real> slots;        // of the recurrent product alone
  Rows<Real> unprojected;  // the cell's h, or its gradient
  Rows<Real> projected;
  Rows<Real> factors;  // These are recurrent dropout's.
  Rows<Real> dropped;  // It is h times those, or the gradient of that.
  WeightMatrix<T> recurrent_matrix;
  const T* unpacked;  // the caller's recurrent matrix, where it stands in for the panels

  // slots = operand W'
  void apply_recurrent(int64_t rows, Rows<Real> operand, PanelOrder order) const {
    if (unpacked == nullptr) return multiply(rows, operand.as_const(), recurrent, slots, false, order);
    recurrent_matrix.apply_unpacked(unpacked, rows, operand.as_const(), slots, {0, recurrent.n});
  }

  HWY_NOINLINE void find_factors(const rnn::KeptUnits& kept, Range rows) const {
    for (int64_t i = 0; kept && i < rows.count; ++i) {
      for (int64_t unit = 0; unit < this->shape.padded_output; ++unit)
        factors[i][unit] = kept.factor<Real>(rows.first + i, unit);
    }
  }

  // Each takes some units of a row.
  HWY_INLINE void drop(int64_t i, Range units, const Real* from, Real* to) const {
    for (int64_t u = units.first; u < units.end(); u += kLanes<Real>)
      store(load(from + u) * load(factors[i] + u), to + u);
  }
  HWY_INLINE void add_dropped(int64_t i, Range units, const Real* from, Real* to) const {
    for (int64_t u = units.first; u < units.end(); u += kLanes<Real>)
      store(hn::MulAdd(load(from + u), load(factors[i] + u), load(to + u)), to + u);
  }

  [[nodiscard]] Real* slot_sums(const rnn::BackwardSweep& sweep, int64_t row) const {
    return rnn::as<Real>(sweep.slot_sums) + row * sum_columns;
  }

  void start_slot_sums(const rnn::BackwardSweep& sweep, Range rows) const {
    if (sweep.is_first) std::fill_n(slot_sums(sweep, rows.first), rows.count * sum_columns, 0);
  }

  HWY_INLINE void add_output_gradients(const rnn::BackwardSweep& sweep, int64_t step, int64_t row,
                                       int64_t i) const {
    if (sweep.dc) add_row(rnn::as<T>(sweep.dc.at(step, row)), this->shape.hidden, this->c[i]);
    if (!sweep.dy) return;
    prefetch(rnn::as<T>(sweep.dy.at(step - 1, row)), this->shape.output);
    add_row(rnn::as<T>(sweep.dy.at(step, row)), this->shape.output, this->h[i]);
  }

  [[nodiscard]] BackwardRow<T> backward_row(const rnn::BackwardSweep& sweep, int64_t step, int64_t row,
                                            Real* dh, Real* dc, int64_t to_next_record) const {
    return {sweep.records.at(step, row),
            rnn::as<T>(sweep.slots.at(step, row)),
            rnn::as<T>(sweep.gradients.at(step, row)),
            slot_sums(sweep, row),
            dh,
            dc,
            to_next_record};
  }
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
