// The host's view of the grid kernels, which spread the recurrent weights over many multiprocessors.
//
// A *crew* of blocks, each with 16 units, takes a slice of the batch through every step, a tile of 16 rows at
// a time. Its blocks wait for each other, so they are launched cooperatively: all at once or not at all.
#pragma once

#include <cstddef>
#include <limits>

#include "gpu/nvidia/rnn/grid/tuning.hpp"
#include "gpu/nvidia/rnn/precision.hpp"
#include "gpu/portable/rnn/layer_sweeps.hpp"
#include "gpu/portable/rnn/weight_kernels.hpp"
#include "gpu/vendor/kernel.hpp"
#include "math/cell_kind.hpp"
#include "ops/rnn/views.hpp"

namespace caulk::gpu::nvidia::grid {

inline constexpr GateOrder kGateOrder = GateOrder::kBySlot;
inline constexpr int kThreads = 32 * kWarps;
inline constexpr int kBlockUnits = 16;  // That is mma's M.
inline constexpr int kTileRows = 16;    // That is twice its N.
static_assert(kThreads == kBlockUnits * kTileRows, "a thread has one cell of each tile");
// Backward, one block sends another this much for each tile.
inline constexpr int kShareBytes = 4 * kThreads;

// Each block has 16 results for each gate, and as many terms as the crew has units. Forward those are its own
// units' gates, by all of h. Backward they are the h of `gates` neighbouring blocks, by one *part* of the
// gates' gradients, which are [owner][gate][unit]; so there a crew is a multiple of `gates` blocks.
struct Crew {
  int owners;  // So many of the blocks have units.
  int blocks;
  int gates;
  int parts;
  int k_tiles;  // Each warp has this many, and the warps take them in turns.

  static Crew of(Precision precision, CellKind cell, int64_t hidden, bool transposed) {
    const int parts = transposed ? gate_count(cell) : 1;
    const auto owners = static_cast<int>(ceil_div(hidden, kBlockUnits));
    return {owners, round_up(owners, parts), gate_count(cell), parts,
            ceil_div(owners * kBlockUnits, kWarps * k_tile_terms(precision))};
  }

  // The weights of one K tile of every warp of a block.
  [[nodiscard]] CAULK_INLINE int k_tile_bytes() const { return 2 * gates * kThreads * 16; }
  [[nodiscard]] std::size_t block_bytes() const { return static_cast<std::size_t>(k_tile_bytes()) * k_tiles; }
  [[nodiscard]] int64_t fragment_bytes() const { return static_cast<int64_t>(block_bytes()) * blocks; }

  // What the crew exchanges for one tile: two buffers, each of every part's operand and then of the shares.
  [[nodiscard]] CAULK_INLINE int operand_bytes() const { return k_tiles * kWarps * kTileRows * 64; }
  [[nodiscard]] CAULK_INLINE int message_bytes() const {
    return parts * operand_bytes() + (parts > 1 ? blocks * parts * kShareBytes : 0);
  }
  [[nodiscard]] CAULK_INLINE int tile_bytes() const { return 2 * message_bytes(); }
};

// One crew's *job* is one of the sweeps, and a slice of one member's rows. The host works it out, since the
// kernels have no register to keep it in.
struct Assignment {
  const std::byte* weights;
  const std::byte* biases;
  int sweep, first_row, rows;
};

inline constexpr int kMostCrews = 32;

// The grid's x axis takes a crew's blocks, and its y axis the crews.
template <class Sweep>
struct Params {
  Sweep sweeps[rnn::kMostSweeps];
  Assignment jobs[kMostCrews];
  rnn::CellShape shape;
  Crew crew;
  int shared_k_tiles;  // The launch has room for these beyond its kernel's own shared memory.
  int slice_rows;
  std::byte* exchange;  // It has each tile's bytes for each crew, and starts as zero.
  uint32_t* votes;      // It has a word for each block of each crew, and starts as zero.
};

// What a kernel is compiled to take at most.
struct Limits {
  int tiles, k_tiles;
  int register_fragments = std::numeric_limits<int>::max();
};
inline constexpr Limits kAnyWork{kMostTiles, std::numeric_limits<int>::max()};
// Without the code for more, the step of a lone tile is much shorter.
inline constexpr Limits kLightWork{1, kRegisterKTiles};

// A pass has three kinds of kernel. The last two are null for split products, whose time is the tensor
// cores'.
template <class Sweep>
struct PassKernels {
  Kernel<Params<Sweep>> general, light;
  Kernel<Params<Sweep>> broad;  // It is for many tiles, and has all its weights in shared memory.
};

struct Kernels {
  PassKernels<rnn::ForwardSweep> forward;
  PassKernels<rnn::BackwardSweep> backward;
  // To follow any forward kernel with the same parameters, for the jobs that it left. Null if none is ever
  // left.
  Kernel<Params<rnn::ForwardSweep>> forward_in_two_turns;
};

Kernels kernels(Precision precision, CellKind cell);

// It is a part of `kernels`, in a file of its own so that the two compile in parallel.
void add_broad_kernels(Precision precision, CellKind cell, Kernels& kernels);

// Forward's fragments have order 0, and backward's, which are of the transpose, order 1.
struct FragmentPacking : WeightPacking {
  Crew crews[2];
  Precision precision;
};

// A thread packs one lane's part of two fragments.
inline constexpr int kPackedBytes = 32;

Kernel<FragmentPacking> packing_kernel(Precision precision);

}  // namespace caulk::gpu::nvidia::grid
