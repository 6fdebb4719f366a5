// The operand of a team's product in shared memory: the rows of the batch are mma's 8 columns.
//
// A lane ends up with columns 2q and 2q + 1. In a tile of 8 rows those are rows q and q + 4. In a tile of 4
// both are row q, and hold the terms of a K tile's first and second half, so that one load feeds both
// fragments; or, where factors are split, the terms and their remainders, so that one product takes both.
#pragma once

#include "gpu/nvidia/rnn/arithmetic.cuh"

namespace caulk::gpu::nvidia::team {

// In 16-bit [K tile][half, if kRows is 2][term][place], and each word holds a place's two columns.
// In fp32 [four terms][place][row of the thread][term], and a K tile's halves take its fours in turns.
template <class Arithmetic, int kKTiles, int kRows>
struct alignas(128) Operand {
  using T = typename Arithmetic::T;
  static constexpr bool kPairsHalves = kRows == 1 && !Arithmetic::kIsSplit;
  static constexpr bool kPairsRemainders = kRows == 1 && Arithmetic::kIsSplit;
  static constexpr int kKTileLines = 16 * kRows;

  uint32_t words[kKTiles * kKTileLines][4];

  // In fp32, four neighbouring terms of the thread's row j.
  CAULK_DEVICE uint32_t* line_of(int term, int j) { return words[(term / 4 * 4 + lane_place()) * kRows + j]; }

  // One term of each of the thread's rows.
  CAULK_DEVICE void write(int term, const float (&values)[kRows]) {
    if constexpr (!Arithmetic::kIs16Bit) {
      CAULK_UNROLL
      for (int j = 0; j < kRows; ++j)
        line_of(term, j)[term % 4] = __float_as_uint(Arithmetic::factor(values[j]));
    } else if constexpr (kRows == 2) {
      words[term][lane_place()] = ptx::pack_pair<T>(values[0], values[1]);
    } else {
      reinterpret_cast<T*>(&words[term / 2][lane_place()])[term % 2] = narrow<T>(values[0]);
    }
  }

  // By the whole warp: mma's operand for each half of a K tile.
  CAULK_DEVICE void read(int k_tile, uint2 (&b)[2]) const {
    const uint32_t line = ptx::address_of(words[line_to_read()]) + k_tile * kKTileLines * 16;
    if constexpr (kPairsHalves) {
      ptx::load_b_operand<T>(line, b[0]);
      b[1] = b[0];
    } else {
      ptx::load_b_operands<T>(line, b[0], b[1]);
    }
    if constexpr (kPairsRemainders) {
      for (uint2& half : b) half = remainder_of(half, lane_group() % 2 == 0 ? 0 : kTf32Bits);
    }
  }

 private:
  static CAULK_DEVICE int line_to_read() {
    if constexpr (Arithmetic::kIs16Bit) return lane_index() % kKTileLines;
    const int column = lane_index() % 8;
    const int four = lane_index() / 8 % 2 * 2 + (kPairsHalves ? column % 2 : lane_index() / 16);
    return four * 4 * kRows + column * kRows / 2;
  }
};

// A tile of one fp32 row would leave tensor cores nearly idle, so the ordinary units multiply it. A group's
// four lanes all follow that row, and each takes a quarter of every K tile.
template <int kKTiles>
struct alignas(128) LoneOperand {
  float4 quarters[4 * kKTiles];

  CAULK_DEVICE float* place_of(int term) { return reinterpret_cast<float*>(quarters) + term; }

  CAULK_DEVICE void write(int term, const float (&values)[1]) {
    if (lane_place() == 0) *place_of(term) = values[0];
  }
};

}  // namespace caulk::gpu::nvidia::team
