// What the forward and backward sweeps share: a team's shape, and how its threads reach their rows.
//
// A step takes a few hundred cycles and is bound by the instructions it issues. So the loop over steps does
// no arithmetic that can be done before it: masks are tabled, and pointers only ever move by a constant.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "gpu/nvidia/ptx.cuh"
#include "gpu/nvidia/rnn/team/kernels.hpp"
#include "gpu/nvidia/rnn/team/product.cuh"
#include "gpu/portable/rnn/cell.cuh"

namespace caulk::gpu::nvidia::team {

template <Precision kPrecisionOfProduct, CellKind kCellKind, int kUnitCount, int kBlockCount,
          int kTileRowCount>
struct Team {
  static constexpr Precision kPrecision = kPrecisionOfProduct;
  using Arithmetic = nvidia::Arithmetic<kPrecision>;
  using T = typename Arithmetic::T;
  using Step = gpu::Step<kCellKind, typename Arithmetic::Math>;
  using PackedSlots = Pack<T, Step::kSlots>;
  static constexpr CellKind kKind = kCellKind;
  static constexpr int kUnits = kUnitCount;
  static constexpr int kBlocks = kBlockCount;
  static constexpr int kBlockUnits = kUnits / kBlocks;
  static constexpr int kTileRows = kTileRowCount;
  static constexpr int kRows = ceil_div(kTileRows, 4);  // A thread has this many of them.
  static constexpr bool kIsLone = kTileRows == 1;
  static constexpr bool kIsCluster = kBlocks > 1;
  static constexpr bool kHasSpareRegisters = kUnits <= (kIsCluster ? 128 : 64);

  static_assert(kTileRows == 1 || kTileRows == 4 || kTileRows == 8,
                "a tile is one row, or half or all of mma's N");
  static_assert(!kIsLone || !Arithmetic::kIs16Bit, "only fp32 rows go without tensor cores");
  static_assert(kUnits % k_tile_terms(kPrecision) == 0, "h is a whole number of K tiles");
  static_assert(kBlockUnits * kBlocks == kUnits && kBlockUnits % 16 == 0,
                "a block has whole M tiles of units");
  static_assert(!kIsCluster || kBlocks % 2 == 0, "a cluster's blocks send and receive in pairs");

  // Calls `body` with whether to apply the forms, as a constant.
  template <class Body>
  static CAULK_DEVICE void with_forms(bool has_forms, Body body) {
    if constexpr (Step::kSlots == 4 && kUnits <= kMostUnitsForAStepWithoutForms) {
      if (!has_forms) return body(std::false_type{});
    }
    body(std::true_type{});
  }

  // Where registers are short, nothing that depends on the result is worked out ahead of the loop.
  template <class Value>
  static CAULK_DEVICE Value late(Value value) {
    return kHasSpareRegisters ? value : in_register(value);
  }

  template <int kKTiles>
  using Operand =
      std::conditional_t<kIsLone, LoneOperand<kKTiles>, team::Operand<Arithmetic, kKTiles, kRows>>;

  static CAULK_DEVICE int rank() { return static_cast<int>(blockIdx.x % kBlocks); }

  // This thread's row j of its member, which may lie past the last.
  static CAULK_DEVICE int row(int j) {
    return static_cast<int>(blockIdx.x / kBlocks) * kTileRows + (kIsLone ? 0 : lane_place() + 4 * j);
  }

  // The same among the rows of all members, each of which has `batch`.
  static CAULK_DEVICE int place(int j, int batch) { return row_in_batch(row(j), batch); }

  // Whether this thread is the one that stores the row's results.
  static CAULK_DEVICE bool owns_row(int j, int batch) { return kIsLone ? lane_place() == 0 : row(j) < batch; }

  // Gives the slots as they lie in a gate row. 16-bit ones are rounded two at a time.
  static CAULK_DEVICE auto pack_slots(const typename Step::Slots& slots) {
    if constexpr (Step::kSlots == 4 && !Arithmetic::kIs16Bit) {
      return float4{slots.at[0], slots.at[1], slots.at[2], slots.at[3]};
    } else if constexpr (Step::kSlots == 4) {
      return uint2{ptx::pack_pair<T>(slots.at[0], slots.at[1]), ptx::pack_pair<T>(slots.at[2], slots.at[3])};
    } else {
      return narrow<T>(slots.at[0]);
    }
  }
};

// The marks of each turn: the steps in the order that a pass takes them, and then kExtra in which
// no row is active, for threads that look ahead.
template <class Team, int kExtra>
struct Schedule {
  std::uint8_t bits[kMaxSweepSteps + kExtra][4];

