// The *broad* kernels, for a crew that has many tiles. Each warp takes one of them through the whole sweep.
//
// The other kernels give each tile to all of a block's warps, which makes one tile's step as short as it can
// be, but takes the tiles one after another. Here no warp waits for another in its block, so one tile's
// messages travel while the others' are multiplied. The messages have the same buffers and tags, and two are
// enough for the same reasons, with a warp in place of each block.
#pragma once

#include <bit>

#include "gpu/nvidia/rnn/grid/exchange.cuh"
#include "gpu/portable/rnn/unit_runs.cuh"

namespace caulk::gpu::nvidia::grid::broad {

static_assert(kMostTiles == kWarps);

// A thread has a run of units in each of two rows, which lie half a tile apart.
inline constexpr int kRows = 2, kRunUnits = 4;

template <class Value>
using Run = Pack<Value, kRunUnits>;

template <class T>
using Runs = gpu::Runs<T, kRunUnits>;

// A run's slots on their way from memory. To take their words apart would wait for them, and need more
// registers.
template <class T, int kSlots>
class FetchedSlots {
 public:
  FetchedSlots() = default;
  CAULK_DEVICE FetchedSlots(const std::byte* row, int first, GateLayout layout) {
    const bool is_by_unit = layout.order == GateOrder::kByUnit;
    const T* from = rnn::as<T>(row) + (is_by_unit ? first * kSlots : first);
    CAULK_UNROLL
    for (int s = 0; s < kSlots; ++s)
      words_[s] = *reinterpret_cast<const Words*>(from + s * (is_by_unit ? kRunUnits : layout.padded_hidden));
  }

  CAULK_DEVICE Run<Pack<T, kSlots>> unpacked(GateOrder order) const {
    Words words[kSlots];
    CAULK_UNROLL
    for (int i = 0; i < kSlots * kWords; ++i)
      words[i / kWords].at[i % kWords] = in_register(words_[i / kWords].at[i % kWords]);
    Run<Pack<T, kSlots>> units;
    CAULK_UNROLL
    for (int i = 0; i < kRunUnits * kSlots; ++i) {
      const int u = i / kSlots, s = i % kSlots;
      units.at[u].at[s] = order == GateOrder::kByUnit
                              ? std::bit_cast<Run<T>>(words[i / kRunUnits]).at[i % kRunUnits]
                              : std::bit_cast<Run<T>>(words[s]).at[u];
    }
    return units;
  }

 private:
  static constexpr int kWords = sizeof(Run<T>) / 4;
  using Words = Pack<uint32_t, kWords>;

  Words words_[kSlots];
};

// One thread's cells of its warp's tile. In place of a row that the tile lacks, it has the last one again.
class Tile {
 public:
  template <class Sweep>
  CAULK_DEVICE explicit Tile(const Params<Sweep>& p) : job_(p, kAnyWork), shape_(p.shape) {}

  CAULK_DEVICE bool exists() const { return job_.has_tile(warp_index()); }
  CAULK_DEVICE int steps() const { return job_.steps; }

  CAULK_DEVICE bool has_row(int j) const { return wanted_row(j) < job_.rows_from(warp_index()); }
  CAULK_DEVICE uint32_t row(int j) const {
    return job_.first_row + warp_index() * kTileRows + min(wanted_row(j), job_.rows_from(warp_index()) - 1);
  }

  static CAULK_DEVICE int first_unit() {
    return static_cast<int>(blockIdx.x) * kBlockUnits + kRunUnits * lane_place();
  }
  // How many of the network's units there are from there on.
  CAULK_DEVICE int units_left() const { return shape_.hidden - first_unit(); }

  // To a cell that only pads, every step is padding.
  CAULK_DEVICE Marks marks_of_cell(Marks of_row, int j, int u) const {
    const bool is_real = has_row(j) && u < units_left();
    return {of_row.is_active && is_real, of_row.is_cleared, of_row.passes && is_real};
  }

  CAULK_DEVICE Message message(int turn, uint32_t offset) const {
    return job_.message({turn, warp_index()}, offset);
  }

 private:
  static CAULK_DEVICE int wanted_row(int j) { return lane_group() + j * kTileRows / kRows; }

  const Job job_;
  const rnn::CellShape& shape_;
};

// Recurrent dropout's factors for a thread's cells.
class Factors {
 public:
  Factors() = default;
  CAULK_DEVICE Factors(const rnn::KeptUnits& kept, const Tile& tile) : scale_(kept.scale.narrow) {
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) bits_[j] = kept ? kept.bits(tile.row(j), Tile::first_unit()) : ~0U;
  }

  CAULK_DEVICE float of(int j, int u) const { return (bits_[j] >> u & 1) != 0 ? scale_ : 0; }

 private:
  float scale_;
  uint32_t bits_[kRows];
};

// An operand is a series of *slabs*, each of which is one mma's first factor: a word for each lane, with
// terms of both its rows. So a lane sends its own cells' terms, and takes what it receives to the tensor
// cores as it is.
inline constexpr int kSlabBytes = 16 * kLanes;
template <class Arithmetic>
inline constexpr int kSlabsOfABlock = Arithmetic::kIs16Bit ? 1 : 2;

// Sends kCount terms for each of a warp's cells.
template <class Arithmetic, int kCount>
class Outbox {
  static constexpr int kSlabs = kSlabsOfABlock<Arithmetic>;

 public:
  CAULK_DEVICE explicit Outbox(const Crew& crew) : sends_(static_cast<int>(blockIdx.x) < crew.owners) {
    CAULK_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const int piece = static_cast<int>(blockIdx.x) * kCount + i;
      offsets_[i] = piece / crew.owners * crew.operand_bytes() + piece % crew.owners * kSlabs * kSlabBytes;
    }
  }

  // For each `i` below kCount. Both rows are rounded as if for the tag, so that a row's place does not
  // matter.
  CAULK_DEVICE void send(const Tile& tile, int turn, int i, const Run<float> (&values)[kRows]) const {
    Pack<uint32_t, 2 * kSlabs> rows[kRows];
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) {
      Run<typename Arithmetic::T> terms;
      CAULK_UNROLL
      for (int u = 0; u < kRunUnits; ++u) terms.at[u] = sent_term<Arithmetic>(values[j].at[u], u == 0);
      rows[j] = std::bit_cast<Pack<uint32_t, 2 * kSlabs>>(terms);
    }
    const Message message = tile.message(turn, offsets_[i] + 16 * lane_index());
    CAULK_UNROLL
    for (int slab = 0; slab < kSlabs; ++slab) {
      const uint4 word{rows[0].at[2 * slab], rows[1].at[2 * slab], rows[0].at[2 * slab + 1],
                       rows[1].at[2 * slab + 1]};
      ptx::post_if(sends_, message.bytes + slab * kSlabBytes,
                   message.tagged(std::bit_cast<ptx::WideWord>(word)));
    }
  }

 private:
  const bool sends_;
  int offsets_[kCount];
};

}  // namespace caulk::gpu::nvidia::grid::broad
