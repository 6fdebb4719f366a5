#pragma once

#include <cmath>

#include "gpu/vendor/intrinsics.cuh"

namespace caulk::gpu {

// For the equations in math/. Correct to a few units in the last place.
template <class Real>
struct ExactMath {
  using Value = Real;
  static CAULK_DEVICE Real constant(double value) { return static_cast<Real>(value); }
  static CAULK_DEVICE Real sigmoid(Real x) { return 1 / (1 + std::exp(-x)); }
  static CAULK_DEVICE Real tanh(Real x) { return std::tanh(x); }
  static CAULK_DEVICE Real relu(Real x) { return x < 0 ? 0 : x; }  // keeps a NaN
  static CAULK_DEVICE Real max(Real x, Real y) { return x < y ? y : x; }
  static CAULK_DEVICE bool is_beyond(Real x, Real bound) { return std::fabs(x) > bound; }
  static CAULK_DEVICE Real clamp(Real x, Real bound) {
    return is_beyond(x, bound) ? std::copysign(bound, x) : x;
  }
  static CAULK_DEVICE Real inverse_root(Real x) { return gpu::inverse_root(x); }
  static CAULK_DEVICE Real copy_sign(Real magnitude, Real sign) { return std::copysign(magnitude, sign); }
  static CAULK_DEVICE Real step(Real x) { return x > 0 ? 1 : 0; }
  static CAULK_DEVICE Real relu_slope(Real x) { return x > 0 ? 1 : x; }
  static CAULK_DEVICE bool is_zero(Real x) { return x == 0; }
  static CAULK_DEVICE bool are_zero(Real x, Real y) { return x == 0 && y == 0; }
  static CAULK_DEVICE Real unless(bool mask, Real value) { return mask ? 0 : value; }
};

// Within a few units in the last place, without the branches of a division or of the library's tanh.
struct BranchlessMath : ExactMath<float> {
  static CAULK_DEVICE float sigmoid(float x) { return logistic(x * -kLog2E); }

  // Near zero the exponential's form would cancel, so there it is the series.
  static CAULK_DEVICE float tanh(float x) {
    const float square = x * x;
    const float tail =
        fmaf(fmaf(fmaf(62.0F / 2835, square, -17.0F / 315), square, 2.0F / 15), square, -1.0F / 3);
    const float near = fmaf(x * square, tail, x);
    const float far = fmaf(-2, logistic(x * (2 * kLog2E)), 1);
    return select(square < 0.125F, near, far);
  }

 private:
  static constexpr float kLog2E = 1.442695041F;
  static CAULK_DEVICE float logistic(float power) { return reciprocal_approx(1 + exp2_approx(power)); }
};

}  // namespace caulk::gpu
