// The recurrent product of one warp: weights that stay on chip, times an operand in shared memory.
//
// A warp's weights are some *bands* of 16 results by some spans of terms. A span's two fragments are its
// *halves*. If only 8 of the first band's results have weights, it can be *folded* into one fragment a span.
#pragma once

#include <algorithm>
#include <bit>

#include "gpu/nvidia/rnn/team/operand.cuh"

namespace caulk::gpu::nvidia::team {

// Registers take up to kMostInRegisters fragments. The rest, evenly spaced among them, go to shared memory,
// where each thread reads only what it wrote.
template <int kBands, int kSpans, int kThreads, int kMostInRegisters, Fold kFold = Fold::kNone>
class ResidentWeights {
  static constexpr int kFragments = count_fragments(kBands, kSpans, kFold);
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

  // Adds to results[band][i][j] result `g + 8 i` of band `first_band + band`, for the lane's row j.
  template <class Arithmetic, int kCount, int kRows>
  CAULK_DEVICE void multiply(const Operand<Arithmetic, kSpans, kRows>& operand, int first_band,
                             float (&results)[kCount][2][kRows]) const {
    using T = typename Arithmetic::T;
    constexpr bool kPairsRemainders = Operand<Arithmetic, kSpans, kRows>::kPairsRemainders;
    // The weights' remainders are worked out again in every step, unless they too fit the registers.
    const uint32_t taken =
        Arithmetic::kIsSplit && 2 * kFragments > kMostInRegisters ? pinned(kTf32Bits) : kTf32Bits;
    // Four separate sums keep the tensor core busy through each one's latency.
    constexpr int kSets = kCount == 1 && kSpans > 1 ? 2 : 1;
    float sums[kSets][kCount][2][4] = {};
    CAULK_UNROLL
    for (int i = 0; i < 4 * kCount; i += 2 / kRows)
      sums[0][i / 4][0][i % 4] = results[i / 4][i / 2 % 2][i % kRows];
    // A folded fragment's first 8 rows are one half's weights, and its last 8 the other's.
    static_assert(kFold == Fold::kNone || Operand<Arithmetic, kSpans, kRows>::kPairsHalves);
    if (is_folded(first_band)) sums[0][0][0][0] = results[0][kKept][0];
    CAULK_UNROLL
    for (int span = 0; span < kSpans; ++span) {
      uint2 b[2];
      operand.read(span, b);
      CAULK_UNROLL
      for (int half = 0; half < 2; ++half) {
        CAULK_UNROLL
        for (int band = 0; band < kCount; ++band) {
          if (is_folded(first_band + band) && half == 1) continue;
          auto& sum = sums[span % kSets][band][half];
          const uint4 a = fragment(first_band + band, span, half);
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
    for (int band = 0; band < kCount; ++band) {
      CAULK_UNROLL
      for (int i = 0; i < 2; ++i) {
        if (is_folded(first_band + band) && i != kKept) continue;
        CAULK_UNROLL
        for (int j = 0; j < kRows; ++j) {
          const auto both_halves = [&](int set) {
            if (is_folded(first_band + band)) return sums[set][band][0][0] + sums[set][band][0][3];
            const float* first = &sums[set][band][0][2 * i];
            const float* second = &sums[set][band][1][2 * i];
            if constexpr (kPairsRemainders)
              return (first[0] + second[0]) + (first[1] + second[1]);
            else
              return first[j] + second[kRows == 2 ? j : 1];
          };
          results[band][i][j] = kSets == 2 ? both_halves(0) + both_halves(kSets - 1) : both_halves(0);
        }
      }
    }
  }

  // The same, for all of a group's lanes alike. Here a fragment's half i holds the lane's terms of result `g
  // + 8 i`. If the operand has twice the weights' spans, two neighbouring groups share their results and take
  // the spans in turns.
  template <int kOperandSpans, int kCount>
  CAULK_DEVICE void multiply(const LoneOperand<kOperandSpans>& operand, int first_band,
                             float (&results)[kCount][2][1]) const {
    constexpr int kSharers = 4 * kOperandSpans / kSpans;
    constexpr int kSets = kCount == 1 && kSpans > 1 ? 2 : 1;
    float sums[kSets][2 * kCount] = {};
    CAULK_UNROLL
    for (int span = 0; span < kSpans; ++span) {
      const float4 b = operand.quarters[span * kSharers + threadIdx.x % kSharers];
      CAULK_UNROLL
      for (int i = 0; i < 2 * kCount; ++i) {
        if (is_folded(first_band + i / 2) && i != kKept) continue;
        const auto a = std::bit_cast<float4>(fragment(first_band + i / 2, span, i % 2));
        float& sum = sums[span % kSets][i];
        sum = fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
      }
    }
    CAULK_UNROLL
    for (int i = 0; i < 2 * kCount; ++i) {
      if (is_folded(first_band + i / 2) && i != kKept) continue;
      float sum = kSets == 2 ? sums[0][i] + sums[kSets - 1][i] : sums[0][i];
      CAULK_UNROLL
      for (int distance = 1; distance < kSharers; distance *= 2) sum += shuffle_xor(sum, distance);
      results[i / 2][i % 2][0] += sum;
    }
  }

 private:
  static CAULK_DEVICE constexpr int shared_before(int i) { return i * kInShared / kFragments; }
  static CAULK_DEVICE constexpr bool is_shared(int i) { return shared_before(i + 1) > shared_before(i); }

  static CAULK_DEVICE constexpr bool is_folded(int band) { return kFold != Fold::kNone && band == 0; }

  CAULK_DEVICE uint4 fragment(int band, int span, int half) const {
    const int i = is_folded(band) ? span : count_fragments(band, kSpans, kFold) + span * 2 + half;
    return is_shared(i) ? shared_[shared_before(i) * kThreads] : registers_[i - shared_before(i)];
  }

  uint4* shared_;
  uint4 registers_[kFragments - kInShared];
};

}  // namespace caulk::gpu::nvidia::team
