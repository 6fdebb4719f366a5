// The host's view of the grid kernels, which spread the recurrent weights over many multiprocessors.
//
// A *crew* of blocks, each with 16 units, takes a slice of the batch through every step, a tile of 16 rows at
// a time. Its blocks wait for each other, so they are launched cooperatively: all at once or not at all.
#pragma once

#include <cstddef>

#include "gpu/nvidia/rnn/precision.hpp"
#include "gpu/portable/rnn/gate_order.hpp"
#include "gpu/vendor/kernel.hpp"
#include "math/cell_kind.hpp"
#include "ops/rnn/views.hpp"

namespace caulk::gpu::nvidia::grid {

inline constexpr GateOrder kGateOrder = GateOrder::kBySlot;
inline constexpr int kWarps = 8;
inline constexpr int kThreads = 32 * kWarps;
inline constexpr int kBlockUnits = 16;
inline constexpr int kTileRows = 16;
inline constexpr int kMostTiles = 8;      // of a slice
inline constexpr int kRegisterSpans = 4;  // of a warp's weights

// At most, beside the weights.
inline constexpr std::size_t kOwnSharedBytes = std::size_t{99} << 10;

// Each block has 16 results for each gate, and as many terms as the crew has units. Forward those are its own
// units' gates, by all of h. Backward they are the h of `gates` neighbouring blocks, by one *part* of the
// gates' gradients, which are [owner][gate][unit]; so there a crew is a multiple of `gates` blocks.
struct Crew {
  int owners;  // the blocks that have units
  int blocks;
  int gates;
  int parts;
  int spans;  // of a warp, which takes every kWarps-th

  static Crew of(Precision precision, CellKind cell, int64_t hidden, bool transposed) {
    const int parts = transposed ? gate_count(cell) : 1;
    const auto owners = static_cast<int>(ceil_div(hidden, kBlockUnits));
    return {owners, round_up(owners, parts), gate_count(cell), parts,
            ceil_div(owners * kBlockUnits, kWarps * span_terms(precision))};
  }

  // The weights of one span of every warp of a block.
  [[nodiscard]] CAULK_INLINE int span_bytes() const { return 2 * gates * kThreads * 16; }
  [[nodiscard]] CAULK_INLINE int64_t fragment_bytes() const { return int64_t{span_bytes()} * spans * blocks; }

  // What the crew exchanges for one tile: two buffers, each of every part's operand and then of the shares.
  [[nodiscard]] CAULK_INLINE int operand_bytes() const { return spans * kWarps * kTileRows * 64; }
  [[nodiscard]] CAULK_INLINE int message_bytes() const {
    return parts * operand_bytes() + (parts > 1 ? blocks * parts * kThreads * 4 : 0);
  }
  [[nodiscard]] CAULK_INLINE int tile_bytes() const { return 2 * message_bytes(); }
};

// The grid's x axis takes a crew's blocks, and its y axis the crews. Each has one *job*: a direction and a
// slice.
template <class Sweep>
struct Params {
  Sweep sweeps[rnn::kMaxDirections];
  const std::byte* fragments[rnn::kMaxDirections];
  const std::byte* biases[rnn::kMaxDirections];  // forward only
  rnn::CellShape shape;
  Crew crew;
  int shared_spans;  // the launch has room for these beyond its kernel's own shared memory
  int batch, slice_rows, slices;
  int first_job;
  std::byte* exchange;  // zero at first: for each crew, each tile's bytes
  uint32_t* votes;      // zero at first: a word for each block of each crew
};

struct Kernels {
  Kernel<Params<rnn::ForwardSweep>> forward;
  Kernel<Params<rnn::BackwardSweep>> backward;
  // To follow `forward` with the same parameters, for the jobs that it left. Null if it never leaves any.
  Kernel<Params<rnn::ForwardSweep>> forward_in_two_turns;
};

Kernels kernels(Precision precision, CellKind cell);

// One item for each 32 bytes; the grid's y axis takes the directions.
struct FragmentPacking {
  const void* from[rnn::kMaxDirections];
  std::byte* to[rnn::kMaxDirections];
  Crew crew;
  bool transposed;
  int hidden;
};

// To be launched straight after LayerKernels::load_weights, beside which it runs.
Kernel<FragmentPacking> fragment_packing_kernel(Precision precision);

}  // namespace caulk::gpu::nvidia::grid
