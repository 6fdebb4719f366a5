// The ways in which tensor cores take a network's recurrent product. All of them sum in fp32.
#pragma once

#include <cstdint>

#include "base/dtype.hpp"
#include "base/inline.hpp"

namespace caulk::gpu::nvidia {

enum class Precision : std::uint8_t {
  kHalf,
  kBFloat16,
  kTf32,
  kSplitTf32,  // strict fp32: each factor is a TF32 number plus a TF32 remainder, 21 bits in all
};

CAULK_INLINE constexpr bool is_16_bit(Precision precision) { return precision <= Precision::kBFloat16; }

// Products are taken a *K tile* at a time: 64 bytes of terms, which is the K of two mma instructions.
CAULK_INLINE constexpr int k_tile_terms(Precision precision) { return is_16_bit(precision) ? 32 : 16; }

// Calls `function.template operator()<T>()`, with the type of its elements.
template <class Function>
constexpr auto with_element(Precision precision, Function function) {
  if (precision == Precision::kHalf) return function.template operator()<Half>();
  if (precision == Precision::kBFloat16) return function.template operator()<BFloat16>();
  return function.template operator()<float>();
}

// Calls `function.template operator()<kPrecision>()`.
template <class Function>
constexpr auto with_precision(Precision precision, Function function) {
  switch (precision) {
    case Precision::kBFloat16: return function.template operator()<Precision::kBFloat16>();
    case Precision::kTf32: return function.template operator()<Precision::kTf32>();
    case Precision::kSplitTf32: return function.template operator()<Precision::kSplitTf32>();
    case Precision::kHalf: break;
  }
  return function.template operator()<Precision::kHalf>();
}

}  // namespace caulk::gpu::nvidia
