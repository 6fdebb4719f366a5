// Stages of shared memory that one party fills and another empties, each in the same order.
//
// A stage has two barriers. Its `full` completes a phase when it has been filled, and its `empty` when every
// reader is done. Each party waits for the other's barrier before it arrives at its own, so neither barrier
// is ever two phases ahead of a waiter.
#pragma once

#include <cstdint>

#include "gpu/nvidia/hopper_ptx.cuh"

namespace caulk::gpu::nvidia {

inline constexpr int kWarpgroupWarps = 4;
inline constexpr int kWarpgroupThreads = 128;

template <int kMostStages>
struct RingBarriers {
  struct Stage {
    uint64_t full, empty;
  } stages[kMostStages];

  // By one thread, with a barrier of the block to follow.
  CAULK_DEVICE void open(int fillers, int readers) {
    CAULK_UNROLL_BY(1)
    for (Stage& stage : stages) {
      ptx::init_barrier(ptx::address_of(&stage.full), fillers);
      ptx::init_barrier(ptx::address_of(&stage.empty), readers);
    }
  }
};

// One party's place in a ring.
class RingCursor {
 public:
  template <int kMostStages>
  CAULK_DEVICE RingCursor(RingBarriers<kMostStages>& barriers, int stages)
      : barriers_(ptx::address_of(&barriers)), stages_(stages) {}

  [[nodiscard]] CAULK_DEVICE int stage() const { return stage_; }
  [[nodiscard]] CAULK_DEVICE uint32_t full() const { return barriers_ + 16 * stage_; }
  [[nodiscard]] CAULK_DEVICE uint32_t empty() const { return full() + 8; }

  CAULK_DEVICE void wait_until_full() const { ptx::wait_for_phase(full(), lap_); }
  // A new barrier counts as having just completed an odd phase, so the first lap does not wait.
  CAULK_DEVICE void wait_until_empty() const { ptx::wait_for_phase(empty(), lap_ ^ 1); }

  CAULK_DEVICE void move_on() {
    if (++stage_ < stages_) return;
    stage_ = 0;
    lap_ ^= 1;
  }

  // Past the stages of another reader, which are so many whole laps and so many more.
  CAULK_DEVICE void skip(int laps, int stages) {
    stage_ += stages;
    lap_ ^= (laps + (stage_ >= stages_ ? 1 : 0)) & 1;
    stage_ -= stage_ >= stages_ ? stages_ : 0;
  }

 private:
  uint32_t barriers_;
  int stages_;
  int stage_ = 0;
  uint32_t lap_ = 0;
};

}  // namespace caulk::gpu::nvidia
