// A matrix as a step reads it: panels with no padding along the terms, of weights that may be narrower than
// the sums. With few rows the product is bound by reading them, so they are read in one stream.
#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "cpu/tasks.hpp"

#if defined(CAULK_CPU_RNN_STEP_MATRIX_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_RNN_STEP_MATRIX_INL
#undef CAULK_CPU_RNN_STEP_MATRIX_INL
#else
#define CAULK_CPU_RNN_STEP_MATRIX_INL
#endif

#include "cpu/gemm/panels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

template <class Weight>
class StepMatrix {
  using Real = Wide<Weight>;
  static constexpr int64_t kWidest = Panels<Real>::kWidest;
  // A piece of a panel with so many terms fits the first-level cache when it is wide.
  static constexpr int64_t kPieceTerms = 64;

 public:
  // It is [k, n], and n is a multiple of the vector's lanes.
  StepMatrix(Weight* data, int64_t k, int64_t n) : data_(data), shape_{nullptr, k, n} {}

  // `lines_at(c)` gives the Lines that become the columns from c on.
  template <class LinesAt>
  void set_columns(LinesAt lines_at) const {
    for_each_piece([&](Range columns, Range terms, Weight* stored) {
      Real piece[kPieceTerms * kWidest];
      for (int64_t i = 0; i < columns.count; i += kLanes<Real>)
        convert_columns(lines_at(columns.first + i), terms, piece + i, columns.count);
      convert_row(piece, terms.count * columns.count, stored, terms.count * columns.count);
    });
  }

  // c = a times this.
  HWY_INLINE void apply(int64_t rows, Rows<const Real> a, Rows<Real> c, PanelOrder order) const {
    if (rows == 1) return apply_to_row(a.data, c.data, order);
    if constexpr (std::is_same_v<Weight, Real>) {
      multiply(rows, a, {data_, shape_.k, shape_.n}, c, false, order);
    } else {
      apply_widened(rows, a, c);
    }
  }

 private:
  template <class Body>
  void for_each_piece(Body body) const {
    for (int64_t column = 0; column < shape_.n; column += shape_.width_at(column)) {
      const Range columns{column, shape_.width_at(column)};
      Range{0, shape_.k}.for_each_part(kPieceTerms, [&](Range terms) {
        body(columns, terms, data_ + column * shape_.k + terms.first * columns.count);
      });
    }
  }

  HWY_NOINLINE void apply_widened(int64_t rows, Rows<const Real> a, Rows<Real> c) const {
    for_each_piece([&](Range columns, Range terms, const Weight* stored) {
      HWY_ALIGN Real piece[kPieceTerms * kWidest];
      convert_row(stored, terms.count * columns.count, piece, terms.count * columns.count);
      TileProduct<Real, Rows<const Real>> product{a.moved(0, terms.first), piece, terms.count,
                                                  c.moved(0, columns.first), terms.first > 0};
      multiply_panel(rows, columns.count, product);
    });
  }

  HWY_NOINLINE void apply_to_row(const Real* a, Real* c, PanelOrder order) const {
    const int64_t whole = shape_.n / kWidest * kWidest;
    for (int64_t turn = 0; turn < whole; turn += kWidest)
      apply_panel<kPanelVectors>(a, c, order == PanelOrder::kFromLast ? whole - kWidest - turn : turn);
    for (int64_t column = whole; column < shape_.n; column += shape_.width_at(column))
      shape_.width_at(column) == kLanes<Real> ? apply_panel<1>(a, c, column) : apply_panel<2>(a, c, column);
  }

  // Terms go in turns into eight sums, so that none waits for the last.
  template <int kVectors>
  HWY_INLINE void apply_panel(const Real* a, Real* c, int64_t column) const {
    constexpr int kSums = 8;
    constexpr int kTermsAtOnce = kSums / kVectors;
    const Weight* weights = data_ + column * shape_.k;
    Vector<Real> sums[kSums];
    CAULK_UNROLL_ON_CPU
    for (Vector<Real>& sum : sums) sum = hn::Zero(Tag<Real>());
    const auto add = [&](int count) HWY_ATTR {
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < count; ++i)
        sums[i] =
            hn::MulAdd(load(weights + i * kLanes<Real>), hn::Set(Tag<Real>(), a[i / kVectors]), sums[i]);
      weights += count * kLanes<Real>;
      a += count / kVectors;
    };
    int64_t left = shape_.k;
    CAULK_KEEP_LOOP
    for (; left >= kTermsAtOnce; left -= kTermsAtOnce) add(kSums);
    CAULK_KEEP_LOOP
    for (; left > 0; --left) add(kVectors);
    CAULK_UNROLL_ON_CPU
    for (int half = kSums / 2; half >= kVectors; half /= 2) {
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < half; ++i) sums[i] += sums[half + i];
    }
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kVectors; ++i) store(sums[i], c + column + i * kLanes<Real>);
  }

  Weight* data_;
  Panels<Real> shape_;
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
