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
  static CAULK_DEVICE Real copy_sign(Real magnitude, Real sign) { return std::copysign(magnitude, sign); }
  static CAULK_DEVICE Real step(Real x) { return x > 0 ? 1 : 0; }
};

}  // namespace caulk::gpu
