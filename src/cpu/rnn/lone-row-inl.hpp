// The sweeps of a batch of one, with no projection, over a TwoStepProduct.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "ops/rnn/views.hpp"

#if defined(CAULK_CPU_RNN_LONE_ROW_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_RNN_LONE_ROW_INL
#undef CAULK_CPU_RNN_LONE_ROW_INL
#else
#define CAULK_CPU_RNN_LONE_ROW_INL
#endif

#include "cpu/rnn/states-inl.hpp"
#include "cpu/rnn/two-step-product-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

template <class T>
class LoneRowSweeps {
  using Real = Wide<T>;

 public:
  // `line` has room for a gate row.
  LoneRowSweeps(const SweepMemory<T>& memory, const Triangles<Real>& recurrent, Real* line)
      : m_(memory), recurrent_(recurrent), line_(line) {}

  HWY_NOINLINE void run(const rnn::ForwardSweep& sweep) {
    TwoStepProduct<Real> product(recurrent_, line_);
    m_.read(sweep.time.is_cut(0, 0) ? rnn::ConstStates{} : sweep.from, 0, 0);
    product.clear();
    // Under dropout the product has operands of its own, where otherwise it takes the old h and the new.
    m_.find_factors(sweep.kept, {0, 1});
    Real* dropped = m_.dropped.data;
    Real* new_dropped = m_.projected.data;
    const auto drop_h = [&] {
      if (sweep.kept) m_.drop(0, {0, m_.shape.padded_output}, m_.h.data, dropped);
    };
    drop_h();
    if (const Real* h = sweep.kept ? dropped : m_.h.data; sweep.from.h.data != nullptr)
      product.step(h, h, [](int64_t /*group*/, Real* /*sums*/) {});
    for (int64_t step = 0; step < sweep.time.steps; ++step) {
      std::byte* record = sweep.records ? sweep.records.at(step, 0) : nullptr;
      T* y = rnn::as<T>(sweep.y.at(step, 0));
      if (sweep.time.is_active(step, 0)) {
        const ForwardRow<T> row{rnn::as<T>(sweep.input.at(step, 0)),
                                m_.biases,
                                m_.h.data,
                                m_.unprojected.data,
                                m_.c.data,
                                record,
                                sweep.input.step_stride,
                                sweep.records.step_stride};
        m_.record_h(0, record);
        product.step(sweep.kept ? dropped : row.h, sweep.kept ? new_dropped : row.new_h,
                     [&](int64_t group, Real* sums) {
                       m_.cells.advance_group(m_.shape, row, group * kGroupUnits, sums);
                       if (sweep.kept) m_.drop(0, units_of(group), row.new_h, new_dropped);
                     });
        std::swap(m_.h, m_.unprojected);
        std::swap(dropped, new_dropped);
        m_.give_c(sweep, step, 0, m_.c.data);
        convert_row(m_.h.data, m_.shape.output, y, m_.shape.output);
      } else {
        m_.skip_step(record, y);
        m_.give_c(sweep, step, 0, nullptr);
      }
      if (sweep.time.is_cut(step + 1, 0)) {
        m_.clear(0);
        drop_h();
        product.clear();
      }
    }
    m_.write(0, sweep.to, 0);
  }

  // A step's product is finished by the step that needs it.
  HWY_NOINLINE void run(const rnn::BackwardSweep& sweep) {
    TwoStepProduct<Real> product(recurrent_, m_.unprojected.data);
    Real* gradients = line_;
    Real* new_gradients = m_.slots.data;
    const auto drop_product = [&] {
      std::fill_n(gradients, recurrent_.groups * recurrent_.depth, 0);
      product.clear();
    };
    m_.start_slot_sums(sweep, {0, 1});
    m_.find_factors(sweep.kept, {0, 1});
    m_.read(sweep.from, 0, 0);
    drop_product();
    for (int64_t step = sweep.time.steps - 1; step >= 0; --step) {
      if (sweep.time.is_cut(step + 1, 0)) {
        m_.clear(0);
        drop_product();
      }
      const BackwardRow<T> row =
          m_.backward_row(sweep, step, 0, m_.h.data, m_.c.data, -sweep.records.step_stride);
      if (!sweep.time.is_active(step, 0)) {
        std::fill_n(row.gradients, m_.slot_columns, T{});
        continue;
      }
      m_.add_output_gradients(sweep, step, 0, 0);
      product.step(gradients, new_gradients, [&](int64_t group, Real* sums) {
        add_to_dh(sweep, group, sums);
        m_.cells.retreat(m_.shape, row, units_of(group),
                         {new_gradients + group * recurrent_.depth, kGroupUnits});
      });
      std::swap(gradients, new_gradients);
    }
    product.step(gradients, gradients, [&](int64_t group, Real* sums) { add_to_dh(sweep, group, sums); });
    if (sweep.time.is_cut(0, 0)) m_.clear(0);
    m_.write(0, sweep.to, 0);
  }

 private:
  static Range units_of(int64_t group) { return {group * kGroupUnits, kGroupUnits}; }

  HWY_INLINE void add_to_dh(const rnn::BackwardSweep& sweep, int64_t group, const Real* sums) const {
    if (sweep.kept) return m_.add_dropped(0, units_of(group), sums - group * kGroupUnits, m_.h.data);
    Real* dh = m_.h.data + group * kGroupUnits;
    for (int64_t i = 0; i < kGroupUnits; i += kLanes<Real>) store(load(dh + i) + load(sums + i), dh + i);
  }

  SweepMemory<T> m_;
  const Triangles<Real> recurrent_;
  Real* const line_;
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
