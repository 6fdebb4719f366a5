// The grid kernels' measured choices, for an H200 and CUDA 13.0. None of them affects what is computed.
// costs.cpp has the times from which planning decides whether to use them.
#pragma once

#include <algorithm>
#include <cstddef>

namespace caulk::gpu::nvidia::grid {

inline constexpr int kWarps = 8;
// A crew's slice of the batch has at most this many tiles.
inline constexpr int kMostTiles = 8;
// From so many on, the broad kernels are faster.
inline constexpr int kLeastBroadTiles = 3;
// A warp keeps the weights of this many K tiles in registers.
inline constexpr int kRegisterKTiles = 4;
// A block takes at most this much shared memory for all but its weights.
inline constexpr std::size_t kOwnSharedBytes = std::size_t{99} << 10;
// A read that missed L2 would hold up the messages queued behind it, so inputs are called there this early.
inline constexpr int kPrefetchSteps = 2;

// How many fragments a thread's registers hold without a spill. The rest of the first kRegisterKTiles K tiles
// lie in shared memory, so this is the same on every GPU.
constexpr int register_fragments(bool is_split, int gates) {
  return std::min(kRegisterKTiles * 2 * gates, is_split ? 24 : 27);
}

}  // namespace caulk::gpu::nvidia::grid
