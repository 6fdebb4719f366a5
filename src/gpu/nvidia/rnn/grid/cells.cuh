// How a thread reaches the inputs of its cell, in either pass.
#pragma once

#include "gpu/nvidia/rnn/grid/exchange.cuh"

namespace caulk::gpu::nvidia::grid {

// A read that missed L2 would hold up the messages queued behind it, so inputs are called there this early.
inline constexpr int kPrefetchSteps = 2;

CAULK_DEVICE int crew_unit() {
  return static_cast<int>(blockIdx.x * kBlockUnits + threadIdx.x % kBlockUnits);
}

// What a step does to a row.
struct Marks {
  bool is_active = false;
  bool passes = false;  // active, and no cut follows

  static CAULK_DEVICE Marks read(const rnn::Timeline& time, uint32_t step, uint32_t row) {
    if (time.lengths == nullptr && !time.resets) return {true, true};
    const bool is_active = time.is_active(step, row);
    return {is_active, is_active && !time.is_cut(step + 1, row)};
  }
};

}  // namespace caulk::gpu::nvidia::grid
