// The sweeps of a block of rows. It goes through every step before the next block starts, so that its states
// stay in cache: in each step one product for the block, and then the cells row by row.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "cpu/tasks.hpp"
#include "ops/rnn/views.hpp"

#if defined(CAULK_CPU_RNN_SWEEPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_RNN_SWEEPS_INL
#undef CAULK_CPU_RNN_SWEEPS_INL
#else
#define CAULK_CPU_RNN_SWEEPS_INL
#endif

#include "cpu/rnn/states-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

template <class T>
class BlockSweeps {
  using Real = Wide<T>;

 public:
  BlockSweeps(const SweepMemory<T>& memory, Range rows)
      : m_(memory), rows_(rows), units_(memory.shape.padded_hidden) {}

  HWY_NOINLINE void run(const rnn::ForwardSweep& sweep) const {
    for (int64_t i = 0; i < rows_.count; ++i)
      m_.read(sweep.time.is_cut(0, rows_.first + i) ? rnn::ConstStates{} : sweep.from, rows_.first + i, i);
    m_.find_factors(sweep.kept, rows_);
    for (int64_t step = 0; step < sweep.time.steps; ++step) {
      if (step > 0 || sweep.from.h.data != nullptr) {
        for (int64_t i = 0; sweep.kept && i < rows_.count; ++i)
          m_.drop(i, all_of_h(), m_.h[i], m_.dropped[i]);
        m_.apply_recurrent(rows_.count, sweep.kept ? m_.dropped : m_.h, order_at(step));
      } else {
        std::fill_n(m_.slots.data, rows_.count * m_.slots.pitch, 0);
      }
      advance(sweep, step);
    }
    for (int64_t i = 0; i < rows_.count; ++i) m_.write(i, sweep.to, rows_.first + i);
  }

  HWY_NOINLINE void run(const rnn::BackwardSweep& sweep) const {
    m_.start_slot_sums(sweep, rows_);
    m_.find_factors(sweep.kept, rows_);
    for (int64_t i = 0; i < rows_.count; ++i) m_.read(sweep.from, rows_.first + i, i);
    for (int64_t step = sweep.time.steps - 1; step >= 0; --step) {
      retreat(sweep, step);
      // A padded step has no gradients, so this leaves the carried one as it is.
      if (step == 0 && sweep.to.h.data == nullptr) break;
      multiply(rows_.count, recurrent_gradients(sweep, step), m_.recurrent, sweep.kept ? m_.dropped : m_.h,
               !sweep.kept, order_at(step));
      for (int64_t i = 0; sweep.kept && i < rows_.count; ++i)
        m_.add_dropped(i, all_of_h(), m_.dropped[i], m_.h[i]);
    }
    for (int64_t i = 0; i < rows_.count; ++i) {
      if (sweep.time.is_cut(0, rows_.first + i)) m_.clear(i);
      m_.write(i, sweep.to, rows_.first + i);
    }
  }

 private:
  static PanelOrder order_at(int64_t step) {
    return step % 2 == 0 ? PanelOrder::kFromFirst : PanelOrder::kFromLast;
  }

  [[nodiscard]] Range all_of_h() const { return {0, m_.shape.padded_output}; }
  [[nodiscard]] bool is_normed() const { return m_.shape.norm != rnn::Norm::kNone; }
  // Gate rows of a 16-bit type are rounded, so the backward product needs a wide copy. A normalised step
  // leaves one.
  [[nodiscard]] bool copies_gradients() const { return !std::is_same_v<T, Real> || is_normed(); }

  // From a row's entry to the next row's, or to the first row's in the step that comes next.
  template <class Sequence>
  [[nodiscard]] int64_t to_next(const Sequence& sequence, int64_t i, int64_t way) const {
    return i + 1 < rows_.count ? sequence.batch_stride
                               : way * sequence.step_stride - i * sequence.batch_stride;
  }

  // Those of the recurrent product are a gate row's last slots.
  [[nodiscard]] Rows<const Real> recurrent_gradients(const rnn::BackwardSweep& sweep, int64_t step) const {
    if (copies_gradients()) return m_.slots.as_const();
    return {rnn::as<Real>(sweep.gradients.at(step, rows_.first)) + m_.slot_columns - m_.recurrent.k,
            sweep.gradients.batch_stride / int64_t{sizeof(Real)}};
  }

