// What a sweep's thread can afford to hold: as much as fits its registers without a spill.
#pragma once

#include <algorithm>

#include "gpu/nvidia/rnn/grid/kernels.hpp"

namespace caulk::gpu::nvidia::grid {

template <class Arithmetic, int kGates, bool kIsBackward>
struct RegisterBudget {
  // Split products need more registers, and so does the code for every GPU but Hopper.
#if __CUDA_ARCH__ == 900
  static constexpr bool kIsTight = Arithmetic::kIsSplit;
#else
  static constexpr bool kIsTight = Arithmetic::kIsSplit || kGates > 1;
#endif

  // Of the weights of the first kRegisterSpans spans. It sizes shared memory, so it is the same on every GPU.
  static constexpr int kFragments =
      std::min(kRegisterSpans * 2 * kGates, Arithmetic::kIsSplit && !kIsBackward ? 29 : 30);

  // Each check of the operand's tags stalls a warp, so it takes several spans at once if it can.
  static constexpr int kSpansOfHalfATile = kIsTight ? 1 : kRegisterSpans;
  static constexpr int kSpansOfATile =
      kIsTight || (kIsBackward && kGates == 4 && Arithmetic::kIs16Bit) ? 1 : 2;

  static constexpr bool kHoldsSharesThroughAProduct = !kIsTight;
};

}  // namespace caulk::gpu::nvidia::grid
