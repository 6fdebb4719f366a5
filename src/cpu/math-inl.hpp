// The functions that the equations in math/ need, on vectors. Each is correct to a few units in the last
// place, and a NaN stays one.
//
// Highway's own exp and tanh serve any argument, and are slower than these, which need only a bounded one.
#include <array>
#include <limits>
#include <numbers>
#include <type_traits>

#if defined(CAULK_CPU_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_MATH_INL
#undef CAULK_CPU_MATH_INL
#else
#define CAULK_CPU_MATH_INL
#endif

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

template <class Real>
struct VectorMath {
  using Value = Vector<Real>;
  using Mask = hn::Mask<Tag<Real>>;

  static HWY_INLINE Value constant(double value) { return hn::Set(Tag<Real>(), static_cast<Real>(value)); }

  static CAULK_INLINE_ON_CPU Value sigmoid(Value x) {
    const Exponential e = exp_of_minus<1>(at_most(max(x, constant(-kLimit)), constant(kLimit)));
    const Value denominator = e.even - e.odd;
    return denominator / hn::MulAdd(e.power, e.even + e.odd, denominator);
  }

  // (e - 1) / (e + 1) for e = exp 2|x|, arranged so that nothing cancels near zero.
  static CAULK_INLINE_ON_CPU Value tanh(Value x) {
    const Exponential e = exp_of_minus<2>(max(hn::Or(x, constant(-0.0)), constant(-kLimit / 2)));
    const Value excess = hn::MulSub(e.power, constant(0.5), constant(0.5));
    const Value sum = e.even + e.odd;
    return hn::CopySignToAbs(hn::MulAdd(excess, sum, e.odd) / hn::MulAdd(excess, sum, e.even), x);
  }

  static HWY_INLINE Value relu(Value x) { return hn::IfThenZeroElse(x < constant(0), x); }
  static HWY_INLINE Value max(Value x, Value least) {
    return kKeepsSecondIfNan ? hn::Max(least, x) : hn::IfThenElse(x < least, least, x);
  }
  static HWY_INLINE Value clamp(Value x, Value bound) { return at_most(max(x, hn::Neg(bound)), bound); }
  static HWY_INLINE Mask is_beyond(Value x, Value bound) { return hn::Abs(x) > bound; }
  static HWY_INLINE Value inverse_root(Value x) { return constant(1) / hn::Sqrt(x); }
  static HWY_INLINE Value copy_sign(Value magnitude, Value sign) { return hn::CopySign(magnitude, sign); }
  static HWY_INLINE Value step(Value x) { return hn::IfThenElseZero(x > constant(0), constant(1)); }
  static HWY_INLINE Value relu_slope(Value x) { return hn::IfThenElse(x > constant(0), constant(1), x); }
  static HWY_INLINE Mask is_zero(Value x) { return x == constant(0); }
  static HWY_INLINE Mask are_zero(Value x, Value y) { return hn::And(is_zero(x), is_zero(y)); }
  static HWY_INLINE Value unless(Mask mask, Value value) { return hn::IfThenZeroElse(mask, value); }

 private:
  static constexpr bool kIsFloat = std::is_same_v<Real, float>;
  static constexpr bool kKeepsSecondIfNan = HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4;  // of Min and Max
  static constexpr double kLimit = kIsFloat ? 80 : 690;  // keeps both sides of the division finite
  static constexpr int kFractionBits = std::numeric_limits<Real>::digits - 1;

  // Of the Pade approximant to exp, whose error up to ln 2 / 2 is under half a unit in the last place.
  static constexpr int kDegree = kIsFloat ? 3 : 6;
  static constexpr int kEvenDegree = kDegree / 2 * 2;

  // Its numerator for exp(-kScale r), divided by the last even coefficient.
  template <int kScale>
  static constexpr auto kNumerator = [] {
    std::array<double, kDegree + 1> terms{1};
    for (int i = 1; i <= kDegree; ++i)
      terms[i] = -terms[i - 1] * kScale * (kDegree - i + 1) / (i * (2 * kDegree - i + 1));
    for (const double last = terms[kEvenDegree]; double& term : terms) term /= last;
    return terms;
  }();

  // power (even + odd) / (even - odd). Both functions divide anyway, so the division is free.
  struct Exponential {
    Value power, even, odd;
  };

  // exp(-kScale x), for a power of two that the constants absorb.
  template <int kScale>
  static HWY_INLINE Exponential exp_of_minus(Value x) {
    constexpr auto& kTerms = kNumerator<kScale>;
    // Adding this rounds to an integer, and leaves the exponent field of the power in the lowest bits.
    const Value shifter =
        constant(1.5 * (uint64_t{1} << kFractionBits) + std::numeric_limits<Real>::max_exponent - 1);
    const Value shifted = hn::MulAdd(x, constant(-kScale * std::numbers::log2e), shifter);
    const auto bits = hn::BitCast(hn::RebindToUnsigned<Tag<Real>>(), shifted);
    const Value r = remainder<kScale>(x, shifted - shifter);

    const Value square = r * r;
    Value even = square + constant(kTerms[kEvenDegree - 2]);
    for (int i = kEvenDegree - 4; i >= 0; i -= 2) even = hn::MulAdd(even, square, constant(kTerms[i]));
    constexpr int kOddDegree = (kDegree - 1) | 1;
    Value odd = constant(kTerms[kOddDegree]);
    for (int i = kOddDegree - 2; i >= 1; i -= 2) odd = hn::MulAdd(odd, square, constant(kTerms[i]));
    return {hn::BitCast(Tag<Real>(), hn::ShiftLeft<kFractionBits>(bits)), even, odd * r};
  }

  // x + n ln 2 / kScale. The nearest float is within 2^-28 of ln 2, so one fused step is enough for it.
  template <int kScale>
  static HWY_INLINE Value remainder(Value x, Value n) {
    if constexpr (kIsFloat && HWY_NATIVE_FMA) return hn::MulAdd(n, constant(std::numbers::ln2 / kScale), x);
    // The head has so few bits that its product with n is exact.
    constexpr double kHead = kIsFloat ? 0x1.62e4p-1 : 0x1.62e42feep-1;
    constexpr double kTail = kIsFloat ? std::numbers::ln2 - kHead : 0x1.a39ef35793c76p-33;
    return hn::MulAdd(n, constant(kTail / kScale), hn::MulAdd(n, constant(kHead / kScale), x));
  }

  static HWY_INLINE Value at_most(Value x, Value most) {
    return kKeepsSecondIfNan ? hn::Min(most, x) : hn::IfThenElse(x > most, most, x);
  }
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
