// One real matrix in each lane of a vector, so that no lane waits for another however small they are. The
// matrices are interleaved by transposing a run of each, and keep the orientation that the input has.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "ops/cholesky/job.hpp"

#if defined(CAULK_CPU_CHOLESKY_LANES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_CHOLESKY_LANES_INL
#undef CAULK_CPU_CHOLESKY_LANES_INL
#else
#define CAULK_CPU_CHOLESKY_LANES_INL
#endif

#include <hwy/contrib/math/math-inl.h>

#include "cpu/cholesky/runs-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

template <class T>
class LaneFactorer {
  using R = Runs<T>;
  static constexpr int64_t kWidth = R::kCount;

 public:
  static constexpr int64_t kMatricesAtOnce = kWidth;
  static int64_t elements_for(int n) { return n * pitch_for(n) * kWidth; }

  LaneFactorer(int n, T* memory) : n_(n), memory_(memory) {}

  HWY_FLATTEN void run(const cholesky::Factoring& f, int64_t first, int64_t count) const {
    const Batch<const T> a(f.a, first, count);
    const Interleaved ours = oriented_as(f.a);
    read(a, a.first, ours, false);
    if (f.symmetrizes) read(a, a.first.transposed(), ours, true);

    Vector<T> jitter = R::splat(static_cast<T>(f.jitter));
    if (f.jitters != nullptr) jitter += load_first(static_cast<const T*>(f.jitters) + first, count);
    for (int column = 0; column < n_; ++column) finish_column(ours, column, jitter);

    if (f.reports()) report(f, first, count, ours);
    write(Batch<T>(f.factor, first, count), ours, f.zeroes_upper);
  }

  // One right-hand side at a time, with the factors that `run` has just left if the job made them. `x` has
  // room for n vectors.
  HWY_NOINLINE HWY_FLATTEN void solve(const cholesky::Job& job, int64_t first, int64_t count, T* x) const {
    const cholesky::Solving& s = job.solving;
    const Interleaved ours = oriented_as(job.factors ? job.factoring.a : s.factor);
    if (!job.factors) {
      const Batch<const T> factors(s.factor, first, count);
      read(factors, factors.first, ours, false);
    }
    const Batch<const T> sides(s.b, first, count);
    const Batch<T> solutions(s.x, first, count);
    for (int64_t side = 0; side < s.right_sides; ++side) {
      read_span(sides, {side * s.b.column_stride, s.b.row_stride, x, kWidth, n_}, false);
      for (int i = 0; s.ascends && i < n_; ++i) eliminate(s, ours, x, i, i + 1, n_);
      if (s.log_densities != nullptr)
        store_first(log_density(ours, x), static_cast<T*>(s.log_densities) + first, count);
      for (int i = n_ - 1; s.descends && i >= 0; --i) eliminate(s, ours.transposed(), x, i, 0, i);
      write_span(solutions, {side * s.x.column_stride, s.x.row_stride, x, kWidth, n_});
    }
  }

 private:
  // Its entries are vectors.
  using Interleaved = cholesky::MatrixView<T>;

  // Spare lanes repeat the last matrix.
  template <class Element>
  struct Batch {
    cholesky::MatrixView<Element> first;
    Element* data[kWidth];
    int64_t count;
    uint64_t bytes_to_next;  // from each matrix to the one in its lane next time, if that is known

    template <class Matrices>
    Batch(const Matrices& matrices, int64_t index, int64_t matrix_count)
        : first(cholesky::view_of<Element>(matrices, index)),
          count(matrix_count),
          bytes_to_next(matrices.pointers != nullptr ? 0 : matrices.batch_stride * sizeof(T) * kWidth) {
      for (int64_t lane = 0; lane < kWidth; ++lane)
        data[lane] = cholesky::view_of<Element>(matrices, index + std::min(lane, count - 1)).data;
    }

