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

  static HWY_INLINE Value constant(double value) { return hn::Set(Tag<Real>(), static_cast<Real>(value)); }

  static HWY_INLINE Value sigmoid(Value x) {
    const Value bounded = at_most(max(hn::Neg(x), constant(-kLimit)), constant(kLimit));
    return constant(1) / (constant(2) + exp_minus_one(bounded));
  }

  static HWY_INLINE Value tanh(Value x) {
    const Value e = exp_minus_one(max(constant(-2) * hn::Abs(x), constant(-kLimit)));
    return hn::CopySign(e / (constant(2) + e), x);
  }

  static HWY_INLINE Value relu(Value x) { return hn::IfThenZeroElse(x < constant(0), x); }
  static HWY_INLINE Value max(Value x, Value least) { return hn::IfThenElse(x < least, least, x); }
  static HWY_INLINE Value copy_sign(Value magnitude, Value sign) { return hn::CopySign(magnitude, sign); }
  static HWY_INLINE Value step(Value x) { return hn::IfThenElseZero(x > constant(0), constant(1)); }

 private:
  static constexpr bool kIsFloat = std::is_same_v<Real, float>;
  static constexpr double kLimit = kIsFloat ? 80 : 700;  // keeps exp finite and normal
  static constexpr int kFractionBits = std::numeric_limits<Real>::digits - 1;

  // Of Taylor's series, whose next term is under half a unit in the last place.
  static constexpr int kDegree = kIsFloat ? 7 : 13;
  static constexpr auto kInverseFactorials = [] {
    std::array<double, kDegree + 1> values{1};
    for (int i = 1; i <= kDegree; ++i) values[i] = values[i - 1] / i;
    return values;
  }();

  static HWY_INLINE Value at_most(Value x, Value most) { return hn::IfThenElse(x > most, most, x); }

  // With x = n ln 2 + r, this is 2^n (e^r - 1) + (2^n - 1), which does not cancel near zero.
  static HWY_INLINE Value exp_minus_one(Value x) {
    // Adding this rounds to an integer, and leaves the exponent field of 2^n in the lowest bits.
    const Value shifter =
        constant(1.5 * (uint64_t{1} << kFractionBits) + std::numeric_limits<Real>::max_exponent - 1);
    const Value shifted = hn::MulAdd(x, constant(std::numbers::log2e), shifter);
    const Value n = shifted - shifter;
    const auto bits = hn::BitCast(hn::RebindToUnsigned<Tag<Real>>(), shifted);
    const Value power = hn::BitCast(Tag<Real>(), hn::ShiftLeft<kFractionBits>(bits));

    // The head of ln 2 has so few bits that its product with n is exact.
    constexpr double kHead = kIsFloat ? 0x1.62e4p-1 : 0x1.62e42feep-1;
    constexpr double kTail = kIsFloat ? std::numbers::ln2 - kHead : 0x1.a39ef35793c76p-33;
    const Value r = hn::NegMulAdd(n, constant(kTail), hn::NegMulAdd(n, constant(kHead), x));
    Value series = constant(kInverseFactorials[kDegree]);
    CAULK_UNROLL_ON_CPU
    for (int i = kDegree - 1; i >= 2; --i) series = hn::MulAdd(series, r, constant(kInverseFactorials[i]));
    return hn::MulAdd(power, hn::MulAdd(series, r * r, r), power - constant(1));
  }
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
