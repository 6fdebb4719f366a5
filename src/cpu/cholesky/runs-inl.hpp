// A run of neighbouring elements as one value: a vector of real numbers, or a single complex one.
#include <cstdint>

#include "math/scalar.hpp"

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
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
