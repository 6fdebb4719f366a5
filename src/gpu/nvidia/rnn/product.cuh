// The recurrent product of one warp: weights that stay on chip, times an operand in shared memory.
//
// The weights are mma's 16 x 16 operand, and the rows of the batch its 8 columns. A warp's weights are some
// *bands* of 16 results by some *spans* of 32 terms; a span is two fragments, its *halves*.
//
// A lane ends up with columns 2q and 2q + 1. In a tile of 8 rows those are rows q and q + 4. In a tile of 4
// both are row q, and hold the terms of a span's first and second half, so that one load feeds both
// fragments.
#pragma once

#include <algorithm>

#include "gpu/nvidia/ptx.cuh"

namespace caulk::gpu::nvidia {

inline constexpr int kLanes = 32;

CAULK_DEVICE int lane_index() { return static_cast<int>(threadIdx.x) % kLanes; }
CAULK_DEVICE int warp_index() { return static_cast<int>(threadIdx.x) / kLanes; }
CAULK_DEVICE int lane_group() { return lane_index() / 4; }
CAULK_DEVICE int lane_place() { return lane_index() % 4; }

// [span][half, if kRows is 2][term][place], and each word holds a place's two columns.
template <int kSpans, int kRows>
struct alignas(128) Operand {
  uint32_t words[kSpans * kRows * 16][4];
};

// Registers take up to kMostInRegisters fragments. The rest, evenly spaced among them, go to shared memory,
// where each thread reads only what it wrote.
template <int kBands, int kSpans, int kThreads, int kMostInRegisters>
class ResidentWeights {
  static constexpr int kFragments = kBands * kSpans * 2;
  static constexpr int kInShared = std::max(kFragments - kMostInRegisters, 0);

 public:
  struct Shared {
    uint4 fragments[std::max(kInShared * kThreads, 1)];
  };

  CAULK_DEVICE ResidentWeights(const std::byte* packed, int warp_in_team, Shared& shared)
      : shared_(shared.fragments + threadIdx.x) {
    const uint4* mine =
        reinterpret_cast<const uint4*>(packed) + warp_in_team * kFragments * kLanes + lane_index();
    CAULK_UNROLL
    for (int i = 0; i < kFragments; ++i) {
      if (is_shared(i)) {
        ptx::copy_async_if<16>(true, ptx::address_of(shared_ + shared_before(i) * kThreads),
                               mine + i * kLanes);
      } else {
        registers_[i - shared_before(i)] = __ldg(mine + i * kLanes);
      }
    }
    if constexpr (kInShared > 0) {
      ptx::commit_copies();
      ptx::wait_for_copies<0>();
    }
  }

  // Adds to results[band][i][j] result `g + 8 i` of band `first_band + band`, for the lane's row j.
  template <class T, int kCount, int kRows>
  CAULK_DEVICE void multiply(const Operand<kSpans, kRows>& operand, int first_band,
                             float (&results)[kCount][2][kRows]) const {
    // Four separate sums keep the tensor core busy through each one's latency.
    constexpr int kSets = kCount == 1 && kSpans > 1 ? 2 : 1;
    float sums[kSets][kCount][2][4] = {};
    CAULK_UNROLL
    for (int i = 0; i < 4 * kCount; ++i) sums[0][i / 4][0][i % 4] = results[i / 4][i / 2 % 2][i % kRows];
    const uint32_t rows = ptx::address_of(operand.words[lane_index() % (16 * kRows)]);
    CAULK_UNROLL
    for (int span = 0; span < kSpans; ++span) {
      uint2 b[2];
      if constexpr (kRows == 2) {
        ptx::load_b_operands(rows + span * 32 * 16, b[0], b[1]);
      } else {
        ptx::load_b_operand(rows + span * 16 * 16, b[0]);
        b[1] = b[0];
      }
      CAULK_UNROLL
      for (int half = 0; half < 2; ++half) {
        CAULK_UNROLL
        for (int band = 0; band < kCount; ++band) {
          ptx::mma_16x8x16<T>(sums[span % kSets][band][half],
                              fragment(((first_band + band) * kSpans + span) * 2 + half), b[half]);
        }
      }
    }
    CAULK_UNROLL
    for (int band = 0; band < kCount; ++band) {
      CAULK_UNROLL
      for (int i = 0; i < 2; ++i) {
        CAULK_UNROLL
        for (int j = 0; j < kRows; ++j) {
          const auto both_halves = [&](int set) {
            return sums[set][band][0][2 * i + j] + sums[set][band][1][2 * i + (kRows == 2 ? j : 1)];
          };
          results[band][i][j] = kSets == 2 ? both_halves(0) + both_halves(kSets - 1) : both_halves(0);
        }
      }
    }
  }

 private:
  static CAULK_DEVICE constexpr int shared_before(int i) { return i * kInShared / kFragments; }
  static CAULK_DEVICE constexpr bool is_shared(int i) { return shared_before(i + 1) > shared_before(i); }

  CAULK_DEVICE uint4 fragment(int i) const {
    return is_shared(i) ? shared_[shared_before(i) * kThreads] : registers_[i - shared_before(i)];
  }

  uint4* shared_;
  uint4 registers_[kFragments - kInShared];
};

}  // namespace caulk::gpu::nvidia
