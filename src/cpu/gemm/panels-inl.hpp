// The CPU's matrix product, C = A B. B is packed into panels a few vectors wide, each contiguous along k. A
// tile of C stays in registers while A's elements are broadcast from wherever they lie.
#include <algorithm>
#include <cstdint>

#include "base/sizes.hpp"

#if defined(CAULK_CPU_GEMM_PANELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_GEMM_PANELS_INL
#undef CAULK_CPU_GEMM_PANELS_INL
#else
#define CAULK_CPU_GEMM_PANELS_INL
#endif

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

// A [k, n] matrix in k x n elements. n is a multiple of the vector's lanes.
template <class Real>
struct Panels {
  Real* data;
  int64_t k, n;

  // Of the panel that starts at `column`: 4 vectors, or what is left.
  [[nodiscard]] int64_t width_at(int64_t column) const {
    const int64_t vectors = (n - column) / kLanes<Real>;
    if (vectors >= 4) return 4 * kLanes<Real>;
    return (vectors >= 2 ? 2 : 1) * kLanes<Real>;
  }

  // Takes `count` elements, and zeros after them.
  template <class T>
  void set_row(int64_t row, const T* from, int64_t count) const {
    constexpr int64_t kWidest = 4 * kLanes<Real>;
    int64_t column = 0;
    for (; column + kWidest <= count; column += kWidest) {
      CAULK_UNROLL_ON_CPU
      for (int64_t i = 0; i < kWidest; i += kLanes<Real>)
        store(load(from + column + i), data + column * k + row * kWidest + i);
    }
    for (; column < n; column += width_at(column)) {
      const int64_t width = width_at(column);
      const int64_t given = std::clamp<int64_t>(count - column, 0, width);
      convert_row(given > 0 ? from + column : nullptr, given, data + column * k + row * width, width);
    }
  }

  // `column_at(c)` gives `count` elements of column c, or null for zeros. Zeros follow them.
  template <class ColumnAt>
  void set_columns(ColumnAt column_at, int64_t count) const {
    for (int64_t first = 0; first < n; first += width_at(first)) {
      const int64_t width = width_at(first);
      for (int64_t column = 0; column < width; column += kLanes<Real>) {
        decltype(column_at(0)) lines[kLanes<Real>];
        for (int64_t i = 0; i < kLanes<Real>; ++i) lines[i] = column_at(first + column + i);
        convert_columns(lines, count, data + first * k + column, width, k);
      }
    }
  }
};

// Element (i, k) lies at i * row_stride + k * k_stride.
template <class Real>
struct Strided {
  const Real* data;
  int64_t row_stride, k_stride = 1;
};

template <class Real>
struct Rows {
  Real* data;
  int64_t pitch;

  [[nodiscard]] Real* operator[](int64_t row) const { return data + row * pitch; }
  [[nodiscard]] Strided<Real> strided() const { return {data, pitch}; }
};

// With 4 vectors a row, this many rows leave registers for a row of B and an element of A.
inline constexpr int kTallestTile = kHasManyRegisters ? 6 : 3;

namespace detail {

// A tile that has time to spare also fetches half as much as it reads, from `ahead`.
template <bool kFetches, int kRows, int kVectors, class Real>
void multiply_tile(Strided<Real> a, const Real* HWY_RESTRICT panel, int64_t depth, Rows<Real> c,
                   bool accumulates, const Real* ahead) {
  constexpr int64_t kFetched = kVectors * kLanes<Real> / 2;
  Vector<Real> sums[kRows][kVectors];
  CAULK_UNROLL_ON_CPU
  for (int i = 0; i < kRows; ++i) {
    CAULK_UNROLL_ON_CPU
    for (int v = 0; v < kVectors; ++v)
      sums[i][v] = accumulates ? load(c[i] + v * kLanes<Real>) : hn::Zero(Tag<Real>());
  }
  for (int64_t k = 0; k < depth; ++k, panel += kVectors * kLanes<Real>) {
    if constexpr (kFetches && kRows > 2) prefetch(ahead + k * kFetched, kFetched);
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kRows; ++i) {
      const Vector<Real> element = hn::Set(Tag<Real>(), a.data[i * a.row_stride + k * a.k_stride]);
      CAULK_UNROLL_ON_CPU
      for (int v = 0; v < kVectors; ++v)
        sums[i][v] = hn::MulAdd(element, load(panel + v * kLanes<Real>), sums[i][v]);
    }
  }
  CAULK_UNROLL_ON_CPU
  for (int i = 0; i < kRows; ++i) {
    CAULK_UNROLL_ON_CPU
    for (int v = 0; v < kVectors; ++v) store(sums[i][v], c[i] + v * kLanes<Real>);
  }
}

