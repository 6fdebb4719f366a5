// One right-hand side at a time, with vectors along the triangle's contiguous lines. Where those are the
// system's rows, an unknown takes a dot product. Otherwise it is added to the sums of all later equations.
#include <algorithm>
#include <cstdint>

#include "cpu/tasks.hpp"
#include "ops/cholesky/job.hpp"

#if defined(CAULK_CPU_CHOLESKY_LONE_SIDE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_CHOLESKY_LONE_SIDE_INL
#undef CAULK_CPU_CHOLESKY_LONE_SIDE_INL
#else
#define CAULK_CPU_CHOLESKY_LONE_SIDE_INL
#endif

#include "cpu/cholesky/runs-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

template <class T>
class LoneSide {
  using Real = RealOf<T>;
  using R = Runs<Real>;
  using View = cholesky::MatrixView<const T>;
  // Complex numbers stay interleaved, and have a *plane* of operands or sums for each part.
  static constexpr int kParts = kIsComplex<T> ? 2 : 1;
  // These are lines of a real triangle. More leave no short runs, which are slow without masks.
  static constexpr int kAtOnce = kHasMaskedAccess ? 4 : 8;

 public:
  static constexpr int64_t kVectorsOfScratch = 1 + kParts;

  // More sides would fill a strip, whose time grows less with each. Those of a large triangle cost little
  // more than one, which is bound by reading it.
  static bool takes(const cholesky::Job& job) {
    constexpr int kLeastLargeOrder = 256;
    const cholesky::Solving& s = job.solving;
    if (!has_lines(s.factor)) return !kIsComplex<T> && s.right_sides <= 2;
    return s.right_sides <= std::max<int64_t>(2, job.n >= kLeastLargeOrder ? kMostAtOnce : 0);
  }

  // `memory` has room for a strip, and for kVectorsOfScratch vectors of n.
  LoneSide(const cholesky::Job& job, T* memory) : s_(job.solving), n_(job.n), x_(memory) {}

  HWY_NOINLINE void run(int64_t index) const {
    const View factor = cholesky::view_of<const T>(s_.factor, index);
    const View b = cholesky::view_of<const T>(s_.b, index);
    const auto x = cholesky::view_of<T>(s_.x, index);
    Range{0, s_.right_sides}.for_each_part(kMostAtOnce, [&](Range sides) {
      for (int64_t k = 0; k < sides.count; ++k) {
        for (int64_t i = 0; i < n_; ++i) side(k).x_[i] = s_.adjusted(b(i, sides.first + k));
      }
      if (s_.ascends) substitute(factor, false, sides.count);
      if (s_.log_densities != nullptr) static_cast<Real*>(s_.log_densities)[index] = log_density(factor);
      if (s_.descends) {
        conjugate_unknowns();
        substitute(factor.transposed(), true, sides.count);
        conjugate_unknowns();
      }
      for (int64_t k = 0; k < sides.count; ++k) {
        for (int64_t i = 0; i < n_; ++i) x(i, sides.first + k) = s_.adjusted(side(k).x_[i]);
      }
    });
  }

 private:
  // So many sides take each line in turn, while it is in cache.
  static constexpr int64_t kMostAtOnce = kIsComplex<T> ? 1 : std::max<int64_t>(R::kCount / 2, 1);

  [[nodiscard]] LoneSide side(int64_t k) const {
    LoneSide other = *this;
    other.x_ += k * kVectorsOfScratch * n_;
    return other;
  }

  template <class Strided>
  static bool has_lines(const Strided& matrix) {
    return std::min(matrix.row_stride, matrix.column_stride) <= 1;
  }

  [[nodiscard]] Real* plane(int part) const { return reinterpret_cast<Real*>(x_ + (1 + part) * n_); }

  void conjugate_unknowns() const {
    for (int64_t i = 0; kIsComplex<T> && i < n_; ++i) x_[i] = conjugate(x_[i]);
  }

  [[nodiscard]] Real log_density(View factor) const {
    double sum = 0;
    for (int64_t i = 0; i < n_; ++i) sum += cholesky::density_term(real_part(x_[i]), real_part(factor(i, i)));
    return static_cast<Real>(sum);
  }

  // Calls `body(offset in a plane, run of the line, count)` for the entries before or after the diagonal's.
  // The short run lies next to the diagonal, so that the others keep their places from one line to the next.
  template <class Body>
  HWY_INLINE void for_each_run(const T* line, int64_t stride, int64_t diagonal, bool is_after,
                               Body body) const {
    const auto* reals = reinterpret_cast<const Real*>(line);
    const int64_t first = is_after ? (diagonal + 1) * kParts : 0;
    const int64_t count = (is_after ? n_ - 1 - diagonal : diagonal) * kParts;
    const int64_t rest = count % R::kCount;
    const int64_t start = is_after ? first + rest : 0;
    for (int64_t at = start; at < start + count - rest; at += R::kCount)
      body(at, R::gather(reals + at * stride, stride, R::kCount), R::kCount);
    const int64_t at = is_after ? first : count - rest;
    if (rest != 0) body(at, R::gather(reals + at * stride, stride, rest), rest);
  }

  HWY_INLINE void finish(View matrix, int64_t i, T taken) const {
    x_[i] = x_[i] - taken;
    if (!s_.has_unit_diagonal) x_[i] = x_[i] * reciprocal(matrix(i, i));
  }

