// What the forward and backward sweeps share: a team's shape, its rows, and what each thread keeps for them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/nvidia/ptx.cuh"
#include "gpu/nvidia/rnn/product.cuh"
#include "gpu/nvidia/rnn/resident.hpp"
#include "gpu/portable/rnn/cell.cuh"

namespace caulk::gpu::nvidia {

// As exact as 16-bit gates are, at one special-function instruction each.
struct FastMath : ExactMath<float> {
  static CAULK_DEVICE float tanh(float x) { return ptx::tanh_approx(x); }
  static CAULK_DEVICE float sigmoid(float x) { return fmaf(0.5F, tanh(0.5F * x), 0.5F); }
};

template <class Element, CellKind kCellKind, int kUnitCount, int kBlockCount, int kRowsPerThread>
struct Team {
  using T = Element;
  using Cell = gpu::Cell<kCellKind, FastMath>;
  using PackedSlots = Pack<T, Cell::kSlots>;
  static constexpr CellKind kKind = kCellKind;
  static constexpr int kUnits = kUnitCount;
  static constexpr int kBlocks = kBlockCount;
  static constexpr int kBlockUnits = kUnits / kBlocks;
  static constexpr int kRows = kRowsPerThread;
  static constexpr int kTileRows = 4 * kRows;
  static constexpr bool kIsCluster = kBlocks > 1;
  // Only a cluster gains from several tiles: it works on one while another's data travels.
  static constexpr bool kTakesTiles = kIsCluster && kRows == 2;

  static CAULK_DEVICE int rank() { return static_cast<int>(blockIdx.x) % kBlocks; }
};

// The tiles of this team. A thread has rows `q + 4 j` of each.
template <class Team>
struct TeamRows {
  int first, batch, tiles;

  template <class Sweep>
  CAULK_DEVICE explicit TeamRows(const SweepParams<Sweep>& p)
      : first(static_cast<int>(blockIdx.x) / Team::kBlocks * p.tiles * Team::kTileRows),
        batch(p.batch),
        tiles(Team::kTakesTiles ? min(p.tiles, ceil_div(batch - first, Team::kTileRows)) : 1) {}

  CAULK_DEVICE int row(int tile, int j) const { return first + tile * Team::kTileRows + lane_place() + 4 * j; }
};

// A team's work is a list of items: for each step in the order that its pass takes them, each tile. A step costs
// only a few hundred cycles, so the loop over items does no arithmetic that can be done before it. This says what
// an item means for a thread's rows, with lengths and resets already applied.
class ItemFlags {
 public:
  static constexpr uint32_t kExists = 1, kActive = 2, kPasses = 4;  // passes: active, and no cut follows
  static constexpr int kRowBits = 3;
  static constexpr uint32_t kEndsStep = 1 << 2 * kRowBits;

  CAULK_DEVICE explicit ItemFlags(uint32_t bits) : bits_(bits) {}

  // For threads that have no part in something: `flags.only_if(mask_of(has_part))`.
  static CAULK_DEVICE uint32_t mask_of(bool has_part) { return ptx::pinned(has_part ? ~0U : 0U); }
  CAULK_DEVICE ItemFlags only_if(uint32_t mask) const { return ItemFlags(bits_ & mask); }

  CAULK_DEVICE bool exists(int j) const { return (bits_ & kExists << kRowBits * j) != 0; }
  CAULK_DEVICE bool is_active(int j) const { return (bits_ & kActive << kRowBits * j) != 0; }
  CAULK_DEVICE bool passes(int j) const { return (bits_ & kPasses << kRowBits * j) != 0; }
  CAULK_DEVICE bool ends_step() const { return (bits_ & kEndsStep) != 0; }

 private:
  uint32_t bits_;
};

// The flags of every item, and then of kExtra empty ones for threads that look ahead.
template <class Team, int kMaxTiles, int kExtra>
struct Schedule {
  std::uint8_t bits[kMaxTiles * kMaxSweepSteps + kExtra][4];

  // By the whole block, which it synchronises.
  CAULK_DEVICE void fill(const rnn::Timeline& time, const TeamRows<Team>& rows, bool descends) {
    const auto steps = static_cast<int>(time.steps);
    const int items = steps * rows.tiles;
    _Pragma("unroll 2")
    for (int item = static_cast<int>(threadIdx.x) / 4; item < items + kExtra; item += static_cast<int>(blockDim.x) / 4) {
      const int step = descends ? steps - 1 - item / rows.tiles : item / rows.tiles;
      const int tile = item % rows.tiles;
      uint32_t flags = tile == rows.tiles - 1 ? ItemFlags::kEndsStep : 0;
      CAULK_UNROLL
      for (int j = 0; j < Team::kRows; ++j) {
        const int row = rows.row(tile, j);
        if (item < items && row < rows.batch) flags |= row_flags(time, step, row) << ItemFlags::kRowBits * j;
      }
      bits[item][lane_place()] = flags;
    }
    sync_block();
  }

  CAULK_DEVICE ItemFlags of(int item) const { return ItemFlags(bits[item][lane_place()]); }

 private:
  static CAULK_DEVICE uint32_t row_flags(const rnn::Timeline& time, int step, int row) {
    if (!time.is_active(step, row)) return ItemFlags::kExists;
    return ItemFlags::kExists | ItemFlags::kActive | (time.is_cut(step + 1, row) ? 0 : ItemFlags::kPasses);
  }
};

// Points at a thread's place in each item's rows in turn. The place need not exist.
template <class Team, class Byte>
class Walker {
 public:
  CAULK_DEVICE Walker(const rnn::BasicSequence<Byte>& sequence, const TeamRows<Team>& rows, int offset,
                      int first_step, int step_change)
      : at_(ptx::pinned(sequence.at(first_step, rows.row(0, 0)) + offset)),
        to_next_row_(ptx::pinned(4 * sequence.batch_stride)),
        to_next_step_(ptx::pinned(step_change * sequence.step_stride - (rows.tiles - 1) * 2 * to_next_row_)) {}

