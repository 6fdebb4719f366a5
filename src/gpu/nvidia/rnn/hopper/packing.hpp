// The kernel that packs weights for Hopper's families.
#pragma once

#include <cstdint>

#include "gpu/nvidia/rnn/hopper/slices.hpp"
#include "gpu/nvidia/rnn/precision.hpp"
#include "gpu/portable/rnn/weight_kernels.hpp"

namespace caulk::gpu::nvidia {

// Whose image a job packs. A tile's columns are [gate][unit] forward, and its units backward.
enum class SliceImage : std::uint8_t { kTilesForward, kTilesBackward, kTallTeam };

struct SlicePacking : WeightPacking {
  WeightOrder orders[3][2];  // They are for each SliceImage, in the first layer and in the rest.
  // A tall team keeps so many slices of x's weights in registers, and all of h's. Those lie as fragments.
  int register_slices;
};

// A thread packs this much of one column's slice.
inline constexpr int kPackedSliceBytes = 16;

Kernel<SlicePacking> slice_packing_kernel(Precision precision);

}  // namespace caulk::gpu::nvidia