  // By the whole block, which it synchronises.
  CAULK_DEVICE void fill(const rnn::Timeline& time, int batch, bool descends) {
    const auto steps = static_cast<int>(time.steps);
    CAULK_UNROLL_BY(1)
    for (int turn = static_cast<int>(threadIdx.x) / 4; turn < steps + kExtra;
         turn += static_cast<int>(blockDim.x) / 4) {
      const int step = descends ? steps - 1 - turn : turn;
      uint32_t flags = 0;
      CAULK_UNROLL
      for (int j = 0; j < Team::kRows; ++j) {
        if (turn < steps && Team::row(j) < batch)
          flags |= StepFlags::bits_of(time.marks(step, Team::place(j, batch)), j);
      }
      bits[turn][lane_place()] = flags;
    }
    sync_block();
  }

  CAULK_DEVICE StepFlags of(int turn) const { return {bits[turn][lane_place()]}; }
};

// Points at a thread's place in its rows, step after step. The place need not exist.
template <class Team, class Byte>
class Walker {
 public:
  CAULK_DEVICE Walker(const rnn::BasicSequence<Byte>& sequence, int batch, int offset, int first_step,
                      int step_change)
      : stride_(in_register(step_change * sequence.step_stride)) {
    CAULK_UNROLL
    for (int j = 0; j < Team::kRows; ++j)
      rows_[j] = in_register(sequence.at(first_step, Team::place(j, batch)) + offset);
  }

  CAULK_DEVICE Byte* row(int j) const { return rows_[j]; }

  CAULK_DEVICE void advance() {
    CAULK_UNROLL
    for (Byte*& row : rows_) row = in_register(row + stride_);
  }

 private:
  Byte* rows_[Team::kRows];
  int64_t stride_;
};

// A thread's inputs for the next kDepth turns, on their way from global memory: kEntries for each, of two
// words or of a cell's slots. The thread takes a turn's inputs, asks for a later turn's in their place, and
// moves on. It takes only what it asked for itself, so waiting for its own copies is enough.
template <class Team, int kDepth, int kEntries, int kThreads>
class Feed {
  using Entry = std::conditional_t<sizeof(typename Team::PackedSlots) == 16, uint4, uint2>;

 public:
  struct Shared {
    Entry entries[kDepth][kEntries][kThreads];
  };

  CAULK_DEVICE explicit Feed(Shared& shared)
      : mine_(reinterpret_cast<std::byte*>(&shared.entries[0][0][threadIdx.x])) {}

  // A copy moves at least a word, so a 16-bit value comes with its neighbour. This is where to ask for it.
  template <class Value>
  static CAULK_DEVICE int offset_in_row(int unit) {
    return unit * static_cast<int>(sizeof(Value)) / 4 * 4;
  }

  // A value that is not read arrives as zero.
  template <class Value>
  CAULK_DEVICE void request(int entry, int word, const std::byte* from, bool reads) {
    ptx::copy_async_if<std::max<int>(sizeof(Value), 4)>(reads, ptx::address_of(place(entry, word)), from);
  }

  CAULK_DEVICE void move_on() {
    ptx::commit_copies();
    stage_ += kStageBytes;
    if (stage_ == kDepth * kStageBytes) stage_ = 0;
  }

  CAULK_DEVICE void wait() { ptx::wait_for_copies<kDepth - 1>(); }

  template <class Value>
  CAULK_DEVICE Value& take(int entry, int word, int unit) const {
    return *rnn::as<Value>(place(entry, word) + unit * sizeof(Value) % 4);
  }

 private:
  static constexpr int kStageBytes = kEntries * kThreads * sizeof(Entry);

  CAULK_DEVICE std::byte* place(int entry, int word) const {
    return mine_ + stage_ + entry * kThreads * sizeof(Entry) + word * 4;
  }

  std::byte* mine_;
  int stage_ = 0;
};

}  // namespace caulk::gpu::nvidia::team
