// Element types, and the way from a run-time type to a template argument.
#pragma once

#include <cstdint>
#include <type_traits>

#include "caulk/caulk.h"

namespace caulk {

enum class Dtype : caulk_dtype { kF32 = CAULK_F32, kF16 = CAULK_F16, kBF16 = CAULK_BF16, kF64 = CAULK_F64 };

// Storage only. Each back end converts with its own instructions.
struct Half {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

// The type in which sums and states of T are kept.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

constexpr Dtype wide(Dtype dtype) { return dtype == Dtype::kF64 ? Dtype::kF64 : Dtype::kF32; }

// Calls `function.template operator()<T>()`.
template <class Function>
constexpr auto with_type(Dtype dtype, Function function) {
  switch (dtype) {
    case Dtype::kF16: return function.template operator()<Half>();
    case Dtype::kBF16: return function.template operator()<BFloat16>();
    case Dtype::kF64: return function.template operator()<double>();
    case Dtype::kF32: break;
  }
  return function.template operator()<float>();
}

constexpr int size_of(Dtype dtype) {
  return with_type(dtype, []<class T>() { return static_cast<int>(sizeof(T)); });
}

constexpr const char* name_of(Dtype dtype) {
  switch (dtype) {
    case Dtype::kF16: return "fp16";
    case Dtype::kBF16: return "bf16";
    case Dtype::kF64: return "fp64";
    case Dtype::kF32: break;
  }
  return "fp32";
}

}  // namespace caulk
