// The CPU's matrix product, C = A B. B is packed into panels a few vectors wide, each contiguous along k. A
// tile of C stays in registers while A's elements are broadcast from wherever they lie.
#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "base/sizes.hpp"
#include "cpu/gemm/blocks.hpp"
#include "cpu/tasks.hpp"

#if defined(CAULK_CPU_GEMM_PANELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_GEMM_PANELS_INL
#undef CAULK_CPU_GEMM_PANELS_INL
#else
#define CAULK_CPU_GEMM_PANELS_INL
#endif

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

// The tallest and widest tile leaves registers for a row of B and an element of A.
inline constexpr int kTallestTile = 6;
inline constexpr int kPanelVectors = kHasManyRegisters ? 4 : 2;

// A [k, n] matrix in k x n elements. n is a multiple of the vector's lanes.
template <class Real>
struct Panels {
  static constexpr int64_t kWidest = kPanelVectors * kLanes<Real>;

  Real* data;
  int64_t k, n;

  // They must start at a multiple of kWidest, and end at one or at n.
  [[nodiscard]] Panels columns(Range range) const { return {data + range.first * k, k, range.count}; }

  // Of the panel that starts at `column`: the widest, or what is left.
  [[nodiscard]] int64_t width_at(int64_t column) const {
    if (n - column >= kWidest) return kWidest;
    return n - column >= 2 * kLanes<Real> ? 2 * kLanes<Real> : kLanes<Real>;
  }

  // Takes `count` elements, and zeros after them.
  template <class T>
  void set_row(int64_t row, const T* from, int64_t count) const {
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

  // `lines_at(c)` gives the Lines that become the columns from c on.
  template <class LinesAt>
  void set_columns(LinesAt lines_at) const {
    for (int64_t first = 0; first < n; first += width_at(first)) {
      const int64_t width = width_at(first);
      for (int64_t column = 0; column < width; column += kLanes<Real>)
        convert_columns(lines_at(first + column), {0, k}, data + first * k + column, width);
    }
  }
};

template <class Real>
struct Rows {
  Real* data;
  int64_t pitch;

  [[nodiscard]] Real* operator[](int64_t row) const { return data + row * pitch; }
  [[nodiscard]] Rows<const Real> as_const() const { return {data, pitch}; }
  [[nodiscard]] Rows moved(int64_t rows, int64_t columns) const {
    return {data + rows * pitch + columns, pitch};
  }
};

// Up to kStripRows rows, column after column.
template <class Real>
struct Strip {
  Real* data;

  [[nodiscard]] Real* operator[](int64_t row) const { return data + row; }
  [[nodiscard]] Strip moved(int64_t rows, int64_t columns) const {
    return {data + rows + columns * kStripRows};
  }
};

// C = A B, or C += A B, for `depth` rows of B. A is Rows, whose terms are added to C one by one, or a Strip,
// whose terms are summed first and so take only one rounding of C's.
template <class Real, class A>
struct TileProduct {
  A a;
  const Real* panel;
  int64_t depth;
  Rows<Real> c;
  bool accumulates;
  int64_t panel_stride = 0;  // to the same row of the next panel, for a tile that spans several
  // What to fetch meanwhile: from where, and how many elements for every two rows of B.
  const Real* ahead = panel;
  int64_t ahead_step = 0;
};

namespace detail {

// kRows x kVectors x kPanels vectors of C, in registers.
template <class Real, class A, int kRows, int kVectors, int kPanels>
class Tile {
 public:
  // Works down `count` tiles, and moves the product on past them.
  static HWY_NOINLINE void multiply(TileProduct<Real, A>& product, int64_t count) {
    TileProduct<Real, A> p = product;
    for (int64_t done = 0; done < count; ++done, p.a = p.a.moved(kRows, 0)) {
      Tile tile(p);
      for (int64_t left = p.depth / kUnrolled; left > 0; --left) {
        CAULK_UNROLL_ON_CPU
        for (int k = 0; k < kUnrolled; ++k) {
          if (kPanels == 1 && k % 2 == 0) {
            prefetch(p.ahead, 1);
            step_pointer(p.ahead, p.ahead_step);
          }
          tile.add_term(p, k);
        }
        tile.move_on(kUnrolled);
      }
      CAULK_KEEP_LOOP
      for (int64_t left = p.depth % kUnrolled; left > 0; --left) {
        tile.add_term(p, 0);
        tile.move_on(1);
      }
      tile.write(p.c, kIsStrip && p.accumulates);
    }
    product.a.data = p.a.data;
    product.c.data = p.c.data;
    product.ahead = p.ahead;
  }

