// Between double and each element type, by arithmetic alone, so as to share nothing with the library's
// conversions.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

#include "caulk/caulk.h"

namespace caulk::test {

struct Format16 {
  int fraction_bits, bias;
  [[nodiscard]] constexpr int infinity() const { return (2 * bias + 1) << fraction_bits; }
};
inline constexpr Format16 kHalfFormat{10, 15};
inline constexpr Format16 kBFloat16Format{7, 127};

inline double decode16(Format16 format, std::uint16_t bits) {
  const int magnitude = bits & 0x7FFF;
  if (magnitude > format.infinity()) return std::numeric_limits<double>::quiet_NaN();
  const int exponent = std::max(magnitude >> format.fraction_bits, 1);
  const int significand = magnitude - ((exponent - 1) << format.fraction_bits);
  const double value = magnitude == format.infinity()
                           ? std::numeric_limits<double>::infinity()
                           : std::ldexp(significand, exponent - format.bias - format.fraction_bits);
  return bits == magnitude ? value : -value;
}

// To nearest, ties to even.
inline std::uint16_t encode16(Format16 format, double value) {
  if (std::isnan(value)) return 0x7FFF;
  const int exponent = std::clamp(std::ilogb(value), 1 - format.bias, format.bias + 1);
  const double significand = std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - exponent));
  const double magnitude = std::min<double>(
      significand + ((exponent + format.bias - 1) << format.fraction_bits), format.infinity());
  return static_cast<std::uint16_t>(static_cast<int>(magnitude) | (std::signbit(value) ? 0x8000 : 0));
}

inline int bytes_of(caulk_dtype dtype) {
  if (dtype == CAULK_F64) return 8;
  return dtype == CAULK_F32 ? 4 : 2;
}

inline void encode(caulk_dtype dtype, double value, std::byte* to) {
  const auto put = [to](auto element) { std::memcpy(to, &element, sizeof(element)); };
  if (dtype == CAULK_F64) return put(value);
  if (dtype == CAULK_F32) return put(static_cast<float>(value));
  put(encode16(dtype == CAULK_F16 ? kHalfFormat : kBFloat16Format, value));
}

inline double decode(caulk_dtype dtype, const std::byte* from) {
  const auto get = [from](auto element) {
    std::memcpy(&element, from, sizeof(element));
    return element;
  };
  if (dtype == CAULK_F64) return get(0.0);
  if (dtype == CAULK_F32) return get(0.0F);
  return decode16(dtype == CAULK_F16 ? kHalfFormat : kBFloat16Format, get(std::uint16_t{}));
}

inline double rounded(caulk_dtype dtype, double value) {
  std::byte element[8];
  encode(dtype, value, element);
  return decode(dtype, element);
}

}  // namespace caulk::test