    // The processor does not foresee so many short streams by itself.
    [[nodiscard]] HWY_INLINE Element* at_and_prefetch_next(int lane, int64_t offset) const {
      const std::uintptr_t next = reinterpret_cast<std::uintptr_t>(data[lane] + offset) + bytes_to_next;
      __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);  // NOLINT(performance-no-int-to-ptr)
      return data[lane] + offset;
    }
  };

  // Evenly spaced entries, in the caller's matrices and in ours.
  struct Span {
    int64_t offset, stride;
    T* ours;
    int64_t our_stride;
    int64_t count;
  };

  // Lines no longer than a run lie end to end. Longer ones are odd, so that they fall into different cache
  // sets.
  static int64_t pitch_for(int64_t n) { return n <= kWidth ? n : n | 1; }

  // Whether one span can take both triangles, which wastes less of each run than a span a line.
  template <class View>
  [[nodiscard]] bool is_one_span(const View& view, const Interleaved& ours) const {
    return n_ <= kWidth && view.row_stride * kWidth == ours.row_stride &&
           view.column_stride * kWidth == ours.column_stride;
  }

  template <class View>
  [[nodiscard]] Span span_of(const View& view, const Interleaved& ours, bool is_whole, int64_t line) const {
    if (is_whole) return {0, 1, memory_, kWidth, n_ * n_};
    if (view.is_column_major())
      return {&view(line, line) - view.data, view.row_stride, &ours(line, line), ours.row_stride, n_ - line};
    return {line * view.row_stride, view.column_stride, &ours(line, 0), ours.column_stride, line + 1};
  }

  // Ours, in the orientation of the caller's.
  [[nodiscard]] Interleaved oriented_as(const caulk_const_matrices& given) const {
    const Interleaved rows{memory_, pitch_for(n_) * kWidth, kWidth};
    return given.row_stride < given.column_stride ? rows.transposed() : rows;
  }

  static HWY_INLINE void read_span(const Batch<const T>& batch, const Span& span, bool is_adjoint) {
    for (int64_t done = 0; done < span.count; done += kWidth) {
      Vector<T> block[kWidth];
      CAULK_UNROLL_ON_CPU
      for (int lane = 0; lane < kWidth; ++lane) {
        block[lane] = R::gather(batch.at_and_prefetch_next(lane, span.offset + done * span.stride),
                                span.stride, span.count - done);
      }
      R::transpose(block);
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < kWidth; ++i) {
        if (done + i < span.count)
          merge_input(block[i], is_adjoint, span.ours + (done + i) * span.our_stride);
      }
    }
  }

  HWY_NOINLINE HWY_FLATTEN void read(const Batch<const T>& batch, cholesky::MatrixView<const T> view,
                                     Interleaved ours, bool is_adjoint) const {
    const bool is_whole = is_one_span(view, ours);
    for (int64_t line = 0; line < (is_whole ? 1 : n_); ++line)
      read_span(batch, span_of(view, ours, is_whole, line), is_adjoint);
  }

  static HWY_INLINE void write_span(const Batch<T>& batch, const Span& span) {
    for (int64_t next = 0; next < span.count; next += kWidth) {
      const int64_t done = start_of_run<T>(next, 0, span.count);
      Vector<T> block[kWidth];
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < kWidth; ++i)
        block[i] = load(span.ours + std::min(done + i, span.count - 1) * span.our_stride);
      R::transpose(block);
      CAULK_UNROLL_ON_CPU
      for (int lane = 0; lane < kWidth; ++lane) {
        if (lane < batch.count)
          R::scatter(block[lane], batch.at_and_prefetch_next(lane, span.offset + done * span.stride),
                     span.stride, span.count - done);
      }
    }
  }

  HWY_NOINLINE HWY_FLATTEN void write(const Batch<T>& batch, Interleaved ours, bool zeroes_upper) const {
    const bool is_whole = zeroes_upper && is_one_span(batch.first, ours);
    for (int64_t row = 0; row < n_ && is_whole; ++row) {
      for (int64_t column = row + 1; column < n_; ++column) store(R::splat(0), &ours(row, column));
    }
    for (int64_t line = 0; line < (is_whole ? 1 : n_); ++line)
      write_span(batch, span_of(batch.first, ours, is_whole, line));
    for (int64_t lane = 0; lane < batch.count && zeroes_upper && !is_whole; ++lane) {
      zero_upper<T>({batch.data[lane], batch.first.row_stride, batch.first.column_stride}, n_);
    }
  }

  // A failed matrix has NaN among its unknowns, whatever the logarithm makes of its diagonal.
  HWY_INLINE Vector<T> log_density(Interleaved ours, const T* whitened) const {
    Vector<T> sum = R::splat(n_ * cholesky::kLogRootTwoPi<T>);
    for (int i = 0; i < n_; ++i) {
      const Vector<T> value = load(whitened + i * kWidth);
      sum += hn::MulAdd(R::scaled(value, 0.5), value, hn::Log(Tag<T>(), load(&ours(i, i))));
    }
    return hn::Neg(sum);
  }

  // Finishes unknown i, and takes it out of the equations from `first` to `end`.
  static HWY_INLINE void eliminate(const cholesky::Solving& s, Interleaved matrix, T* x, int i, int first,
                                   int end) {
    Vector<T> known = load(x + i * kWidth);
    if (!s.has_unit_diagonal) known *= R::splat(1) / load(&matrix(i, i));
    store(known, x + i * kWidth);
    for (int k = first; k < end; ++k)
      store(hn::NegMulAdd(load(&matrix(k, i)), known, load(x + k * kWidth)), x + k * kWidth);
  }

  // The entries of kCount rows in a column, less their products with that column's own row.
  template <int kCount>
  static HWY_INLINE void finish_rows(Interleaved ours, int first, int column, Vector<T> scale) {
    Vector<T> sums[kCount];
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kCount; ++i) sums[i] = load(&ours(first + i, column));
    for (int64_t k = 0; k < column; ++k) {
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < kCount; ++i)
        sums[i] = hn::NegMulAdd(load(&ours(first + i, k)), load(&ours(column, k)), sums[i]);
    }
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kCount; ++i) store(sums[i] * scale, &ours(first + i, column));
  }

  HWY_INLINE void finish_column(Interleaved ours, int column, Vector<T> jitter) const {
    Vector<T> pivot = load(&ours(column, column)) + jitter;
    for (int64_t k = 0; k < column; ++k)
      pivot = hn::NegMulAdd(load(&ours(column, k)), load(&ours(column, k)), pivot);
    const auto is_good = hn::And(pivot > R::splat(0), pivot <= R::splat(std::numeric_limits<T>::max()));
    const Vector<T> root = hn::IfThenElse(is_good, hn::Sqrt(hn::Abs(pivot)), R::splat(not_a_number<T>()));
    store(root, &ours(column, column));
    const Vector<T> inverse = R::splat(1) / root;
    int row = column + 1;
    for (; row + 6 <= n_; row += 6) finish_rows<6>(ours, row, column, inverse);
    for (; row + 2 <= n_; row += 2) finish_rows<2>(ours, row, column, inverse);
    if (row < n_) finish_rows<1>(ours, row, column, inverse);
  }

  // Every pivot after a failed one fails too, so the last says whether any did.
  HWY_INLINE void report(const cholesky::Factoring& f, int64_t first, int64_t count, Interleaved ours) const {
    const auto has_failed = hn::IsNaN(load(&ours(n_ - 1, n_ - 1)));
    const Vector<T> nan = R::splat(not_a_number<T>());
    if (f.log_determinants != nullptr) {
      Vector<T> sum = R::splat(0);
      for (int i = 0; i < n_; ++i)
        sum += hn::Log(Tag<T>(), hn::IfThenElse(has_failed, R::splat(1), load(&ours(i, i))));
      store_first(hn::IfThenElse(has_failed, nan, sum + sum), static_cast<T*>(f.log_determinants) + first,
                  count);
    }
    if (f.statuses != nullptr) std::fill_n(f.statuses + first, count, 0);
    if (hn::AllFalse(Tag<T>(), has_failed)) return;
    for (int row = n_ - 1; row >= 0; --row) {
      for (int64_t lane = 0; lane < count && f.statuses != nullptr; ++lane) {
        if (std::isnan((&ours(row, row))[lane])) f.statuses[first + lane] = row + 1;
      }
      for (int column = 0; column <= row && f.fills_failures; ++column) {
        store(hn::IfThenElse(has_failed, nan, load(&ours(row, column))), &ours(row, column));
      }
    }
  }

  int n_;
  T* memory_;
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
