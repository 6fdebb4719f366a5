// The team kernels' measured choices, for an H200 and CUDA 13.0. None of them affects what is computed.
#pragma once

#include <cstdint>

#include "gpu/nvidia/rnn/precision.hpp"

namespace caulk::gpu::nvidia::team {

// The largest hidden size that each kind of team holds.
constexpr int most_block_units(Precision precision) { return is_16_bit(precision) ? 128 : 96; }
constexpr int most_cluster_units(Precision precision) { return is_16_bit(precision) ? 512 : 0; }
constexpr int most_wide_cluster_units(Precision /*precision*/) { return 512; }

// Up to this size, one block is faster than a cluster.
inline constexpr int kMostUnitsForOneBlock = 64;
// Up to this size, a wide cluster is faster than the grid even where its blocks must share multiprocessors.
inline constexpr int kMostUnitsInAFullGpu = 256;
// Past this size, fp32 weights leave a team room for only one row.
inline constexpr int kMostFp32UnitsForTiles = 384;
// Past this size, a lone row's weights are spread over twice the warps, whose registers then hold most of
// them.
inline constexpr int kMostUnitsForOneGroup = 192;
// With more units than this in a block, the short tile's kernel for split products would spill.
inline constexpr int kMostBlockUnitsForAShortSplitTile = 64;

// Up to this size, the instructions of the forms would add over 2% to a step.
inline constexpr int kMostUnitsForAStepWithoutForms = 256;

// These two need only be good enough to choose a wavefront's pieces. A start includes the product between two
// layers.
constexpr double step_microseconds(Precision precision, int64_t hidden, int tile_rows, bool is_backward) {
  const double of_four_rows = 0.15 + static_cast<double>(hidden) * (is_16_bit(precision) ? 0.0011 : 0.002);
  if (tile_rows == 1) return 0.9 * of_four_rows;
  const double of_eight_rows = of_four_rows * (is_backward && hidden <= kMostUnitsForOneBlock ? 1.9 : 1.4);
  return (tile_rows == 8 ? of_eight_rows : of_four_rows) * (precision == Precision::kSplitTf32 ? 1.8 : 1);
}
constexpr double start_microseconds(int64_t hidden) { return 6 + static_cast<double>(hidden) / 128; }

// How many turns ahead a thread fetches its inputs, to cover the latency of memory. A turn takes longer in
// fp32, and the more cells a block has.
constexpr int feed_depth(Precision precision, int block_cells) {
  return is_16_bit(precision) && block_cells <= 256 ? 8 : 4;
}

// The next two give the most fragments that a thread's registers hold without a spill. A thread of a block
// with more than 8 warps has fewer registers.
constexpr int forward_register_fragments(Precision precision, int tile_rows, int warps) {
  if (tile_rows == 1) return warps > 8 ? 24 : 49;
  if (is_16_bit(precision)) return tile_rows == 4 ? 43 : (warps > 8 ? 13 : 38);
  return precision == Precision::kSplitTf32 ? (warps > 8 ? 13 : 38) - (tile_rows == 8 ? 4 : 0)
                                            : (warps > 8 ? 20 : 42) - (tile_rows == 8 ? 5 : 0);
}

constexpr int backward_register_fragments(Precision precision, int tile_rows, int thread_cells, int k_tiles) {
  if (thread_cells == 4) return is_16_bit(precision) ? 28 : (k_tiles > 8 ? 20 : 12);
  if (is_16_bit(precision)) return tile_rows == 4 ? 42 : 40;
  return tile_rows == 1 ? 40 : 40 - 2 * thread_cells - (precision == Precision::kSplitTf32 ? 4 : 0);
}

}  // namespace caulk::gpu::nvidia::team
