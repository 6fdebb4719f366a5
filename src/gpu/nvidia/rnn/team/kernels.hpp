// The host's view of the team kernels, which keep the recurrent weights on chip for a whole sweep.
//
// A team, which is one block or one cluster, takes a tile of 1, 4 or 8 rows through every step. Teams never
// wait for each other.
#pragma once

#include <cstddef>
#include <vector>

#include "gpu/nvidia/rnn/team/tuning.hpp"
#include "gpu/portable/rnn/layer_sweeps.hpp"
#include "gpu/portable/rnn/weight_kernels.hpp"
#include "gpu/vendor/kernel.hpp"
#include "math/cell_kind.hpp"
#include "ops/rnn/views.hpp"

namespace caulk::gpu::nvidia::team {

// A sweep keeps its lengths and resets in shared memory, four bytes a step.
inline constexpr int kMaxSweepSteps = 4096;

// What a product sums over: forward all of h, and backward a block's own units or, if they have four, slots.
enum class Terms : std::uint8_t { kSources, kUnits, kSlots };

// Where only 8 of the first M tile's 16 results have weights, this says which 8.
enum class Fold : std::uint8_t { kNone, kKeepsFirst, kKeepsSecond };

// How many fragments a warp's first `m_tiles` M tiles have.
CAULK_INLINE constexpr int count_fragments(int m_tiles, int k_tiles, Fold fold) {
  return (2 * m_tiles - (fold == Fold::kNone ? 0 : 1)) * k_tiles;
}

// How a kernel wants the recurrent matrix cut into mma fragments. product.cuh draws them.
struct FragmentOrder {
  Precision precision;
  Terms terms;
  int tile_rows;
  int blocks, warps;
  int m_tiles, k_tiles;      // Each warp has this many.
  int groups_of_a_unit = 1;  // So many groups of four lanes share a unit's product.
  Fold fold = Fold::kNone;

  [[nodiscard]] CAULK_INLINE int warp_fragments() const { return count_fragments(m_tiles, k_tiles, fold); }
  [[nodiscard]] CAULK_INLINE int lane_fragments() const { return blocks * warps * warp_fragments() * 32; }
  [[nodiscard]] int64_t bytes() const { return int64_t{16} * lane_fragments(); }
};

// The grid's x axis takes one member's teams.
template <class Sweep>
struct SweepKernel {
  Kernel<LayerSweeps<Sweep>> kernel;
  FragmentOrder order;
  std::size_t bytes_for_cell_states;  // A plan that has those gives it so much more shared memory.

  [[nodiscard]] int64_t teams_for(int64_t batch) const { return ceil_div(batch, order.tile_rows); }
};

// They go from the shortest tile, which has the least to do in a step, to the tallest, which needs the fewest
// teams.
template <class Sweep>
using SweepKernels = std::vector<SweepKernel<Sweep>>;

struct Kernels {
  SweepKernels<rnn::ForwardSweep> forward;
  SweepKernels<rnn::BackwardSweep> backward;
};

// Each gives the smallest team of its kind that holds `hidden` units. A cluster's blocks have 8 warps, and a
// wide cluster has twice the blocks, of 4.
Kernels block_kernels(Precision precision, CellKind cell, int64_t hidden);
Kernels cluster_kernels(Precision precision, CellKind cell, int64_t hidden);
Kernels wide_cluster_kernels(Precision precision, CellKind cell, int64_t hidden);

// Each pass has up to three tiles, and each of those an order.
struct FragmentPacking : WeightPacking {
  FragmentOrder orders[6];
};

// A thread packs one lane's part of one fragment.
inline constexpr int kPackedBytes = 16;

Kernel<FragmentPacking> packing_kernel(Precision precision);

}  // namespace caulk::gpu::nvidia::team