  CAULK_DEVICE Byte* row(int j) const { return at_ + j * to_next_row_; }

  CAULK_DEVICE void advance(ItemFlags item) {
    at_ = ptx::pinned(at_ + (!Team::kTakesTiles || item.ends_step() ? to_next_step_ : 2 * to_next_row_));
  }

 private:
  Byte* at_;
  int64_t to_next_row_, to_next_step_;
};

// Deep enough to cover the latency of memory: the more cells a block has, the longer an item takes.
constexpr int feed_depth(int block_cells) { return block_cells <= 256 ? 8 : 4; }

// A thread's inputs for the next kDepth items, on their way from global memory: kEntries of 8 bytes for each. The
// thread takes an item's inputs, asks for a later item's in their place, and moves on. It takes only what it asked
// for itself, so waiting for its own copies is enough.
template <int kDepth, int kEntries, int kThreads>
class Feed {
 public:
  struct Shared {
    uint2 entries[kDepth][kEntries][kThreads];
  };

  CAULK_DEVICE explicit Feed(Shared& shared) : mine_(reinterpret_cast<std::byte*>(&shared.entries[0][0][threadIdx.x])) {}

  // A copy moves at least a word, so a 16-bit value comes with its neighbour: these give the word's offset in a
  // row, and the value's in the word.
  template <class Value>
  static CAULK_DEVICE int offset_in_row(int unit) { return unit * static_cast<int>(sizeof(Value)) / 4 * 4; }
  template <class Value>
  static CAULK_DEVICE int offset_in_word(int unit) { return unit * static_cast<int>(sizeof(Value)) % 4; }

  // A value that does not exist arrives as zero.
  template <class Value>
  CAULK_DEVICE void request(int entry, int word, const std::byte* from, bool exists) {
    ptx::copy_async_if<std::max<int>(sizeof(Value), 4)>(exists, ptx::address_of(place(entry, word)), from);
  }

  CAULK_DEVICE void move_on() {
    ptx::commit_copies();
    stage_ += kStageBytes;
    if (stage_ == kDepth * kStageBytes) stage_ = 0;
  }

  CAULK_DEVICE void wait() { ptx::wait_for_copies<kDepth - 1>(); }

  template <class Value>
  CAULK_DEVICE Value take(int entry, int word, int unit) const {
    return *rnn::as<Value>(place(entry, word) + offset_in_word<Value>(unit));
  }

 private:
  static constexpr int kStageBytes = kEntries * kThreads * 8;

  CAULK_DEVICE std::byte* place(int entry, int word) const { return mine_ + stage_ + entry * kThreads * 8 + word * 4; }

  std::byte* mine_;
  int stage_ = 0;
};

// The item in hand.
struct Position {
  int item = 0, tile = 0;
  int steps_done = 0;

  template <class Team>
  CAULK_DEVICE void advance(ItemFlags flags) {
    const bool ends_step = !Team::kTakesTiles || flags.ends_step();
    ++item;
    tile = ends_step ? 0 : tile + 1;
    steps_done += ends_step ? 1 : 0;
  }
};

// A thread's states, or their gradients: in registers if there is one tile, else in shared memory.
template <class State, int kMaxTiles, int kCells, int kThreads>
class TileStates {
 public:
  struct Shared {
    float2 states[kMaxTiles > 1 ? kMaxTiles * kCells * kThreads : 1];
  };

  CAULK_DEVICE explicit TileStates(Shared& shared) : shared_(shared.states + threadIdx.x) {}

  CAULK_DEVICE State get(int tile, int cell) const {
    if constexpr (kMaxTiles == 1) return registers_[cell];
    const float2 state = shared_[(tile * kCells + cell) * kThreads];
    return {state.x, state.y};
  }

  CAULK_DEVICE void set(int tile, int cell, State state) {
    if constexpr (kMaxTiles == 1) {
      registers_[cell] = state;
    } else {
      shared_[(tile * kCells + cell) * kThreads] = {state.h, state.c};
    }
  }

 private:
  float2* shared_;
  State registers_[kCells];
};

// Zero for a row that does not exist, or at a cut.
template <class Team>
CAULK_DEVICE typename Team::Cell::State load_states(const rnn::ConstStates& states, int hidden, int row, int unit,
                                                    bool exists) {
  if (!exists) return {};
  return {load_state<typename Team::T>(states.h, row, hidden, unit),
          load_state<typename Team::T>(states.c, row, hidden, unit)};
}

template <class Team>
CAULK_DEVICE void store_states(typename Team::Cell::State state, const rnn::States& states, int hidden, int row,
                               int unit) {
  store_state<typename Team::T>(state.h, states.h, row, hidden, unit);
  store_state<typename Team::T>(state.c, states.c, row, hidden, unit);
}

// As they lie in a gate row, rounded two at a time.
template <class Team>
CAULK_DEVICE auto pack_slots(const typename Team::Cell::Slots& slots) {
  using T = typename Team::T;
  if constexpr (Team::Cell::kSlots == 4) {
    return uint2{ptx::pack_pair<T>(slots.at[0], slots.at[1]), ptx::pack_pair<T>(slots.at[2], slots.at[3])};
  } else {
    return narrow<T>(slots.at[0]);
  }
}

}  // namespace caulk::gpu::nvidia
