// How a thread reaches its cell of each tile, turn after turn.
//
// A block has only two warps on each scheduler, so every dependent instruction in a step shows in its time.
// The loop therefore does no arithmetic that can be done before it: pointers move by constants, and marks are
// found for many turns at once.
#pragma once

#include "gpu/nvidia/rnn/grid/exchange.cuh"

namespace caulk::gpu::nvidia::grid {

// In shared memory: how far one Walker moves.
struct Moves {
  int64_t after_a_tile[2];  // The second is after a turn's last.
  int64_t to_prefetch;
};

// Points at the thread's place in a sequence. The place need not exist.
template <class Byte>
class Walker {
 public:
  // A barrier must come before any other use.
  CAULK_DEVICE Walker(Moves& moves, const rnn::BasicSequence<Byte>& sequence, const Job& job, int offset,
                      bool descends)
      : moves_(moves), place_(sequence.at(descends ? job.steps - 1 : 0, job.row(0)) + offset) {
    const int64_t turn = descends ? -sequence.step_stride : sequence.step_stride;
    const int64_t tile = kTileRows * sequence.batch_stride;
    if (threadIdx.x == 0) moves = {{tile, turn - (job.rows - 1) / kTileRows * tile}, kPrefetchSteps * turn};
  }

  CAULK_DEVICE Byte* place() const { return place_; }
  CAULK_DEVICE void advance(bool ends_turn) { place_ += moves_.after_a_tile[ends_turn ? 1 : 0]; }

  // It is for the same tile, kPrefetchSteps turns later.
  CAULK_DEVICE void prefetch_if(bool exists, int offset = 0) const {
    ptx::prefetch_if(exists, place_ + moves_.to_prefetch + offset);
  }

 private:
  const Moves& moves_;
  Byte* place_;
};

// The marks of the thread's cells. The threads of a row each find those of one of the next kBlockUnits turns.
class Schedule {
  static_assert(3 * kMostTiles <= 32);

 public:
  CAULK_DEVICE Schedule(const rnn::Timeline& time, int units, bool descends)
      : time_(time), units_(units), descends_(descends) {}

  // By the whole warp, for each turn in order. Past the last step, and past the last of `units`, all are
  // padded.
  CAULK_DEVICE StepFlags of(const Job& job, int turn) {
    if (turn % kBlockUnits == 0) find(job, turn + cell_unit());
    const uint32_t bits = shuffle(bits_, turn % kBlockUnits, kBlockUnits);
    return {crew_unit() < units_ ? bits : 0};
  }

 private:
  CAULK_DEVICE void find(const Job& job, int turn) {
    const auto step = static_cast<uint32_t>(descends_ ? job.steps - 1 - turn : turn);
    bits_ = 0;
    CAULK_UNROLL_BY(1)
    for (int tile = 0; turn < job.steps && job.has_cell(tile); ++tile)
      bits_ |= StepFlags::bits_of(time_.marks(step, job.row(tile)), tile);
  }

  const rnn::Timeline& time_;
  const int units_;
  const bool descends_;
  uint32_t bits_ = 0;
};

// In shared memory: what a thread keeps of one cell from turn to turn. It reads only what it wrote.
template <class State>
struct Cells {
  State states[kMostTiles][kThreads];
  float factors[kMostTiles][kThreads];  // They are recurrent dropout's.

  template <class T>
  CAULK_DEVICE void load(const Job& job, int tile, const rnn::ConstStates& from, bool is_cut,
                         const rnn::KeptUnits& kept, const rnn::CellShape& shape) {
    const bool has_cell = job.has_cell(tile);
    state(tile) =
        has_cell && !is_cut ? load_states<T, State>(from, job.row(tile), shape.hidden, crew_unit()) : State{};
    factors[tile][threadIdx.x] = has_cell ? kept.factor<float>(job.row(tile), crew_unit()) : 0;
  }

  CAULK_DEVICE State& state(int tile) { return states[tile][threadIdx.x]; }
  CAULK_DEVICE float factor(int tile) const { return factors[tile][threadIdx.x]; }
};

}  // namespace caulk::gpu::nvidia::grid
