// One right-hand side at a time, with vectors along the triangle's contiguous lines. Where those are the
// system's rows, an unknown takes a dot product. Otherwise it is added to the sums of all later equations.
#include <algorithm>
#include <cstdint>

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
  static constexpr int kColumnsAtOnce = 4;

 public:
  static constexpr int64_t kVectorsOfScratch = 1 + kParts;

  static bool takes(const cholesky::Solving& s) {
    constexpr int64_t kMostSides = 2;
    const bool has_lines = std::min(s.factor.row_stride, s.factor.column_stride) <= 1;
    return s.right_sides <= kMostSides && (has_lines || !kIsComplex<T>);
  }

  LoneSide(const cholesky::Job& job, T* memory) : s_(job.solving), n_(job.n), x_(memory) {}

  HWY_NOINLINE void run(int64_t index) const {
    const View factor = cholesky::view_of<const T>(s_.factor, index);
    const View b = cholesky::view_of<const T>(s_.b, index);
    const auto x = cholesky::view_of<T>(s_.x, index);
    for (int64_t side = 0; side < s_.right_sides; ++side) {
      for (int64_t i = 0; i < n_; ++i) x_[i] = s_.adjusted(b(i, side));
      if (s_.ascends) substitute(factor, false);
      if (s_.log_densities != nullptr) static_cast<Real*>(s_.log_densities)[index] = log_density(factor);
      if (s_.descends) {
        conjugate_unknowns();
        substitute(factor.transposed(), true);
        conjugate_unknowns();
      }
      for (int64_t i = 0; i < n_; ++i) x(i, side) = s_.adjusted(x_[i]);
    }
  }

 private:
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

  HWY_NOINLINE HWY_FLATTEN void substitute(View matrix, bool descends) const {
    const bool by_columns = matrix.is_column_major();
    if (by_columns) std::fill_n(x_ + n_, kParts * n_, T{});
    int64_t turn = 0;
    if constexpr (!kIsComplex<T>) {
      for (; by_columns && turn + kColumnsAtOnce <= n_; turn += kColumnsAtOnce)
        take_columns(matrix, descends ? n_ - 1 - turn : turn, descends);
    }
    for (; turn < n_; ++turn) {
      const int64_t i = descends ? n_ - 1 - turn : turn;
      by_columns ? take_column(matrix, i, descends) : take_row(matrix, i, descends);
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

  // The sums are loaded and stored once for all of them.
  HWY_INLINE void take_columns(View matrix, int64_t first, bool descends) const {
    const auto column = [&](int64_t turn) { return descends ? first - turn : first + turn; };
    Vector<Real> known[kColumnsAtOnce];
    CAULK_UNROLL_ON_CPU
    for (int turn = 0; turn < kColumnsAtOnce; ++turn) {
      const int64_t i = column(turn);
      T taken = x_[n_ + i];
      for (int before = 0; before < turn; ++before) taken += matrix(i, column(before)) * x_[column(before)];
      finish(matrix, i, taken);
      known[turn] = R::splat(x_[i]);
    }
    const int64_t last = column(kColumnsAtOnce - 1);
    for_each_run(&matrix(0, last), matrix.row_stride, last, !descends,
                 [&](int64_t at, Vector<Real> run, int64_t count) {
                   Vector<Real> sum = run * known[kColumnsAtOnce - 1];
                   CAULK_UNROLL_ON_CPU
                   for (int turn = 0; turn + 1 < kColumnsAtOnce; ++turn)
                     sum = hn::MulAdd(R::gather(&matrix(at, column(turn)), matrix.row_stride, count),
                                      known[turn], sum);
                   store_first(sum + load_first(plane(0) + at, count), plane(0) + at, count);
                 });
  }

  const cholesky::Solving& s_;
  int64_t n_;
  T* x_;  // The planes follow it.
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
