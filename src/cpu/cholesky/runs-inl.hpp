// A run of neighbouring elements as one value: a vector of real numbers, or a single complex one.
#include <algorithm>
#include <cstdint>

#include "math/scalar.hpp"
#include "ops/cholesky/job.hpp"

#if defined(CAULK_CPU_CHOLESKY_RUNS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_CHOLESKY_RUNS_INL
#undef CAULK_CPU_CHOLESKY_RUNS_INL
#else
#define CAULK_CPU_CHOLESKY_RUNS_INL
#endif

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

template <class T>
struct Runs {
  using Value = Vector<T>;
  static constexpr int64_t kCount = kLanes<T>;

  static HWY_INLINE Value read(const T* from) { return load(from); }
  static HWY_INLINE void write(Value value, T* to) { store(value, to); }
  static HWY_INLINE Value splat(T value) { return hn::Set(Tag<T>(), value); }
  static HWY_INLINE Value minus_product(Value from, Value a, Value b) { return hn::NegMulAdd(a, b, from); }
  static HWY_INLINE Value scaled(Value value, T scale) { return value * splat(scale); }
  static HWY_INLINE Value conjugated(Value value) { return value; }

  // The first `count` of elements `stride` apart; the rest are zero.
  static HWY_INLINE Value gather(const T* from, int64_t stride, int64_t count) {
    return HWY_LIKELY(stride == 1) ? load_first(from, count) : gather_apart(from, stride, count);
  }

  static HWY_INLINE void scatter(Value value, T* to, int64_t stride, int64_t count) {
    return HWY_LIKELY(stride == 1) ? store_first(value, to, count) : scatter_apart(value, to, stride, count);
  }

  static HWY_INLINE void transpose(Value (&block)[kCount]) { transpose_square<T>(block); }

 private:
  static HWY_NOINLINE Value gather_apart(const T* from, int64_t stride, int64_t count) {
    T lanes[kCount] = {};
    for (int64_t i = 0; i < std::min(count, kCount); ++i) lanes[i] = from[i * stride];
    return load(lanes);
  }

  static HWY_NOINLINE void scatter_apart(Value value, T* to, int64_t stride, int64_t count) {
    T lanes[kCount];
    store(value, lanes);
    for (int64_t i = 0; i < std::min(count, kCount); ++i) to[i * stride] = lanes[i];
  }
};

template <class Real>
struct Runs<Complex<Real>> {
  using Value = Complex<Real>;
  static constexpr int64_t kCount = 1;

  static HWY_INLINE Value read(const Value* from) { return *from; }
  static HWY_INLINE void write(Value value, Value* to) { *to = value; }
  static HWY_INLINE Value splat(Value value) { return value; }
  static HWY_INLINE Value minus_product(Value from, Value a, Value b) { return from - a * b; }
  static HWY_INLINE Value scaled(Value value, Real scale) { return value * scale; }
  static HWY_INLINE Value conjugated(Value value) { return conjugate(value); }
  static HWY_INLINE Value gather(const Value* from, int64_t /*stride*/, int64_t count) {
    return count > 0 ? *from : Value{};
  }
  static HWY_INLINE void scatter(Value value, Value* to, int64_t /*stride*/, int64_t count) {
    if (count > 0) *to = value;
  }
  static HWY_INLINE void transpose(Value (& /*block*/)[1]) {}
};

// Writes a run of input, or for the adjoint's makes what is there the mean of the two.
template <class T>
HWY_INLINE void merge_input(typename Runs<T>::Value run, bool is_of_adjoint, T* to) {
  using R = Runs<T>;
  R::write(is_of_adjoint ? R::scaled(R::read(to), 0.5) + R::scaled(R::conjugated(run), 0.5) : run, to);
}

// Storing part of a run is slow without AVX-512, so the last run of a line overlaps the one before if it can.
template <class T>
HWY_INLINE int64_t start_of_run(int64_t next, int64_t first, int64_t end) {
  return std::max(first, std::min(next, end - Runs<T>::kCount));
}

template <class T>
void zero_upper(cholesky::MatrixView<T> factor, int64_t n) {
  using R = Runs<T>;
  const bool by_columns = factor.is_column_major();
  const cholesky::MatrixView<T> lines = by_columns ? factor.transposed() : factor;
  for (int64_t line = 0; line < n; ++line) {
    const int64_t end = by_columns ? line : n;
    const int64_t first = by_columns ? 0 : line + 1;
    for (int64_t next = first; next < end; next += R::kCount) {
      const int64_t i = start_of_run<T>(next, first, end);
      R::scatter(R::splat({}), &lines(line, i), lines.column_stride, end - i);
    }
  }
}

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
