// What a Precision means to a kernel: its element, its activations, and its product of two fragments.
#pragma once

#include <type_traits>

#include "gpu/nvidia/ptx.cuh"
#include "gpu/nvidia/rnn/precision.hpp"
#include "gpu/portable/rnn/cell.cuh"

// A large lambda that became a call would take its arrays out of the registers.
#define CAULK_INLINED __attribute__((always_inline))

namespace caulk::gpu::nvidia {

inline constexpr int kLanes = 32;

CAULK_DEVICE int lane_index() { return static_cast<int>(threadIdx.x) % kLanes; }
CAULK_DEVICE int warp_index() { return static_cast<int>(threadIdx.x) / kLanes; }
// PTX calls the next two groupID and threadID_in_group. Comments here call them g and q.
CAULK_DEVICE int lane_group() { return lane_index() / 4; }
CAULK_DEVICE int lane_place() { return lane_index() % 4; }

// As exact as 16-bit gates are, at one special-function instruction each.
struct FastMath : ExactMath<float> {
  static CAULK_DEVICE float tanh(float x) { return ptx::tanh_approx(x); }
  static CAULK_DEVICE float sigmoid(float x) { return fmaf(0.5F, tanh(0.5F * x), 0.5F); }
};

// Stands for the bound in code that is compiled for sweeps with none.
struct NoClip {};

// Clipping lies on the path from one step to the next, where it then costs one instruction, or none.
template <class Activations>
struct WithShortClamp : Activations {
  using Activations::is_beyond;
  static CAULK_DEVICE bool is_beyond(float /*x*/, NoClip /*none*/) { return false; }
  static CAULK_DEVICE float clamp(float x, NoClip /*none*/) { return x; }
  static CAULK_DEVICE float clamp(float x, float bound) { return ptx::clamp(x, bound); }
};

// The *forms* are clipping, recurrent dropout and c at every step. Where a step is so short that they would
// slow a sweep that has none, a kernel has its step twice: with them and without.
template <bool kHasForms>
CAULK_DEVICE auto clip_of(const rnn::CellShape& shape) {
  if constexpr (kHasForms) {
    return shape.clip.narrow;
  } else {
    return NoClip{};
  }
}

// The Marks of each of a thread's rows, in one register.
struct StepFlags {
  static constexpr uint32_t kActive = 1, kCleared = 2, kPasses = 4;
  uint32_t bits;

  static CAULK_DEVICE uint32_t bits_of(Marks marks, int j) {
    return ((marks.is_active ? kActive : 0) | (marks.is_cleared ? kCleared : 0) |
            (marks.passes ? kPasses : 0))
           << 3 * j;
  }
  CAULK_DEVICE StepFlags without_first_row() const { return {bits >> 3}; }
  CAULK_DEVICE Marks of_row(int j) const {
    return {(bits & kActive << 3 * j) != 0, (bits & kCleared << 3 * j) != 0, (bits & kPasses << 3 * j) != 0};
  }
};

// What tensor cores ignore of an fp32 word is its remainder.
inline constexpr uint32_t kTf32Bits = 0xFFFFE000;

CAULK_DEVICE uint32_t remainder_of(uint32_t word, uint32_t taken = kTf32Bits) {
  return __float_as_uint(__uint_as_float(word) - __uint_as_float(word & taken));
}
CAULK_DEVICE uint2 remainder_of(uint2 b, uint32_t taken = kTf32Bits) {
  return {remainder_of(b.x, taken), remainder_of(b.y, taken)};
}
CAULK_DEVICE uint4 remainder_of(uint4 a, uint32_t taken = kTf32Bits) {
  return {remainder_of(a.x, taken), remainder_of(a.y, taken), remainder_of(a.z, taken),
          remainder_of(a.w, taken)};
}

// A weight as fragments hold it: rounded to nearest where the tensor cores would cut it short.
template <class T>
CAULK_DEVICE T packed_weight(T given, Precision precision) {
  if constexpr (std::is_same_v<T, float>) {
    if (precision == Precision::kTf32) return ptx::round_to_tf32(given);
  }
  return given;
}

template <Precision kPrecision>
struct Arithmetic {
  static constexpr bool kIs16Bit = is_16_bit(kPrecision);
  static constexpr bool kIsSplit = kPrecision == Precision::kSplitTf32;
  static constexpr int kKTileTerms = k_tile_terms(kPrecision);
  using T =
      std::conditional_t<kIs16Bit, std::conditional_t<kPrecision == Precision::kHalf, Half, BFloat16>, float>;
  using Math = WithShortClamp<std::conditional_t<kIs16Bit, FastMath, BranchlessMath>>;

  // A factor of the product, rounded to nearest where the tensor cores would cut it short.
  static CAULK_DEVICE T factor(float value) {
    if constexpr (kPrecision == Precision::kTf32) value = ptx::round_to_tf32(value);
    return narrow<T>(value);
  }

  // Split in two, an infinite h would give NaN. The largest finite one saturates the gates just as it
  // should. A ReLU has no gates, and must not hide an overflow.
  template <CellKind kKind>
  static CAULK_DEVICE float operand_of(float h) {
    return kIsSplit && kKind != CellKind::kRelu ? ptx::clamp_to_finite(h) : h;
  }

  // d += a b. The product of both remainders is too small to count.
  static CAULK_DEVICE void multiply(float (&d)[4], const uint4& a, const uint2& b,
                                    uint32_t taken = kTf32Bits) {
    if constexpr (kIsSplit) {
      ptx::mma<T>(d, remainder_of(a, taken), b);
      ptx::mma<T>(d, a, remainder_of(b));
    }
    ptx::mma<T>(d, a, b);
  }
};

}  // namespace caulk::gpu::nvidia