 private:
  static constexpr int kColumns = kVectors * kPanels;
  static constexpr int kUnrolled = 4;
  static constexpr bool kIsStrip = std::is_same_v<A, Strip<const Real>>;
  static constexpr int kRowsOfPointer = kIsStrip ? kRows : 3;

  // Also fetches the tile below.
  HWY_INLINE explicit Tile(const TileProduct<Real, A>& p) : panel_(p.panel) {
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kRows; i += kRowsOfPointer) a_[i / kRowsOfPointer] = p.a.moved(i, 0);
    const Real* line = p.c.data;
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kRows; ++i, step_pointer(line, p.c.pitch)) {
      CAULK_UNROLL_ON_CPU
      for (int v = 0; v < kColumns; ++v)
        sums_[i][v] = !kIsStrip && p.accumulates ? load(line + v * kLanes<Real>) : hn::Zero(Tag<Real>());
    }
    for (int i = 0; kPanels == 1 && p.accumulates && i < kRows; ++i, step_pointer(line, p.c.pitch))
      prefetch(line, kColumns * kLanes<Real>);
  }

  HWY_INLINE void add_term(const TileProduct<Real, A>& p, int k) {
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kRows; ++i) {
      const Vector<Real> element =
          hn::Set(Tag<Real>(), *a_[i / kRowsOfPointer].moved(0, k)[i % kRowsOfPointer]);
      CAULK_UNROLL_ON_CPU
      for (int v = 0; v < kColumns; ++v) {
        const Real* b = panel_ + v / kVectors * p.panel_stride + (k * kVectors + v % kVectors) * kLanes<Real>;
        add_product(element, load(b), sums_[i][v]);
      }
    }
  }

  HWY_INLINE void move_on(int terms) {
    CAULK_UNROLL_ON_CPU
    for (A& rows : a_) step_pointer(rows.data, rows.moved(0, terms).data - rows.data);
    step_pointer(panel_, terms * kVectors * kLanes<Real>);
  }

  HWY_INLINE void write(Rows<Real>& c, bool adds) const {
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kRows; ++i, step_pointer(c.data, c.pitch)) {
      CAULK_UNROLL_ON_CPU
      for (int v = 0; v < kColumns; ++v) {
        Real* to = c.data + v * kLanes<Real>;
        store(adds ? load(to) + sums_[i][v] : sums_[i][v], to);
      }
    }
  }

  Vector<Real> sums_[kRows][kColumns];
  A a_[(kRows + kRowsOfPointer - 1) / kRowsOfPointer];
  const Real* panel_;
};

// A low tile has too few sums to keep the processor busy, so the tiles are as even as can be.
template <int kVectors, class Real, class A, int... kLess>
HWY_INLINE void multiply_rows(int64_t rows, TileProduct<Real, A>& product,
                              std::integer_sequence<int, kLess...> /*heights*/) {
  static constexpr std::array kByHeight{Tile<Real, A, kLess + 1, kVectors, 1>::multiply...};
  const int64_t tiles = ceil_div(rows, kTallestTile);
  const int64_t height = ceil_div(rows, tiles);
  const int64_t lower = tiles * height - rows;
  if (lower < tiles) kByHeight[height - 1](product, tiles - lower);
  if (lower > 0) kByHeight[height - 2](product, lower);
}

// Up to three rows span as many whole panels as give them eight sums. Returns the columns that it did.
template <int kRows, class Real>
int64_t multiply_few_rows(Rows<const Real> a, const Panels<Real>& b, Rows<Real> c, bool accumulates,
                          bool from_last) {
  using A = Rows<const Real>;
  constexpr int kPanels = (kRows == 1 ? 8 : 4) / kPanelVectors;
  constexpr int64_t kWidth = kPanels * Panels<Real>::kWidest;
  const int64_t columns = b.n / kWidth * kWidth;
  for (int64_t turn = 0; turn < columns; turn += kWidth) {
    const int64_t column = from_last ? columns - kWidth - turn : turn;
    TileProduct<Real, A> product{a,           b.data + column * b.k,      b.k, {c.data + column, c.pitch},
                                 accumulates, Panels<Real>::kWidest * b.k};
    Tile<Real, A, kRows, kPanelVectors, kPanels>::multiply(product, 1);
  }
  return columns;
}

}  // namespace detail

