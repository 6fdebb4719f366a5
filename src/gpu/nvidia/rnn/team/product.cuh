// The recurrent product of one warp: weights that stay on chip, times an operand in shared memory.
//
// The weights are mma's A operand. A warp has some M tiles of them, each 16 results, by some K tiles, each 64
// bytes of terms. That is two fragments, which are a K tile's *halves*. The rows of the batch are mma's N.
//
//                K tile 0      K tile 1                operand      sums
//              +------+------+------+------+           +---+       +---+
//    M tile 0  | half | half | half | half |           |   |       |   |  lane 4 g + q has results g and
//              +------+------+------+------+     x     | K |   =   +---+  g + 8, of rows q and q + 4
//    M tile 1  |      |      |      |      |           |   |       |   |
//              +------+------+------+------+           +---+       +---+
//
// If only 8 of the first M tile's results have weights, it can be *folded*: one fragment then holds both
// halves of a K tile, one above the other.
#pragma once

#include <algorithm>
#include <bit>

#include "gpu/nvidia/rnn/team/operand.cuh"

namespace caulk::gpu::nvidia::team {

// Registers take up to kMostInRegisters fragments. The rest, evenly spaced among them, go to shared memory,
// where each thread reads only what it wrote.
template <int kMTiles, int kKTiles, int kThreads, int kMostInRegisters, Fold kFold = Fold::kNone>
class ResidentWeights {
  static constexpr int kFragments = count_fragments(kMTiles, kKTiles, kFold);
  static constexpr int kKept = kFold == Fold::kKeepsSecond ? 1 : 0;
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

  // Adds to results[m][i][j] result `g + 8 i` of M tile `first_m_tile + m`, for the lane's row j.
  template <class Arithmetic, int kCount, int kRows>
  CAULK_DEVICE void multiply(const Operand<Arithmetic, kKTiles, kRows>& operand, int first_m_tile,
                             float (&results)[kCount][2][kRows]) const {
    using T = typename Arithmetic::T;
    constexpr bool kPairsRemainders = Operand<Arithmetic, kKTiles, kRows>::kPairsRemainders;
    // The weights' remainders are worked out again in every step, unless they too fit the registers.
    const uint32_t taken =
        Arithmetic::kIsSplit && 2 * kFragments > kMostInRegisters ? in_register(kTf32Bits) : kTf32Bits;
    // Four separate sums keep the tensor core busy through each one's latency.
    constexpr int kSets = kCount == 1 && kKTiles > 1 ? 2 : 1;
    float sums[kSets][kCount][2][4] = {};
    CAULK_UNROLL
    for (int i = 0; i < 4 * kCount; i += 2 / kRows)
      sums[0][i / 4][0][i % 4] = results[i / 4][i / 2 % 2][i % kRows];
    // A folded fragment's first 8 rows are one half's weights, and its last 8 the other's.
    static_assert(kFold == Fold::kNone || Operand<Arithmetic, kKTiles, kRows>::kPairsHalves);
    if (is_folded(first_m_tile)) sums[0][0][0][0] = results[0][kKept][0];
    CAULK_UNROLL
    for (int k_tile = 0; k_tile < kKTiles; ++k_tile) {
      uint2 b[2];
      operand.read(k_tile, b);
      CAULK_UNROLL
      for (int half = 0; half < 2; ++half) {
        CAULK_UNROLL
        for (int m_tile = 0; m_tile < kCount; ++m_tile) {
          if (is_folded(first_m_tile + m_tile) && half == 1) continue;
          auto& sum = sums[k_tile % kSets][m_tile][half];
          const uint4 a = fragment(first_m_tile + m_tile, k_tile, half);
          if constexpr (kPairsRemainders) {
            ptx::mma<T>(sum, remainder_of(a, taken), b[half]);
            ptx::mma<T>(sum, a, b[half]);
          } else {
            Arithmetic::multiply(sum, a, b[half], taken);
          }
        }
      }
    }
    CAULK_UNROLL
    for (int m_tile = 0; m_tile < kCount; ++m_tile) {
      CAULK_UNROLL
      for (int i = 0; i < 2; ++i) {
        if (is_folded(first_m_tile + m_tile) && i != kKept) continue;
        CAULK_UNROLL
        for (int j = 0; j < kRows; ++j) {
          const auto both_halves = [&](int set) {
            if (is_folded(first_m_tile + m_tile)) return sums[set][m_tile][0][0] + sums[set][m_tile][0][3];
            const float* first = &sums[set][m_tile][0][2 * i];
            const float* second = &sums[set][m_tile][1][2 * i];
            if constexpr (kPairsRemainders)
              return (first[0] + second[0]) + (first[1] + second[1]);
            else
              return first[j] + second[kRows == 2 ? j : 1];
          };
          results[m_tile][i][j] = kSets == 2 ? both_halves(0) + both_halves(kSets - 1) : both_halves(0);
        }
      }
    }
  }

  // The same, for all of a group's lanes alike. Here a fragment's half i holds the lane's terms of result `g
  // + 8 i`. If the operand has twice the weights' K tiles, two neighbouring groups share their results and
  // take the K tiles in turns.
  template <int kOperandKTiles, int kCount>
  CAULK_DEVICE void multiply(const LoneOperand<kOperandKTiles>& operand, int first_m_tile,
                             float (&results)[kCount][2][1]) const {
    constexpr int kSharers = 4 * kOperandKTiles / kKTiles;
    constexpr int kSets = kCount == 1 && kKTiles > 1 ? 2 : 1;
    float sums[kSets][2 * kCount] = {};
    CAULK_UNROLL
    for (int k_tile = 0; k_tile < kKTiles; ++k_tile) {
      const float4 b = operand.quarters[k_tile * kSharers + threadIdx.x % kSharers];
      CAULK_UNROLL
      for (int i = 0; i < 2 * kCount; ++i) {
        if (is_folded(first_m_tile + i / 2) && i != kKept) continue;
        const auto a = std::bit_cast<float4>(fragment(first_m_tile + i / 2, k_tile, i % 2));
        float& sum = sums[k_tile % kSets][i];
        sum = fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
      }
    }
    CAULK_UNROLL
    for (int i = 0; i < 2 * kCount; ++i) {
      if (is_folded(first_m_tile + i / 2) && i != kKept) continue;
      float sum = kSets == 2 ? sums[0][i] + sums[kSets - 1][i] : sums[0][i];
      CAULK_UNROLL
      for (int distance = 1; distance < kSharers; distance *= 2) sum += shuffle_xor(sum, distance);
      results[i / 2][i % 2][0] += sum;
    }
  }

 private:
  static CAULK_DEVICE constexpr int shared_before(int i) { return i * kInShared / kFragments; }
  static CAULK_DEVICE constexpr bool is_shared(int i) { return shared_before(i + 1) > shared_before(i); }

  static CAULK_DEVICE constexpr bool is_folded(int m_tile) { return kFold != Fold::kNone && m_tile == 0; }

  CAULK_DEVICE uint4 fragment(int m_tile, int k_tile, int half) const {
    const int i = is_folded(m_tile) ? k_tile : count_fragments(m_tile, kKTiles, kFold) + k_tile * 2 + half;
    return is_shared(i) ? shared_[shared_before(i) * kThreads] : registers_[i - shared_before(i)];
  }

  uint4* shared_;
  uint4 registers_[kFragments - kInShared];
};

}  // namespace caulk::gpu::nvidia::team
