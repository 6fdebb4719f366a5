// Arithmetic on sizes, which are never negative. Overflow sticks at kOverflow, so one test at the end finds
// it.
#pragma once

#include <cstdint>
#include <limits>

#include "base/inline.hpp"

namespace caulk {

using std::int32_t;
using std::int64_t;
using std::uint32_t;
using std::uint64_t;

inline constexpr int64_t kOverflow = std::numeric_limits<int64_t>::max();

template <class... Sizes>
int64_t checked_product(Sizes... sizes) {
  int64_t result = 1;
  ((result = __builtin_mul_overflow(result, sizes, &result) ? kOverflow : result), ...);
  return result;
}

template <class... Sizes>
int64_t checked_sum(Sizes... sizes) {
  int64_t result = 0;
  ((result = __builtin_add_overflow(result, sizes, &result) ? kOverflow : result), ...);
  return result;
}

template <class Size, class Divisor>
CAULK_INLINE constexpr Size ceil_div(Size size, Divisor divisor) {
  return static_cast<Size>(size / divisor + (size % divisor != 0 ? 1 : 0));
}

// For sizes already known to be far from overflow.
template <class Size, class Multiple>
CAULK_INLINE constexpr Size round_up(Size size, Multiple multiple) {
  return static_cast<Size>(ceil_div(size, multiple) * multiple);
}

// The size of parts, none above `most`, that leaves no sliver at the end.
constexpr int64_t even_part(int64_t size, int64_t most, int64_t multiple = 1) {
  return size == 0 ? multiple : round_up(ceil_div(size, ceil_div(size, most)), multiple);
}

}  // namespace caulk
