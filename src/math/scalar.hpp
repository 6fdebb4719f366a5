// Real and complex numbers behind one set of names, for host code and kernels alike.
#pragma once

#include <cmath>
#include <concepts>
#include <limits>
#include <type_traits>

#include "base/inline.hpp"
#include "caulk/caulk.h"

namespace caulk {

// Laid out as C's and C++'s, but with none of their recovery of infinities, which costs a call a product.
template <class Real>
struct Complex {
  Real re, im;

  friend CAULK_INLINE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
  friend CAULK_INLINE Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
  friend CAULK_INLINE Complex operator*(Complex a, Complex b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  friend CAULK_INLINE Complex operator*(Complex a, Real b) { return {a.re * b, a.im * b}; }
};

CAULK_INLINE auto real_part(std::floating_point auto x) { return x; }
CAULK_INLINE auto conjugate(std::floating_point auto x) { return x; }

template <class Real>
CAULK_INLINE Real real_part(Complex<Real> z) {
  return z.re;
}
template <class Real>
CAULK_INLINE Complex<Real> conjugate(Complex<Real> z) {
  return {z.re, -z.im};
}

template <class T>
using RealOf = decltype(real_part(T{}));

template <class T>
inline constexpr bool kIsComplex = !std::is_floating_point_v<T>;

template <class T>
CAULK_INLINE T from_real(RealOf<T> x) {
  if constexpr (kIsComplex<T>)
    return {x, 0};
  else
    return x;
}

CAULK_INLINE auto reciprocal(std::floating_point auto x) { return 1 / x; }

// By the ratio of the smaller part to the larger, so that no square overflows.
template <class Real>
CAULK_INLINE Complex<Real> reciprocal(Complex<Real> z) {
  const bool is_mostly_real = std::abs(z.re) >= std::abs(z.im);
  const Real larger = is_mostly_real ? z.re : z.im;
  const Real smaller = is_mostly_real ? z.im : z.re;
  const Real ratio = smaller / larger;
  const Real scale = 1 / (larger + smaller * ratio);
  return is_mostly_real ? Complex<Real>{scale, -ratio * scale} : Complex<Real>{ratio * scale, -scale};
}

template <class T>
CAULK_INLINE T not_a_number() {
  return from_real<T>(1) * std::numeric_limits<RealOf<T>>::quiet_NaN();
}

enum class Scalar : caulk_dtype { kF32 = CAULK_F32, kF64 = CAULK_F64, kC64 = CAULK_C64, kC128 = CAULK_C128 };

// Calls `function.template operator()<T>()`.
template <class Function>
constexpr auto with_scalar(Scalar scalar, Function function) {
  switch (scalar) {
    case Scalar::kF64: return function.template operator()<double>();
    case Scalar::kC64: return function.template operator()<Complex<float>>();
    case Scalar::kC128: return function.template operator()<Complex<double>>();
    case Scalar::kF32: break;
  }
  return function.template operator()<float>();
}

}  // namespace caulk