template <bool kFetches, int kRows, int kVectors, class Real>
void multiply_tiles(int64_t rows, Strided<Real> a, const Real* panel, int64_t depth, Rows<Real> c,
                    bool accumulates, const Real* next) {
  for (int64_t tile = 0; rows >= kRows; rows -= kRows, ++tile) {
    const Real* ahead = kFetches ? next + tile % 2 * depth * kVectors * kLanes<Real> / 2 : nullptr;
    multiply_tile<kFetches, kRows, kVectors>(a, panel, depth, c, accumulates, ahead);
    if (rows == kRows) return;
    a.data += kRows * a.row_stride;
    c.data = c[kRows];
  }
  if constexpr (kRows > 1)
    multiply_tiles<kFetches,
                   (kRows > 4   ? 4
                    : kRows > 2 ? 2
                                : 1),
                   kVectors>(rows, a, panel, depth, c, accumulates, next);
}

}  // namespace detail

// C = A B for `depth` rows of one panel, a tile at a time. If it fetches, `next` is the panel to come.
template <bool kFetches, class Real>
void multiply_panel(int64_t rows, Strided<Real> a, const Real* panel, int64_t depth, int64_t width,
                    Rows<Real> c, bool accumulates, const Real* next = nullptr) {
  auto* multiply = &detail::multiply_tiles<kFetches, kTallestTile, 4, Real>;
  if (width == 2 * kLanes<Real>) multiply = &detail::multiply_tiles<kFetches, kTallestTile, 2, Real>;
  if (width == kLanes<Real>) multiply = &detail::multiply_tiles<kFetches, kTallestTile, 1, Real>;
  multiply(rows, a, panel, depth, c, accumulates, next);
}

// The order of B's panels changes no result. Taking turns between the two starts a repeated product on what
// is still in cache.
enum class PanelOrder : std::uint8_t { kFromFirst, kFromLast };

template <class Real>
void multiply(int64_t rows, Strided<Real> a, const Panels<Real>& b, Rows<Real> c, bool accumulates,
              PanelOrder order = PanelOrder::kFromFirst) {
  constexpr int64_t kMostDepth = 256;  // two such pieces of a panel fit any second-level cache
  constexpr int64_t kWidest = 4 * kLanes<Real>;
  const int64_t depth = b.k <= kMostDepth ? b.k : ceil_div(b.k, ceil_div(b.k, kMostDepth));
  // The narrow panels at the end keep their place.
  const int64_t reversed = order == PanelOrder::kFromLast ? b.n / kWidest * kWidest : 0;
  const auto column_at = [&](int64_t turn) { return turn < reversed ? reversed - kWidest - turn : turn; };
  for (int64_t turn = 0; turn < b.n; turn += b.width_at(turn)) {
    const int64_t column = column_at(turn);
    const int64_t width = b.width_at(column);
    for (int64_t k = 0; k < b.k; k += depth) {
      const Real* piece = b.data + column * b.k + k * width;
      const Real* next = k + depth < b.k ? piece + depth * width : b.data + column_at(turn + width) * b.k;
      multiply_panel<true>(rows, {a.data + k * a.k_stride, a.row_stride, a.k_stride}, piece,
                           std::min(depth, b.k - k), width, {c.data + column, c.pitch}, accumulates || k > 0,
                           next);
    }
  }
}

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
