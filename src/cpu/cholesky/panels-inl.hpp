// One matrix at a time. Its rows are copied into panels a few vectors tall, each contiguous along its
// columns. A tile of a few columns of one panel stays in registers while all columns to its left are
// subtracted from it.
#include <algorithm>
#include <cmath>
#include <cstdint>

#include "ops/cholesky/job.hpp"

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
    // What is not an entry is computed on all the same, and must not be slow to compute on.
    for (int64_t panel = 0; panel < panels_; ++panel) {
      const bool has_spare_rows = (panel + 1) * kRows > n_;
      std::fill(at(panel * kRows, has_spare_rows ? 0 : panel * kRows), memory_ + start_of(panel + 1), T{});
    }
    const auto a = cholesky::view_of<const T>(f.a, index);
    read(a, false);
    if (f.symmetrizes) read(a.transposed(), true);
    const T jitter = from_real<T>(f.jitter_of<Real>(index));
    for (int64_t i = 0; i < n_; ++i) *at(i, i) = *at(i, i) + jitter;

    for (int64_t panel = 0; panel < panels_; ++panel) {
      for (int64_t column = 0; column < std::min<int64_t>((panel + 1) * kRows, n_); column += kColumns) {
        finish_tile(memory_ + start_of(panel), column, column / kRows == panel);
      }
    }

    if (f.reports()) report(f, index);
    write(cholesky::view_of<T>(f.factor, index));
    if (f.zeroes_upper) zero_upper(cholesky::view_of<T>(f.factor, index), n_);
  }

 private:
  using Block = typename R::Value[R::kCount];

  // A panel ends with its diagonal square.
  static constexpr int64_t start_of(int64_t panel) { return panel * (panel + 1) / 2 * kRows * kRows; }
  [[nodiscard]] T* at(uint64_t row, uint64_t column) const {
    return memory_ + start_of(row / kRows) + column * kRows + row % kRows;
  }

  // Both move square blocks, a run to a side, along the axis that the caller's memory runs along.
  HWY_FLATTEN void read(cholesky::MatrixView<const T> a, bool is_adjoint) const {
    const bool by_columns = a.is_column_major();
    const auto lines = by_columns ? a.transposed() : a;
    for (int64_t row = 0; row < n_; row += R::kCount) {
      for (int64_t column = 0; column <= row; column += R::kCount) {
        const int64_t line = by_columns ? column : row;
        const int64_t first = by_columns ? row : column;
        Block block{};
        CAULK_UNROLL_ON_CPU
        for (int i = 0; i < R::kCount; ++i) {
          block[i] = line + i < n_ ? R::gather(&lines(line + i, first), lines.column_stride, n_ - first)
                                   : R::splat({});
        }
        if (!by_columns) R::transpose(block);
        CAULK_UNROLL_ON_CPU
        for (int i = 0; i < R::kCount; ++i) merge_input(block[i], is_adjoint, at(row, column) + i * kRows);
      }
    }
  }

  HWY_FLATTEN void write(cholesky::MatrixView<T> factor) const {
    if (factor.is_column_major()) {
      for (int64_t column = 0; column < n_; ++column) {
        for (int64_t row = column, count = 0; row < n_; row += count) {
          count = std::min(R::kCount - row % R::kCount, n_ - row);
          R::scatter(R::gather(at(row, column), 1, count), &factor(row, column), factor.row_stride, count);
        }
      }
      return;
    }
    for (int64_t row = 0; row < n_; row += R::kCount) {
      for (int64_t column = 0; column <= row; column += R::kCount) {
        Block block{};
        CAULK_UNROLL_ON_CPU
        for (int i = 0; i < R::kCount; ++i) block[i] = R::read(at(row, column) + i * kRows);
        R::transpose(block);
        CAULK_UNROLL_ON_CPU
        for (int i = 0; i < R::kCount; ++i) {
          if (row + i < n_)
            R::scatter(block[i], &factor(row + i, column), factor.column_stride, row + i + 1 - column);
        }
      }
    }
  }

  void report(const cholesky::Factoring& f, int64_t index) const {
    int status = 0;
    double log_diagonal = 0;
    for (int i = n_ - 1; i >= 0; --i) {
      if (std::isnan(real_part(*at(i, i)))) status = i + 1;
      if (f.log_determinants != nullptr) log_diagonal += std::log(real_part(*at(i, i)));
    }
    f.report(index, status, static_cast<Real>(log_diagonal));
    if (status != 0 && f.fills_failures) std::fill_n(memory_, start_of(panels_), not_a_number<T>());
  }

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
        root = pivot > 0 && std::isfinite(pivot) ? std::sqrt(pivot) : not_a_number<Real>();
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
