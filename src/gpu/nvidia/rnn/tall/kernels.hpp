// The host's view of the tall teams, which take the forward sweep of a 16-bit LSTM or GRU on Hopper.
//
// A tall team is a cluster that keeps both matrices on chip, and takes a tile of 16 to 40 rows through every
// step. Its h needs no counter in global memory, so a step is shorter than the tile kernels' can be. Teams
// never wait for each other.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "gpu/nvidia/rnn/hopper/slices.hpp"
#include "gpu/nvidia/rnn/precision.hpp"
#include "gpu/portable/rnn/layer_sweeps.hpp"
#include "gpu/vendor/kernel.hpp"
#include "math/cell_kind.hpp"

namespace caulk::gpu::nvidia::tall {

// A warpgroup's *part* is so many units. Their four slots each are wgmma's M.
inline constexpr int kPartUnits = 16;
inline constexpr int kPartColumns = 4 * kPartUnits;
inline constexpr int kPartSliceBytes = kPartColumns * kSliceBytes;
inline constexpr int kSliceTerms = kSliceBytes / 2;
inline constexpr int kMostInputStages = 3;

// Between two blocks a direct copy is faster than a multicast from L2.
CAULK_INLINE constexpr bool sends_through_l2(int blocks) { return blocks > 2; }

// The tallest tile of three warpgroups leaves no register for the records' addresses.
CAULK_INLINE constexpr bool can_record(int warpgroups, int rows) { return warpgroups != 3 || rows <= 32; }

struct TeamShape {
  int units, blocks, rows;
  int register_slices;  // Of x's weights, the registers hold so many. Shared memory has the rest.

  [[nodiscard]] int warpgroups() const { return units / kPartUnits / blocks; }
  // Each team has this much scratch, for two buffers of h.
  [[nodiscard]] int exchange_bytes() const { return sends_through_l2(blocks) ? 2 * units * rows * 2 : 0; }
};

// The three arrays of a record, and how many bytes each has for a unit.
enum RecordPart : std::uint8_t { kRecordedH, kRecordedC, kRecordedSlots, kRecordParts };
CAULK_INLINE constexpr int unit_bytes(int part) { return 2 << part; }

// One launch serves one member. The grid's x axis takes its teams.
struct Params {
  Operand inputs[rnn::kMaxDirections];
  Operand records[rnn::kMaxDirections][kRecordParts];
  LayerSweeps<rnn::ForwardSweep> layer;
  WeightOrder order;
  int first_row;
  int input_slices;  // There are at least as many as the registers hold.
  int input_stages;
  // Each part of the records is gathered this far into shared memory, or not at all if that is zero.
  int record_offsets[kRecordParts];
  int cells_offset;  // The same is for c as an output.
  std::byte* exchange;
};

// The kernel's shared bytes are without the stages of x, the weights and the records, which follow.
struct Team {
  TeamShape shape;
  double microseconds;  // An LSTM's step was measured to take so long, with as many inputs as units.
  Kernel<Params> kernel;
};

std::vector<Team> teams(Precision precision, CellKind cell);

}  // namespace caulk::gpu::nvidia::tall