template <class Real, class A>
HWY_INLINE void multiply_panel(int64_t rows, int64_t width, TileProduct<Real, A>& product) {
  constexpr std::make_integer_sequence<int, kTallestTile> kHeights;
  if (width == Panels<Real>::kWidest) return detail::multiply_rows<kPanelVectors>(rows, product, kHeights);
  if (width == kLanes<Real>) return detail::multiply_rows<1>(rows, product, kHeights);
  detail::multiply_rows<2>(rows, product, kHeights);
}

// A product of more terms than this is summed in pieces.
inline constexpr int64_t kLongestPlainSum = 16384;

template <class Real>
HWY_NOINLINE void multiply_with_carries(int64_t all_rows, Rows<const Real> a, Panels<Real> b, Rows<Real> c,
                                        bool accumulates) {
  constexpr int64_t kDepth = 1024;
  Real sums[kStripRows * Panels<Real>::kWidest];
  Real totals[kStripRows * Panels<Real>::kWidest];
  for (int64_t column = 0; column < b.n; column += b.width_at(column)) {
    const int64_t width = b.width_at(column);
    Range{0, all_rows}.for_each_part(kStripRows, [&](Range rows) {
      Range{0, b.k}.for_each_part(kDepth, [&](Range terms) {
        TileProduct<Real, Rows<const Real>> product{a.moved(rows.first, terms.first),
                                                    b.data + column * b.k + terms.first * width,
                                                    terms.count,
                                                    {sums, width},
                                                    terms.first > 0};
        multiply_panel(rows.count, width, product);
        carry_row(sums, totals, rows.count * width, terms.first > 0 ? Carry::kNext : Carry::kFirst);
      });
      for (int64_t i = 0; i < rows.count; ++i) {
        Real* to = c[rows.first + i] + column;
        accumulates ? add_row(totals + i * width, width, to)
                    : convert_row(totals + i * width, width, to, width);
      }
    });
  }
}

// The order of B's panels changes no result. Taking turns between the two starts a repeated product on what
// is still in cache.
enum class PanelOrder : std::uint8_t { kFromFirst, kFromLast };

// All the rows pass over one piece of a panel after another, and meanwhile fetch the next.
template <class Real>
HWY_NOINLINE void multiply(int64_t rows, Rows<const Real> a, Panels<Real> b, Rows<Real> c, bool accumulates,
                           PanelOrder order = PanelOrder::kFromFirst) {
  if (rows == 0) return;
  if (b.k > kLongestPlainSum) return multiply_with_carries(rows, a, b, c, accumulates);
  const bool from_last = order == PanelOrder::kFromLast;
  if (rows <= 3) {
    constexpr std::array kByRows{detail::multiply_few_rows<1, Real>, detail::multiply_few_rows<2, Real>,
                                 detail::multiply_few_rows<3, Real>};
    const int64_t done = kByRows[rows - 1](a, b, c, accumulates, from_last);
    b = b.columns({done, b.n - done});
    c.data += done;
  }
  constexpr int64_t kMostDepth = 512;
  constexpr int64_t kWidest = Panels<Real>::kWidest;
  const int64_t depth = b.k <= kMostDepth ? b.k : even_part(b.k, kMostDepth, 8);
  const int64_t ahead_step = ceil_div(2 * kWidest, ceil_div(rows, kTallestTile));
  // The narrow panels at the end keep their place.
  const int64_t reversed = from_last ? b.n / kWidest * kWidest : 0;
  const auto column_at = [&](int64_t turn) { return turn < reversed ? reversed - kWidest - turn : turn; };
  for (int64_t turn = 0; turn < b.n; turn += b.width_at(turn)) {
    const int64_t column = column_at(turn);
    const int64_t width = b.width_at(column);
    for (int64_t k = 0; k < b.k; k += depth) {
      const Real* piece = b.data + column * b.k + k * width;
      TileProduct<Real, Rows<const Real>> product{
          .a = a.moved(0, k),
          .panel = piece,
          .depth = std::min(depth, b.k - k),
          .c = {c.data + column, c.pitch},
          .accumulates = accumulates || k > 0,
          .ahead = k + depth < b.k ? piece + depth * width : b.data + column_at(turn + width) * b.k,
          .ahead_step = ahead_step};
      multiply_panel(rows, width, product);
    }
  }
}

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