  // Where the cells keep h, or its gradient.
  [[nodiscard]] Rows<Real> cells_h() const { return m_.shape.projected ? m_.unprojected : m_.h; }

  void advance(const rnn::ForwardSweep& sweep, int64_t step) const {
    const auto y = [&](int64_t i) { return rnn::as<T>(sweep.y.at(step, rows_.first + i)); };
    for (int64_t i = 0; i < rows_.count; ++i) {
      const int64_t row = rows_.first + i;
      std::byte* record = sweep.records ? sweep.records.at(step, row) : nullptr;
      if (sweep.time.is_active(step, row)) {
        m_.record_h(i, record);
        const ForwardRow<T> own{rnn::as<T>(sweep.input.at(step, row)),
                                m_.biases,
                                m_.h[i],
                                cells_h()[i],
                                m_.c[i],
                                record,
                                to_next(sweep.input, i, 1),
                                to_next(sweep.records, i, 1)};
        if (is_normed()) {
          NormedCells<T>(m_.shape, sweep.norms, m_.biases).advance(own, m_.slots[i]);
        } else {
          m_.cells.advance(m_.shape, own, {0, units_}, {m_.slots[i], units_});
        }
        m_.give_c(sweep, step, row, m_.c[i]);
        if (!m_.shape.projected) convert_row(m_.h[i], m_.shape.output, y(i), m_.shape.output);
      } else {
        m_.skip_step(record, y(i));
        m_.give_c(sweep, step, row, nullptr);
        std::fill_n(m_.unprojected[i], units_, 0);
      }
    }
    if (m_.shape.projected)
      multiply(rows_.count, m_.unprojected.as_const(), m_.projection, m_.projected, false);
    for (int64_t i = 0; i < rows_.count; ++i) {
      if (m_.shape.projected && sweep.time.is_active(step, rows_.first + i)) {
        std::copy_n(m_.projected[i], m_.shape.output, m_.h[i]);
        convert_row(m_.h[i], m_.shape.output, y(i), m_.shape.output);
      }
      if (sweep.time.is_cut(step + 1, rows_.first + i)) m_.clear(i);
    }
  }

  void retreat(const rnn::BackwardSweep& sweep, int64_t step) const {
    for (int64_t i = 0; i < rows_.count; ++i) {
      const int64_t row = rows_.first + i;
      if (sweep.time.is_cut(step + 1, row)) m_.clear(i);
      if (sweep.time.is_active(step, row)) m_.add_output_gradients(sweep, step, row, i);
    }
    if (m_.shape.projected) retreat_through_projection(sweep, step);
    for (int64_t i = 0; i < rows_.count; ++i) {
      const BackwardRow<T> row =
          m_.backward_row(sweep, step, rows_.first + i, cells_h()[i], m_.c[i], to_next(sweep.records, i, -1));
      if (!sweep.time.is_active(step, rows_.first + i)) {
        std::fill_n(row.gradients, m_.gradient_columns, T{});
        if (copies_gradients()) std::fill_n(m_.slots[i], m_.recurrent.k, 0);
      } else if (is_normed()) {
        NormedCells<T>(m_.shape, sweep.norms, m_.biases).retreat(row, m_.slots[i]);
      } else {
        m_.cells.retreat(m_.shape, row, {0, units_}, {copies_gradients() ? m_.slots[i] : nullptr, units_});
      }
    }
  }

  // Moves the gradient of each active row's h to the end of its gate row, and through the matrix.
  void retreat_through_projection(const rnn::BackwardSweep& sweep, int64_t step) const {
    const int64_t width = m_.shape.padded_output;
    for (int64_t i = 0; i < rows_.count; ++i) {
      const bool is_active = sweep.time.is_active(step, rows_.first + i);
      convert_row(is_active ? m_.h[i] : nullptr, m_.shape.output, m_.projected[i], width);
      if (is_active) std::fill_n(m_.h[i], width, 0);
      T* gate_row = rnn::as<T>(sweep.gradients.at(step, rows_.first + i));
      convert_row(m_.projected[i], width, gate_row + m_.slot_columns + units_, width);
    }
    multiply(rows_.count, m_.projected.as_const(), m_.projection, m_.unprojected, false);
  }

  const SweepMemory<T> m_;
  const Range rows_;
  const int64_t units_;
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
