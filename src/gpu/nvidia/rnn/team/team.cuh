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
  using Cell = gpu::Cell<kCellKind, typename Arithmetic::Math>;
  using PackedSlots = Pack<T, Cell::kSlots>;
  static constexpr CellKind kKind = kCellKind;
  static constexpr int kUnits = kUnitCount;
  static constexpr int kBlocks = kBlockCount;
  static constexpr int kBlockUnits = kUnits / kBlocks;
  static constexpr int kTileRows = kTileRowCount;
  static constexpr int kRows = ceil_div(kTileRows, 4);  // of a thread
  static constexpr bool kIsLone = kTileRows == 1;
  static constexpr bool kIsCluster = kBlocks > 1;

  template <int kSpans>
  using Operand = std::conditional_t<kIsLone, LoneOperand<kSpans>, team::Operand<Arithmetic, kSpans, kRows>>;

  static CAULK_DEVICE int rank() { return static_cast<int>(blockIdx.x % kBlocks); }

  // This thread's row j of the batch, which may lie past its end.
  static CAULK_DEVICE int row(int j) {
    return static_cast<int>(blockIdx.x / kBlocks) * kTileRows + (kIsLone ? 0 : lane_place() + 4 * j);
  }

  // Whether this thread is the one that stores the row's results.
  static CAULK_DEVICE bool owns_row(int j, int batch) { return kIsLone ? lane_place() == 0 : row(j) < batch; }

  // Deep enough to cover the latency of memory. A step takes longer in fp32, and the more cells a block has.
  static constexpr int feed_depth(int block_cells) {
    return Arithmetic::kIs16Bit && block_cells <= 256 ? 8 : 4;
  }

  // As they lie in a gate row, rounded two at a time.
  static CAULK_DEVICE auto pack_slots(const typename Cell::Slots& slots) {
    if constexpr (Cell::kSlots == 4 && !Arithmetic::kIs16Bit) {
      return float4{slots.at[0], slots.at[1], slots.at[2], slots.at[3]};
    } else if constexpr (Cell::kSlots == 4) {
      return uint2{ptx::pack_pair<T>(slots.at[0], slots.at[1]), ptx::pack_pair<T>(slots.at[2], slots.at[3])};
    } else {
      return narrow<T>(slots.at[0]);
    }
  }
};

// What a step does to each of a thread's rows.
struct StepFlags {
  static constexpr uint32_t kActive = 1, kPasses = 2;
  uint32_t bits;

  CAULK_DEVICE bool is_active(int j) const { return (bits & kActive << 2 * j) != 0; }
  // Active, and no cut follows.
  CAULK_DEVICE bool passes(int j) const { return (bits & kPasses << 2 * j) != 0; }
};

// Lengths and resets for each turn: the steps in the order that a pass takes them, and then kExtra in which
// no row is active, for threads that look ahead.
template <class Team, int kExtra>
struct Schedule {
  std::uint8_t bits[kMaxSweepSteps + kExtra][4];

  // By the whole block, which it synchronises.
  CAULK_DEVICE void fill(const rnn::Timeline& time, int batch, bool descends) {
    const auto steps = static_cast<int>(time.steps);
    CAULK_UNROLL_BY(2)
    for (int turn = static_cast<int>(threadIdx.x) / 4; turn < steps + kExtra;
         turn += static_cast<int>(blockDim.x) / 4) {
      const int step = descends ? steps - 1 - turn : turn;
      uint32_t flags = 0;
      CAULK_UNROLL
      for (int j = 0; j < Team::kRows; ++j) {
        if (turn >= steps || Team::row(j) >= batch || !time.is_active(step, Team::row(j))) continue;
        flags |= (StepFlags::kActive | (time.is_cut(step + 1, Team::row(j)) ? 0 : StepFlags::kPasses))
                 << 2 * j;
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
  CAULK_DEVICE Walker(const rnn::BasicSequence<Byte>& sequence, int offset, int first_step, int step_change)
      : stride_(pinned(step_change * sequence.step_stride)) {
    CAULK_UNROLL
    for (int j = 0; j < Team::kRows; ++j) rows_[j] = pinned(sequence.at(first_step, Team::row(j)) + offset);
  }

  CAULK_DEVICE Byte* row(int j) const { return rows_[j]; }

  CAULK_DEVICE void advance() {
    CAULK_UNROLL
    for (Byte*& row : rows_) row = pinned(row + stride_);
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
