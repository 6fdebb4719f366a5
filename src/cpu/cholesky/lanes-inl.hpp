// One real matrix in each lane of a vector, so that no lane waits for another however small they are. Their
// lower triangles are interleaved, row after row.
#include <algorithm>
#include <cstdint>
#include <limits>

#include "cpu/cholesky/triangles.hpp"

#if defined(CAULK_CPU_CHOLESKY_LANES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_CHOLESKY_LANES_INL
#undef CAULK_CPU_CHOLESKY_LANES_INL
#else
#define CAULK_CPU_CHOLESKY_LANES_INL
#endif

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

template <class T>
class LaneFactorer {
  static constexpr int64_t kWidth = kLanes<T>;

 public:
  static constexpr int64_t kMatricesAtOnce = kWidth;
  static int64_t elements_for(int n) { return start_of(n); }

  LaneFactorer(int n, T* memory) : n_(n), memory_(memory) {}

  void run(const cholesky::Factoring& f, int64_t first, int64_t count) const {
    const auto lane_at = [this](int64_t lane) {
      return [memory = memory_ + lane](int64_t row, int64_t column) -> T& {
        return memory[start_of(row) + column * kWidth];
      };
    };
    if (count < kWidth) std::fill_n(memory_, start_of(n_), 0);
    for (int64_t lane = 0; lane < count; ++lane) read_triangle<T>(f, first + lane, n_, lane_at(lane));
    for (int column = 0; column < n_; ++column) finish_column(column);
    for (int64_t lane = 0; lane < count; ++lane) write_factor<T>(f, first + lane, n_, lane_at(lane));
  }

 private:
  static constexpr int64_t start_of(uint64_t row) { return row * (row + 1) / 2 * kWidth; }

  // The entries of kCount rows in a column, less their products with that column's own row.
  template <int kCount>
  HWY_INLINE void finish_rows(int first, int column, Vector<T> scale) const {
    const T* matching = memory_ + start_of(column);
    T* rows[kCount];
    Vector<T> sums[kCount];
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kCount; ++i) {
      rows[i] = memory_ + start_of(first + i);
      sums[i] = load(rows[i] + column * kWidth);
    }
    for (int64_t k = 0; k < column * kWidth; k += kWidth) {
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < kCount; ++i)
        sums[i] = hn::NegMulAdd(load(rows[i] + k), load(matching + k), sums[i]);
    }
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kCount; ++i) store(sums[i] * scale, rows[i] + column * kWidth);
  }

  void finish_column(int column) const {
    const Tag<T> tag;
    T* diagonal = memory_ + start_of(column) + column * kWidth;
    finish_rows<1>(column, column, hn::Set(tag, 1));
    const Vector<T> pivot = load(diagonal);
    const auto is_good = hn::And(pivot > hn::Zero(tag), pivot <= hn::Set(tag, std::numeric_limits<T>::max()));
    const Vector<T> root = hn::IfThenElse(is_good, hn::Sqrt(hn::Abs(pivot)), hn::Set(tag, not_a_number<T>()));
    store(root, diagonal);
    const Vector<T> inverse = hn::Set(tag, 1) / root;
    int row = column + 1;
    for (; row + 6 <= n_; row += 6) finish_rows<6>(row, column, inverse);
    for (; row + 2 <= n_; row += 2) finish_rows<2>(row, column, inverse);
    if (row < n_) finish_rows<1>(row, column, inverse);
  }

  int n_;
  T* memory_;
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
