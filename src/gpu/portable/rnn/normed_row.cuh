// All of a layer-normalised LSTM's step for one row, apart from the recurrent product. `Row` says how threads
// share its units, as in math/norm.inc.
//
// The states and all that lies between the sums stay in scratch, where a thread reads only what it wrote.
#pragma once

#include "gpu/portable/rnn/cell.cuh"
#include "gpu/portable/rnn/step_kernels.hpp"

namespace caulk::gpu {

#include "math/norm.inc"

// What every kind of `Row` has on a GPU.
template <class T>
struct UnitAccess {
  using Real = Wide<T>;
  int hidden, padded_hidden;

  template <class Element>
  [[nodiscard]] CAULK_DEVICE Real load(const Element* array, int64_t unit) const {
    return unit < hidden ? widen(array[unit]) : 0;
  }
  template <class Element>
  static CAULK_DEVICE void store(Real value, Element* array, int64_t unit) {
    array[unit] = narrow<Element>(value);
  }
  [[nodiscard]] CAULK_DEVICE Real real(Real value, int64_t unit) const { return unit < hidden ? value : 0; }

  static CAULK_DEVICE Real load_one(const Real* from) { return *from; }
  static CAULK_DEVICE bool is_zero(Real value) { return value == 0; }
};

template <class Real>
struct BiasesByUnit {
  const Real* by_unit;

  CAULK_DEVICE Real operator()(int gate, int64_t unit) const { return by_unit[4 * unit + gate]; }
};

// It takes the recurrent product from `p.product`, and leaves the next one's terms in `p.operand`.
template <class T, class Row>
CAULK_DEVICE void advance_normed(const Row& units, const ForwardStep& p, int64_t step, int64_t row,
                                 Marks marks) {
  using Real = Wide<T>;
  const rnn::ForwardSweep& sweep = p.sweep;
  Real* const h = rnn::as<Real>(p.h.at(row));
  Real* const c = rnn::as<Real>(p.c.at(row));
  std::byte* const record = sweep.records ? sweep.records.at(step, row) : nullptr;
  if (record != nullptr)
    units.for_each(
        [&](int unit) { units.store(marks.is_active ? h[unit] : 0, p.shape.record.h<T>(record), unit); });
  if (marks.is_active) {
    NormedStep<T, MathOf<T>, Row>(units, p.shape, sweep.norms)
        .forward(rnn::as<T>(sweep.input.at(step, row)), rnn::as<Real>(p.product.at(row)),
                 BiasesByUnit<Real>{rnn::as<Real>(p.biases.first)}, h, c, record);
  }
  units.for_each([&](int unit) {
    if (unit >= p.shape.hidden) return;
    const Real new_h = h[unit];
    units.store(marks.is_active ? new_h : 0, rnn::as<T>(sweep.y.at(step, row)), unit);
    if (sweep.cells) units.store(marks.is_active ? c[unit] : 0, rnn::as<T>(sweep.cells.at(step, row)), unit);
    if (marks.is_cleared) h[unit] = c[unit] = 0;
    units.store(marks.is_cleared ? 0 : new_h * sweep.kept.factor<Real>(row, unit),
                rnn::as<T>(p.operand.at(row)), unit);
  });
}

// It leaves the terms of the recurrent product in `p.product`.
template <class T, class Row>
CAULK_DEVICE void retreat_normed(const Row& units, const BackwardStep& p, int64_t step, int64_t row,
                                 Marks marks) {
  using Real = Wide<T>;
  const rnn::BackwardSweep& sweep = p.sweep;
  Real* const dh = rnn::as<Real>(p.h.at(row));
  Real* const dc = rnn::as<Real>(p.c.at(row));
  units.for_each([&](int unit) {
    const auto of_output = [&](const rnn::ConstSequence& given) {
      return marks.is_active && given ? units.load(rnn::as<T>(given.at(step, row)), unit) : 0;
    };
    const Real through_dropout =
        sweep.kept ? rnn::as<Real>(p.dropped.at(row))[unit] * sweep.kept.factor<Real>(row, unit) : 0;
    const Real whole_dc = (marks.is_cleared ? 0 : dc[unit]) + of_output(sweep.dc);
    dh[unit] = (marks.is_cleared ? 0 : dh[unit] + through_dropout) + of_output(sweep.dy);
    dc[unit] = whole_dc;
  });
  const NormedStep<T, MathOf<T>, Row> equations(units, p.shape, sweep.norms);
  Real* const scratch = rnn::as<Real>(p.product.at(row));
  T* const gate_row = rnn::as<T>(sweep.gradients.at(step, row));
  if (!marks.is_active) return equations.clear(scratch, gate_row);
  const std::byte* const record = sweep.records.at(step, row);
  equations.activate_again(record, BiasesByUnit<Real>{rnn::as<Real>(p.biases.first)}, scratch);
  equations.backward(
      record, dh, dc, scratch, gate_row,
      rnn::as<Real>(sweep.slot_sums) + row * rnn::NormLayout::kSumRuns * p.shape.padded_hidden);
}

}  // namespace caulk::gpu
