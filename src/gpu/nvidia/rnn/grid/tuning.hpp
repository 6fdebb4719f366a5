// The grid kernels' measured choices, for an H200 and CUDA 13.0. None of them affects what is computed.
// costs.cpp has the times from which planning decides whether to use them.
#pragma once

#include <algorithm>
#include <cstddef>

namespace caulk::gpu::nvidia::grid {

inline constexpr int kWarps = 8;
// A crew's slice of the batch has at most this many tiles.
inline constexpr int kMostTiles = 8;
// A warp keeps the weights of this many K tiles in registers.
inline constexpr int kRegisterKTiles = 4;
// A block takes at most this much shared memory for all but its weights.
inline constexpr std::size_t kOwnSharedBytes = std::size_t{99} << 10;
// A read that missed L2 would hold up the messages queued behind it, so inputs are called there this early.
inline constexpr int kPrefetchSteps = 2;

// What a thread's registers hold without a spill.
template <class Arithmetic, int kGates, bool kIsBackward>
struct RegisterBudget {
  // Split products need more registers, and so does the code for every GPU but Hopper.
#if __CUDA_ARCH__ == 900
  static constexpr bool kIsTight = Arithmetic::kIsSplit;
#else
  static constexpr bool kIsTight = Arithmetic::kIsSplit || kGates > 1;
#endif

  // The rest of the first kRegisterKTiles K tiles lie in shared memory, so this is the same on every GPU.
  static constexpr int kFragments =
      std::min(kRegisterKTiles * 2 * kGates, Arithmetic::kIsSplit && !kIsBackward ? 29 : 30);

  // Each check of the operand's tags stalls a warp, so it checks this many K tiles at once.
  static constexpr int kCheckedOfHalfATile = kIsTight ? 1 : kRegisterKTiles;
  static constexpr int kCheckedOfATile =
      kIsTight || (kIsBackward && kGates == 4 && Arithmetic::kIs16Bit) ? 1 : 2;

  static constexpr bool kHoldsSharesThroughAProduct = !kIsTight;
};

}  // namespace caulk::gpu::nvidia::grid
