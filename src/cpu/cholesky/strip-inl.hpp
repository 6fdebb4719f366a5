// A *strip* is some neighbouring columns of an [n, k] matrix, one to a lane, copied into scratch. A few of
// its rows stay in registers while the triangle's entries pass over them.
#include <algorithm>
#include <cstdint>

#include "cpu/tasks.hpp"
#include "ops/cholesky/job.hpp"

#if defined(CAULK_CPU_CHOLESKY_STRIP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_CHOLESKY_STRIP_INL
#undef CAULK_CPU_CHOLESKY_STRIP_INL
#else
#define CAULK_CPU_CHOLESKY_STRIP_INL
#endif

#include "cpu/cholesky/runs-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

template <class T, int kRuns>
class Strip {
  using Real = RealOf<T>;
  using R = Runs<Real>;
  using View = cholesky::MatrixView<const T>;
  // A complex row has its real parts, and then its imaginary ones.
  static constexpr int kVectors = kIsComplex<T> ? 2 : kRuns;
  static constexpr int64_t kPitch = kVectors * R::kCount;
  static constexpr int kTallest = kHasManyRegisters ? 8 : 4;
  static constexpr int kTallestOfProduct = kHasManyRegisters ? 8 : 6;
  static_assert(!kIsComplex<T> || kRuns == 1);

 public:
  static constexpr int64_t kWidth = kRuns * R::kCount;

  // It works on the rows from `first` on, and on so many columns. `memory` has room for n rows.
  Strip(T* memory, int64_t first, int64_t n, int64_t columns)
      : memory_(reinterpret_cast<Real*>(memory)), first_(first), n_(n), columns_(columns) {}

  // The views begin at the strip's first column, in row 0.
  HWY_NOINLINE void read(View from) const {
    if constexpr (!kIsComplex<T>) {
      if (from.column_stride == 1 || columns_ == 1) {
        return for_each_run([&](int64_t i, int64_t j) {
          store(j < columns_ ? load_first(&from(i, j), columns_ - j) : R::splat(0), row(i) + j);
        });
      }
      if (from.row_stride == 1 && repays_transposing()) return read_columns(from);
    }
    clear();
    for (int64_t i = first_; i < n_; ++i) {
      for (int64_t j = 0; j < columns_; ++j) set(i, j, from(i, j));
    }
  }

  // With `is_lower`, it leaves out what lies above the diagonal that starts in the first row.
  HWY_NOINLINE void write(cholesky::MatrixView<T> to, bool is_lower = false) const {
    const auto columns_in = [&](int64_t i) {
      return is_lower ? std::min(columns_, i - first_ + 1) : columns_;
    };
    if constexpr (!kIsComplex<T>) {
      if (to.column_stride == 1) {
        return for_each_run([&](int64_t i, int64_t j) {
          if (j < columns_in(i)) store_first(load(row(i) + j), &to(i, j), columns_in(i) - j);
        });
      }
      if (to.row_stride == 1 && !is_lower && repays_transposing()) return write_columns(to);
    }
    for (int64_t i = first_; i < n_; ++i) {
      for (int64_t j = 0; j < columns_in(i); ++j) to(i, j) = get(i, j);
    }
  }

  void set_identity() const {
    clear();
    for (int64_t j = 0; j < columns_; ++j) row(first_ + j)[j] = 1;
  }

  void fill(T value) const {
    for (int64_t i = first_; i < n_; ++i) {
      for (int64_t j = 0; j < columns_; ++j) set(i, j, value);
    }
  }

  void scale_by(Real factor) const {
    for (Real* run = row(first_); run != row(n_); run += R::kCount) store(R::scaled(load(run), factor), run);
  }

  void conjugate_if(bool condition) const {
    for (int64_t i = first_; kIsComplex<T> && condition && i < n_; ++i)
      store(hn::Neg(load(row(i) + kWidth)), row(i) + kWidth);
  }

  [[nodiscard]] int64_t columns() const { return columns_; }

  void make_diagonal_real() const {
    for (int64_t j = 0; kIsComplex<T> && j < columns_; ++j) row(first_ + j)[kWidth + j] = 0;
  }

  // Each entry becomes scale (x x' - entry), in a real strip that starts on the diagonal.
  void subtract_from_square(const Real* x, Real scale) const {
    for_each_run([&](int64_t i, int64_t j) {
      const Vector<Real> across = j < columns_ ? load_first(x + first_ + j, columns_ - j) : R::splat(0);
      store(R::scaled(hn::MulSub(R::splat(x[i]), across, load(row(i) + j)), scale), row(i) + j);
    });
  }

