// The host's view of the team kernels, which keep the recurrent weights on chip for a whole sweep.
//
// A team, which is one block or one cluster, takes a tile of 1, 4 or 8 rows through every step. Teams never
// wait for each other.
#pragma once

#include <cstddef>
#include <vector>

#include "gpu/nvidia/rnn/precision.hpp"
#include "gpu/vendor/kernel.hpp"
#include "math/cell_kind.hpp"
#include "ops/rnn/views.hpp"

namespace caulk::gpu::nvidia::team {

// A sweep keeps its lengths and resets in shared memory, four bytes a step.
inline constexpr int kMaxSweepSteps = 4096;

// The grid's x axis takes the teams, and its y axis the directions.
template <class Sweep>
struct SweepParams {
  Sweep sweeps[rnn::kMaxDirections];
  const std::byte* fragments[rnn::kMaxDirections];
  const std::byte* biases[rnn::kMaxDirections];
  rnn::CellShape shape;
  int batch;
};

// What a product sums over: forward all of h, and backward a block's own units or, if they have four, slots.
enum class Terms : std::uint8_t { kSources, kUnits, kSlots };

// Which 8 of the first band's 16 results are all that have weights.
enum class Fold : std::uint8_t { kNone, kKeepsFirst, kKeepsSecond };

// Of a warp's first `bands`.
CAULK_INLINE constexpr int count_fragments(int bands, int spans, Fold fold) {
  return (2 * bands - (fold == Fold::kNone ? 0 : 1)) * spans;
}

// How a kernel wants the recurrent matrix cut into mma fragments; product.cuh explains the words.
struct FragmentOrder {
  Precision precision;
  Terms terms;
  int tile_rows;
  int blocks, warps;
  int bands, spans;  // of a warp
  int groups_of_a_unit = 1;
  Fold fold = Fold::kNone;

  [[nodiscard]] CAULK_INLINE int warp_fragments() const { return count_fragments(bands, spans, fold); }
  [[nodiscard]] CAULK_INLINE int lane_fragments() const { return blocks * warps * warp_fragments() * 32; }
  [[nodiscard]] int64_t bytes() const { return int64_t{16} * lane_fragments(); }
};

template <class Sweep>
struct SweepKernel {
  Kernel<SweepParams<Sweep>> kernel;
  FragmentOrder order;

  [[nodiscard]] int64_t teams_for(int64_t batch) const { return ceil_div(batch, order.tile_rows); }
};

// From the shortest tile, which has the least to do in a step, to the tallest, which needs the fewest teams.
template <class Sweep>
using SweepKernels = std::vector<SweepKernel<Sweep>>;

struct Kernels {
  SweepKernels<rnn::ForwardSweep> forward;
  SweepKernels<rnn::BackwardSweep> backward;
};

// The largest hidden size that each family holds.
constexpr int most_block_units(Precision precision) { return is_16_bit(precision) ? 128 : 96; }
constexpr int most_cluster_units(Precision precision) { return is_16_bit(precision) ? 512 : 0; }
constexpr int most_wide_cluster_units(Precision /*precision*/) { return 512; }

// Each gives the smallest of its family that holds `hidden` units.
Kernels block_kernels(Precision precision, CellKind cell, int64_t hidden);
Kernels cluster_kernels(Precision precision, CellKind cell, int64_t hidden);       // 8 warps a block
Kernels wide_cluster_kernels(Precision precision, CellKind cell, int64_t hidden);  // 4, in twice the blocks

// One item for each lane's part of each fragment; the grid's y axis takes the directions.
struct FragmentPacking {
  const void* from[rnn::kMaxDirections];
  std::byte* to[rnn::kMaxDirections];
  FragmentOrder order;
  CellKind cell;
  int hidden;
};

// To be launched straight after LayerKernels::load_weights, beside which it runs.
Kernel<FragmentPacking> fragment_packing_kernel(Precision precision);

}  // namespace caulk::gpu::nvidia::team
