// A long sum is kept as two numbers, so that its error does not grow with its length. Terms are added to the
// *sum*, and every so often a *carry* moves that into the *total*. What the total has no bits for stays in
// the sum, and joins the next terms.
#pragma once

#include <cmath>
#include <cstdint>

#include "base/inline.hpp"

namespace caulk {

enum class Carry : std::uint8_t {
  kFirst,  // The total may hold anything before it.
  kNext,
  kLast,  // It leaves the result in the sum.
};

// An infinite total leaves nothing behind, so that it does not become NaN.
template <class Real>
CAULK_INLINE void carry(Real& sum, Real& total) {
  const Real next = total + sum;
  const Real left = sum - (next - total);
  sum = std::isfinite(left) ? left : 0;
  total = next;
}

}  // namespace caulk