  // The next three take a lower triangle's square on the diagonal in these rows, as far as the strip has
  // them. Two apply its inverse, or that of its transpose.
  void ascend(View lower, Range rows, bool has_unit_diagonal) const {
    if (rows = own(rows); rows.count > 0)
      substitute({lower.from(rows.first, rows.first), row(rows.first), kPitch}, rows.count,
                 has_unit_diagonal);
  }
  void descend(View lower, Range rows, bool has_unit_diagonal) const {
    const int64_t last = rows.end() - 1;
    substitute({{&lower(last, last), -lower.column_stride, -lower.row_stride}, row(last), -kPitch},
               own(rows).count, has_unit_diagonal);
  }

  // Multiplies by minus its transpose.
  HWY_NOINLINE HWY_FLATTEN void multiply_negated(View lower, Range rows) const {
    rows = own(rows);
    if (rows.count == 0) return;
    const System system{lower.from(rows.first, rows.first).transposed(), row(rows.first), kPitch};
    for_each_tile<kTallest>(rows.count, [&]<int kRows>(int64_t top) {
      Vector<Real> sums[kRows][kVectors];
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = R::splat(0);
      subtract_rows(system, top, top + kRows, rows.count, sums);
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < kRows; ++i) {
        for (int k = i; k < kRows; ++k)
          subtract(system.matrix(top + i, top + k), system.row(top + k), sums[i]);
        store_row(sums[i], system.row(top + i));
      }
    });
  }

  // Subtracts from some rows the product of a block and some other rows, as far as the strip has both.
  HWY_NOINLINE HWY_FLATTEN void subtract_product(View block, Range rows, Range terms) const {
    const Range changed = own(rows);
    const Range known = own(terms);
    if (changed.count == 0 || known.count == 0) return;
    const System system{block.from(changed.first - rows.first, known.first - terms.first), row(known.first),
                        kPitch};
    for_each_tile<kTallestOfProduct>(changed.count, [&]<int kRows>(int64_t top) {
      Vector<Real> sums[kRows][kVectors];
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < kRows; ++i) load_row(row(changed.first + top + i), sums[i]);
      prefetch(row(changed.first + top + kRows), kRows * kPitch);
      subtract_rows(system, top, 0, known.count, sums);
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < kRows; ++i) store_row(sums[i], row(changed.first + top + i));
    });
  }

 private:
  // The matrix and the rows, numbered in the order in which they are taken.
  struct System {
    View matrix;
    Real* rows;
    int64_t pitch;

    [[nodiscard]] HWY_INLINE Real* row(int64_t i) const { return rows + i * pitch; }
  };

  [[nodiscard]] HWY_INLINE Real* row(int64_t i) const { return memory_ + i * kPitch; }

  [[nodiscard]] HWY_INLINE T get(int64_t i, int64_t j) const {
    if constexpr (kIsComplex<T>) {
      return {row(i)[j], row(i)[kWidth + j]};
    } else {
      return row(i)[j];
    }
  }

  HWY_INLINE void set(int64_t i, int64_t j, T value) const {
    row(i)[j] = real_part(value);
    if constexpr (kIsComplex<T>) row(i)[kWidth + j] = value.im;
  }

  void clear() const {
    for (Real* run = row(first_); run != row(n_); run += R::kCount) store(R::splat(0), run);
  }

  template <class Body>
  HWY_INLINE void for_each_run(Body body) const {
    for (int64_t i = first_; i < n_; ++i) {
      CAULK_UNROLL_ON_CPU
      for (int v = 0; v < kRuns; ++v) body(i, v * R::kCount);
    }
  }

  [[nodiscard]] bool repays_transposing() const { return columns_ * (n_ - first_) >= 4 * R::kCount; }

  HWY_FLATTEN void read_columns(View from) const {
    for (int64_t top = first_; top < n_; top += R::kCount) {
      CAULK_KEEP_LOOP
      for (int64_t left = 0; left < kWidth; left += R::kCount) {
        Vector<Real> block[R::kCount];
        CAULK_UNROLL_ON_CPU
        for (int j = 0; j < R::kCount; ++j)
          block[j] = left + j < columns_ ? load_first(&from(top, left + j), n_ - top) : R::splat(0);
        R::transpose(block);
        CAULK_UNROLL_ON_CPU
        for (int i = 0; i < R::kCount; ++i) {
          if (top + i < n_) store(block[i], row(top + i) + left);
        }
      }
    }
  }

  HWY_FLATTEN void write_columns(cholesky::MatrixView<T> to) const {
    for (int64_t top = first_; top < n_; top += R::kCount) {
      CAULK_KEEP_LOOP
      for (int64_t left = 0; left < columns_; left += R::kCount) {
        Vector<Real> block[R::kCount];
        CAULK_UNROLL_ON_CPU
        for (int i = 0; i < R::kCount; ++i) block[i] = load(row(std::min(top + i, n_ - 1)) + left);
        R::transpose(block);
        CAULK_UNROLL_ON_CPU
        for (int j = 0; j < R::kCount; ++j) {
          if (left + j < columns_) store_first(block[j], &to(top, left + j), n_ - top);
        }
      }
    }
  }

  [[nodiscard]] Range own(Range rows) const {
    const int64_t first = std::clamp(first_, rows.first, rows.end());
    return {first, rows.end() - first};
  }

  template <int kMost, class Body>
  static HWY_INLINE void for_each_tile(int64_t rows, Body body) {
    int64_t top = 0;
    for (; top + kMost <= rows; top += kMost) body.template operator()<kMost>(top);
    for (; top + 2 <= rows; top += 2) body.template operator()<2>(top);
    if (top < rows) body.template operator()<1>(top);
  }

  // sums -= entry x known
  static HWY_INLINE void subtract(T entry, const Vector<Real> (&known)[kVectors],
                                  Vector<Real> (&sums)[kVectors]) {
    CAULK_UNROLL_ON_CPU
    for (int v = 0; v < kVectors; ++v) sums[v] = hn::NegMulAdd(R::splat(real_part(entry)), known[v], sums[v]);
    if constexpr (kIsComplex<T>) {
      sums[0] = hn::MulAdd(R::splat(entry.im), known[1], sums[0]);
      sums[1] = hn::NegMulAdd(R::splat(entry.im), known[0], sums[1]);
    }
  }

  static HWY_INLINE void load_row(const Real* from, Vector<Real> (&to)[kVectors]) {
    CAULK_UNROLL_ON_CPU
    for (int v = 0; v < kVectors; ++v) to[v] = load(from + v * R::kCount);
  }

  static HWY_INLINE void store_row(const Vector<Real> (&from)[kVectors], Real* to) {
    CAULK_UNROLL_ON_CPU
    for (int v = 0; v < kVectors; ++v) store(from[v], to + v * R::kCount);
  }

  static HWY_INLINE void subtract(T entry, const Real* from, Vector<Real> (&sums)[kVectors]) {
    Vector<Real> known[kVectors];
    load_row(from, known);
    subtract(entry, known, sums);
  }

  template <int kRows>
  static HWY_INLINE void subtract_rows(const System& system, int64_t top, int64_t first, int64_t end,
                                       Vector<Real> (&sums)[kRows][kVectors]) {
    CAULK_KEEP_LOOP
    for (int64_t k = first; k < end; ++k) {
      Vector<Real> known[kVectors];
      load_row(system.row(k), known);
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < kRows; ++i) subtract(system.matrix(top + i, k), known, sums[i]);
    }
  }

  static HWY_INLINE void scale(T factor, Vector<Real> (&values)[kVectors]) {
    if constexpr (kIsComplex<T>) {
      const Vector<Real> re = hn::NegMulAdd(R::splat(factor.im), values[1], R::scaled(values[0], factor.re));
      values[1] = hn::MulAdd(R::splat(factor.im), values[0], R::scaled(values[1], factor.re));
      values[0] = re;
    } else {
      CAULK_UNROLL_ON_CPU
      for (Vector<Real>& value : values) value = R::scaled(value, factor);
    }
  }

  static HWY_NOINLINE HWY_FLATTEN void substitute(System system, int64_t rows, bool has_unit_diagonal) {
    for_each_tile<kTallest>(rows, [&]<int kRows>(int64_t top) {
      Vector<Real> sums[kRows][kVectors];
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < kRows; ++i) load_row(system.row(top + i), sums[i]);
      subtract_rows(system, top, 0, top, sums);
      CAULK_UNROLL_ON_CPU
      for (int k = 0; k < kRows; ++k) {
        if (!has_unit_diagonal) scale(reciprocal(system.matrix(top + k, top + k)), sums[k]);
        store_row(sums[k], system.row(top + k));
        CAULK_UNROLL_ON_CPU
        for (int i = k + 1; i < kRows; ++i) subtract(system.matrix(top + i, top + k), sums[k], sums[i]);
      }
    });
  }

  Real* memory_;
  int64_t first_, n_, columns_;
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
