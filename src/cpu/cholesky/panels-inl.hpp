// One matrix at a time. Its rows are copied into panels a few vectors tall, each contiguous along its
// columns. A tile of a few columns of one panel stays in registers while all columns to its left are
// subtracted from it.
#include <algorithm>
#include <cmath>
#include <cstdint>

#include "cpu/cholesky/triangles.hpp"

#if defined(CAULK_CPU_CHOLESKY_PANELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_CHOLESKY_PANELS_INL
#undef CAULK_CPU_CHOLESKY_PANELS_INL
#else
#define CAULK_CPU_CHOLESKY_PANELS_INL
#endif

#include "cpu/cholesky/runs-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

template <class T>
class PanelFactorer {
  using R = Runs<T>;
  using Real = RealOf<T>;
  static constexpr int kColumns = kHasManyRegisters && !kIsComplex<T> ? 8 : 4;
  // At least as tall as a tile is wide, so that the rows which match a tile's columns lie in one panel.
  static constexpr int kRuns = std::max<int>(2, kColumns / R::kCount);
  static constexpr int64_t kRows = kRuns * R::kCount;

 public:
  static constexpr int64_t kMatricesAtOnce = 1;
  static int64_t elements_for(int n) { return start_of(ceil_div(int64_t{n}, kRows)) + round_up(n, kRows); }

  PanelFactorer(int n, T* memory)
      : n_(n), panels_(ceil_div(int64_t{n}, kRows)), memory_(memory), inverses_(memory + start_of(panels_)) {}

  void run(const cholesky::Factoring& f, int64_t index, int64_t /*count*/) const {
    const auto at = [memory = memory_](uint64_t row, uint64_t column) -> T& {
      return memory[start_of(row / kRows) + column * kRows + row % kRows];
    };
    // What is not an entry is computed on all the same, and must not be slow to compute on.
    for (int64_t panel = 0; panel < panels_; ++panel) {
      std::fill(panel + 1 < panels_ ? &at(panel * kRows, panel * kRows) : &at(panel * kRows, 0),
                memory_ + start_of(panel + 1), T{});
    }
    read_triangle<T>(f, index, n_, at);
    for (int64_t panel = 0; panel < panels_; ++panel) {
      for (int64_t column = 0; column < std::min<int64_t>((panel + 1) * kRows, n_); column += kColumns) {
        finish_tile(memory_ + start_of(panel), column, column / kRows == panel);
      }
    }
    write_factor<T>(f, index, n_, at);
  }

 private:
  // A panel ends with its diagonal square.
  static constexpr int64_t start_of(int64_t panel) { return panel * (panel + 1) / 2 * kRows * kRows; }

  void finish_tile(T* panel, int64_t first, bool has_pivots) const {
    const T* matching = memory_ + start_of(first / kRows) + first % kRows;
    typename R::Value tile[kColumns][kRuns];
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kColumns * kRuns; ++i)
      tile[i / kRuns][i % kRuns] = R::read(panel + first * kRows + i * R::kCount);
    for (int64_t k = 0; k < first; ++k) subtract(tile, panel + k * kRows, matching + k * kRows, 0);
    CAULK_UNROLL_ON_CPU
    for (int c = 0; c < kColumns; ++c) {
      T* column = panel + (first + c) * kRows;
      Real root = 0;
      if (has_pivots) {
        write_column(tile[c], 1, column);
        const Real pivot = real_part(column[(first + c) % kRows]);
        root = cholesky::is_good_pivot(pivot) ? std::sqrt(pivot) : not_a_number<Real>();
        inverses_[first + c] = from_real<T>(1 / root);
      }
      write_column(tile[c], real_part(inverses_[first + c]), column);
      subtract(tile, column, matching + (first + c) * kRows, c + 1);
      if (has_pivots) column[(first + c) % kRows] = from_real<T>(root);
    }
  }

  static HWY_INLINE void write_column(const typename R::Value (&runs)[kRuns], Real scale, T* to) {
    CAULK_UNROLL_ON_CPU
    for (int v = 0; v < kRuns; ++v) R::write(R::scaled(runs[v], scale), to + v * R::kCount);
  }

  static HWY_INLINE void subtract(typename R::Value (&tile)[kColumns][kRuns], const T* column,
                                  const T* multiples, int first) {
    CAULK_UNROLL_ON_CPU
    for (int c = 0; c < kColumns; ++c) {
      if (c < first) continue;
      CAULK_UNROLL_ON_CPU
      for (int v = 0; v < kRuns; ++v) {
        tile[c][v] =
            R::minus_product(tile[c][v], R::read(column + v * R::kCount), R::splat(conjugate(multiples[c])));
      }
    }
  }

  int n_;
  int64_t panels_;
  T* memory_;
  T* inverses_;
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
