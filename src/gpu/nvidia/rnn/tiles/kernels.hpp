// The host's view of the tile kernels, which are for large batches on Hopper.
//
// A step is one large product, with the cell as its epilogue. Forward it multiplies x and h together, so no
// gate passes through memory. The product is cut into *tiles* of up to 64 rows by some units. A block takes
// the same tiles in every step, and keeps as many of their weights as its shared memory holds. Blocks wait
// for each other's rows, so they are launched cooperatively: all at once or not at all.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "gpu/nvidia/rnn/hopper/slices.hpp"
#include "gpu/nvidia/rnn/precision.hpp"
#include "gpu/portable/rnn/layer_sweeps.hpp"
#include "gpu/vendor/kernel.hpp"
#include "math/cell_kind.hpp"
#include "ops/rnn/views.hpp"

namespace caulk::gpu::nvidia::tiles {

inline constexpr GateOrder kGateOrder = GateOrder::kBySlot;
inline constexpr int kMostTileRows = 64;  // That is wgmma's M.
inline constexpr int kMostHeight = 2;
// A cluster's two blocks have the same rows and neighbouring units, and share the reading of those rows.
inline constexpr int kPairBlocks = 2;
inline constexpr int kRunUnits = 4;  // A thread has so many neighbouring units.
inline constexpr int kThreads = 384;

inline constexpr int kMostStages = 12;
// A block's barriers and biases take this much shared memory. Its stages and weights follow.
inline constexpr int kOwnSharedBytes = 3072;
// Counters lie this many words apart, so that no two share a sector of L2.
inline constexpr int kCounterStride = 8;

struct Ring {
  int stages;
  int item_laps, item_rest;  // An item takes so many whole laps of it, and so many stages more.
};

// How one direction's step is shared out. An *item* is one tile of units for `height` tiles of rows, and they
// are numbered units first. Block b takes items b, b + blocks, and so on.
struct Tiling : WeightOrder {
  int tile_rows;  // It is a multiple of 8.
  int height;
  int items, blocks;
  int row_step, unit_step;  // These are blocks / unit_tiles, and its remainder.
  Ring operand_ring, weight_ring;
  // The weights of so many stages, evenly spread, are read again for each item. The rest stay.
  int streamed_stages;

  // Two warpgroups share each item of two tiles, and take turns at items of one.
  [[nodiscard]] CAULK_INLINE bool takes_turns() const { return height == 1 && items > blocks; }
  [[nodiscard]] CAULK_INLINE int warpgroups() const { return takes_turns() ? 2 : height; }
  [[nodiscard]] CAULK_INLINE bool has_one_tile_each() const { return items * height <= blocks * 2; }

  // Shared memory has the operand's ring, then the weights' ring, and then the weights that stay.
  [[nodiscard]] CAULK_INLINE int box_bytes() const { return height * tile_rows * kSliceBytes; }
  [[nodiscard]] CAULK_INLINE int operand_bytes() const { return stage_slices() * box_bytes(); }
  [[nodiscard]] CAULK_INLINE int weight_ring_offset() const {
    return kOwnSharedBytes + operand_ring.stages * operand_bytes();
  }
  [[nodiscard]] CAULK_INLINE int resident_offset() const {
    return weight_ring_offset() + weight_ring.stages * weight_bytes();
  }
  // A product reads 64 rows even of a shorter tile, so something must follow the last operand.
  [[nodiscard]] int shared_bytes() const {
    return std::max(resident_offset() + (stages() - streamed_stages) * weight_bytes(),
                    weight_ring_offset() + (kMostTileRows - tile_rows) * kSliceBytes);
  }
  [[nodiscard]] CAULK_INLINE int counters() const { return items / unit_tiles; }
};

// One launch serves one member. Each array has an entry for each direction, and the grid's y axis takes
// those.
template <class Sweep>
struct Params {
  Operand inputs[rnn::kMaxDirections];
  Operand recurrents[rnn::kMaxDirections];  // Forward these are h, and backward the gates' gradients.
  LayerSweeps<Sweep> layer;
  Tiling tiling;
  int first_row;
  bool has_whole_runs;                 // Each four units of the outputs, or of dy, can move in one access.
  float* states[rnn::kMaxDirections];  // They are [h or c][16 units][row][unit].
  std::byte* exchange[rnn::kMaxDirections];  // Forward's h is [turn % 2][row][padded unit].
  uint32_t* counters[rnn::kMaxDirections];   // They start as zero.
};

inline constexpr int kTileUnits[] = {16, 32, 64};

Kernel<Params<rnn::ForwardSweep>> forward_kernel(Precision precision, CellKind cell, int tile_units);
Kernel<Params<rnn::BackwardSweep>> backward_kernel(Precision precision, CellKind cell, int tile_units);

}  // namespace caulk::gpu::nvidia::tiles
