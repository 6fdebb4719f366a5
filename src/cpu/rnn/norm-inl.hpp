// The layer-normalised LSTM's step, a vector of one row's units at a time.
#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "math/carry.hpp"
#include "ops/rnn/views.hpp"

#if defined(CAULK_CPU_RNN_NORM_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_RNN_NORM_INL
#undef CAULK_CPU_RNN_NORM_INL
#else
#define CAULK_CPU_RNN_NORM_INL
#endif

#include "cpu/rnn/cells-inl.hpp"
#include "cpu/rnn/weights-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

#include "math/norm.inc"

template <class Real>
struct VectorRow {
  int64_t hidden, padded_hidden;

  template <class Body>
  HWY_INLINE void for_each(Body body) const {
    for (int64_t unit = 0; unit < padded_hidden; unit += kLanes<Real>) body(unit);
  }

  template <class Element>
  [[nodiscard]] HWY_INLINE Vector<Real> load(const Element* array, int64_t unit) const {
    return is_whole(unit) ? HWY_NAMESPACE::load(array + unit) : load_last(array, unit);
  }
  template <class Element>
  static HWY_INLINE void store(Vector<Real> value, Element* array, int64_t unit) {
    HWY_NAMESPACE::store(value, array + unit);
  }
  [[nodiscard]] HWY_INLINE Vector<Real> real(Vector<Real> value, int64_t unit) const {
    return is_whole(unit)
               ? value
               : hn::IfThenElseZero(hn::FirstN(Tag<Real>(), std::max<int64_t>(hidden - unit, 0)), value);
  }

  template <int kCount>
  static HWY_INLINE void total(Vector<Real> (&values)[kCount]) {
    for (Vector<Real>& value : values) value = hn::SumOfLanes(Tag<Real>(), value);
  }
  static HWY_INLINE Vector<Real> load_one(const Real* from) { return hn::Set(Tag<Real>(), *from); }
  static HWY_INLINE void store_one(Vector<Real> value, Real* to) { *to = hn::GetLane(value); }
  static HWY_INLINE bool is_zero(Vector<Real> value) { return hn::GetLane(value) == 0; }

 private:
  [[nodiscard]] HWY_INLINE bool is_whole(int64_t unit) const {
    return HWY_LIKELY(unit + kLanes<Real> <= hidden);
  }

  template <class Element>
  [[nodiscard]] HWY_NOINLINE Vector<Real> load_last(const Element* array, int64_t unit) const {
    return unit < hidden ? load_first(array + unit, hidden - unit) : hn::Zero(Tag<Real>());
  }
};

// `gates` has the recurrent product forward, and gets its gradient backward.
template <class T>
class NormedCells {
  using Real = Wide<T>;
  using Equations = NormedStep<T, VectorMath<Real>, VectorRow<Real>>;

 public:
  NormedCells(const rnn::CellShape& shape, const caulk_rnn_norms& norms, const Real* biases)
      : shape_(shape),
        norms_(norms),
        row_{shape.hidden, shape.padded_hidden},
        biases_{biases, shape.padded_hidden} {}

  HWY_NOINLINE void advance(const ForwardRow<T>& row, const Real* gates) const {
    Equations(row_, shape_, norms_).forward(row.input, gates, biases_, row.new_h, row.c, row.record);
  }

  HWY_NOINLINE void retreat(const BackwardRow<T>& row, Real* gates) const {
    const Equations equations(row_, shape_, norms_);
    equations.activate_again(row.record, biases_, gates);
    equations.backward(row.record, row.dh, row.dc, gates, row.gradients, row.slot_sums);
  }

 private:
  struct Biases {
    const Real* by_slot;
    int64_t pitch;

    HWY_INLINE Vector<Real> operator()(int gate, int64_t unit) const {
      return load(by_slot + gate * pitch + unit);
    }
  };

  const rnn::CellShape& shape_;
  const caulk_rnn_norms& norms_;
  VectorRow<Real> row_;
  Biases biases_;
};

// `sum` and `total` each have room for a run of padded units.
template <class T>
void store_norm_sums(const rnn::NormSums& all, Wide<T>* sum, Wide<T>* total) {
  const int64_t width = all.padded_hidden;
  for (const auto& [to, first_run, runs] : all.tensors) {
    for (int run = 0; run < runs && to != nullptr; ++run) {
      const Wide<T>* first =
          all.sums != nullptr ? rnn::as<Wide<T>>(all.sums) + (first_run + run) * width : nullptr;
      sum_rows(first, first != nullptr ? all.rows : 0, rnn::NormLayout::kSumRuns * width, width, sum, total);
      store_row(total, static_cast<T*>(to) + run * all.hidden, all.hidden, all.accumulates);
    }
  }
}

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