  HWY_NOINLINE HWY_FLATTEN void substitute(View matrix, bool descends, int64_t sides) const {
    const bool by_columns = matrix.is_column_major();
    for (int64_t k = 0; by_columns && k < sides; ++k) std::fill_n(side(k).x_ + n_, kParts * n_, T{});
    // The lines that fill no group go where they leave the groups only whole runs.
    const int64_t grouped = !kIsComplex<T> && has_lines(matrix) ? n_ / kAtOnce * kAtOnce : 0;
    const int64_t first_grouped = by_columns ? n_ - grouped : 0;
    for (int64_t turn = 0; turn < n_;) {
      const int64_t i = descends ? n_ - 1 - turn : turn;
      if constexpr (!kIsComplex<T>) {
        if (turn >= first_grouped && turn < first_grouped + grouped) {
          for (int64_t k = 0; k < sides; ++k) {
            by_columns ? side(k).take_columns({matrix.data, 1, matrix.column_stride}, i, descends)
                       : side(k).take_rows({matrix.data, matrix.row_stride, 1}, i, descends);
          }
          turn += kAtOnce;
          continue;
        }
      }
      for (int64_t k = 0; k < sides; ++k)
        by_columns ? side(k).take_column(matrix, i, descends) : side(k).take_row(matrix, i, descends);
      ++turn;
    }
  }

  HWY_INLINE void take_row(View matrix, int64_t i, bool descends) const {
    // The two sums of a part take turns, since each step of one would wait for the last.
    Vector<Real> sums[kParts][2];
    for (auto& pair : sums) pair[0] = pair[1] = R::splat(0);
    for_each_run(
        &matrix(i, 0), matrix.column_stride, i, descends, [&](int64_t at, Vector<Real> run, int64_t count) {
          for (int part = 0; part < kParts; ++part) {
            const Vector<Real> sum = hn::MulAdd(run, load_first(plane(part) + at, count), sums[part][0]);
            sums[part][0] = sums[part][1];
            sums[part][1] = sum;
          }
        });
    const auto total = [&](int part) {
      return hn::GetLane(hn::SumOfLanes(Tag<Real>(), sums[part][0] + sums[part][1]));
    };
    if constexpr (kIsComplex<T>) {
      finish(matrix, i, {total(0), total(1)});
      x_[n_ + i] = conjugate(x_[i]);
      x_[2 * n_ + i] = {x_[i].im, x_[i].re};
    } else {
      finish(matrix, i, total(0));
      x_[n_ + i] = x_[i];
    }
  }

  HWY_INLINE void take_column(View matrix, int64_t i, bool descends) const {
    T taken = x_[n_ + i];
    if constexpr (kIsComplex<T>) taken = taken + T{-x_[2 * n_ + i].im, x_[2 * n_ + i].re};
    finish(matrix, i, taken);
    Vector<Real> known[kParts] = {R::splat(real_part(x_[i]))};
    if constexpr (kIsComplex<T>) known[1] = R::splat(x_[i].im);
    for_each_run(&matrix(0, i), matrix.row_stride, i, !descends,
                 [&](int64_t at, Vector<Real> run, int64_t count) {
                   for (int part = 0; part < kParts; ++part)
                     store_first(hn::MulAdd(run, known[part], load_first(plane(part) + at, count)),
                                 plane(part) + at, count);
                 });
  }

  // Finishes a group of unknowns, from what those before the group take from each.
  HWY_INLINE void finish_group(View matrix, int64_t first, int64_t step, T (&values)[kAtOnce]) const {
    const View square{&matrix(first, first), step * matrix.row_stride, step * matrix.column_stride};
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kAtOnce; ++i) {
      values[i] = x_[first + i * step] - values[i];
      CAULK_UNROLL_ON_CPU
      for (int j = 0; j < i; ++j) values[i] -= square(i, j) * values[j];
      if (!s_.has_unit_diagonal) values[i] *= reciprocal(square(i, i));
      x_[first + i * step] = values[i];
    }
  }

  HWY_INLINE void take_rows(View matrix, int64_t first, bool descends) const {
    const int64_t step = descends ? -1 : 1;
    Vector<Real> sums[kAtOnce];
    for (Vector<Real>& sum : sums) sum = R::splat(0);
    for_each_run(&matrix(first, 0), 1, first, descends, [&](int64_t at, Vector<Real> /*run*/, int64_t count) {
      const Vector<Real> known = load_first(plane(0) + at, count);
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < kAtOnce; ++i)
        sums[i] = hn::MulAdd(load_first(&matrix(first + i * step, at), count), known, sums[i]);
    });
    T values[kAtOnce];
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kAtOnce; ++i) values[i] = hn::GetLane(hn::SumOfLanes(Tag<Real>(), sums[i]));
    finish_group(matrix, first, step, values);
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kAtOnce; ++i) x_[n_ + first + i * step] = values[i];
  }

  // The sums are loaded and stored once for all of them.
  HWY_INLINE void take_columns(View matrix, int64_t first, bool descends) const {
    const int64_t step = descends ? -1 : 1;
    T values[kAtOnce];
    CAULK_UNROLL_ON_CPU
    for (int j = 0; j < kAtOnce; ++j) values[j] = x_[n_ + first + j * step];
    finish_group(matrix, first, step, values);
    const int64_t last = first + (kAtOnce - 1) * step;
    for_each_run(&matrix(0, last), 1, last, !descends, [&](int64_t at, Vector<Real> /*run*/, int64_t count) {
      Vector<Real> sum = load_first(plane(0) + at, count);
      CAULK_UNROLL_ON_CPU
      for (int j = 0; j < kAtOnce; ++j)
        sum = hn::MulAdd(load_first(&matrix(at, first + j * step), count), R::splat(values[j]), sum);
      store_first(sum, plane(0) + at, count);
    });
  }

  const cholesky::Solving& s_;
  int64_t n_;
  T* x_;  // The planes follow it.
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
