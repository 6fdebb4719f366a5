// Messages between the blocks of a cluster, with no cluster-wide barrier: that alone would cost as much as a step.
//
// For each tile, every block receives a numbered series of messages. All blocks contribute to each, by stores that
// a barrier in the receiver counts; the message is there when all its bytes are.
//
// Two buffers are enough, on one condition: a block contributes to message n + 1 only from threads that are done
// with n, and every thread that reads n is one of those or is waited for by them. A sender of n + 2 has then seen
// all of n + 1, so nobody still reads n, and n's barrier has moved on to its next phase.
#pragma once

#include <cstdint>

#include "gpu/nvidia/ptx.cuh"

namespace caulk::gpu::nvidia {

template <class Message, int kMaxTiles>
struct Mailbox {
  Message messages[kMaxTiles][2];
  uint64_t barriers[kMaxTiles][2];

  // By all threads of the cluster, before any sends. Also synchronises them.
  CAULK_DEVICE void open(int tiles) {
    if (static_cast<int>(threadIdx.x) < 2 * tiles) {
      const uint32_t mine = barrier(threadIdx.x % 2, threadIdx.x / 2);
      ptx::init_barrier(mine, 1);
      ptx::arrive_expecting_bytes(mine, sizeof(Message));
    }
    ptx::sync_cluster();
  }

  // `place` is in this block's own copy of message `number`.
  template <class Value>
  CAULK_DEVICE void send(int number, int tile, int rank, const void* place, const Value& value) {
    ptx::store_async(ptx::in_block(ptx::address_of(place), rank), value, ptx::in_block(barrier(number, tile), rank));
  }

  CAULK_DEVICE const Message& receive(int number, int tile) {
    ptx::wait_for_phase(barrier(number, tile), number >> 1 & 1);
    return message(number, tile);
  }

  // After receiving `number`, and before receiving the next. Bytes may come first: the phase needs this arrival.
  CAULK_DEVICE void expect_after(int number, int tile) {
    if (threadIdx.x == 0) ptx::arrive_expecting_bytes(barrier(number, tile), sizeof(Message));
  }

  // After receiving every message sent, so that no block's memory goes away under another's stores.
  CAULK_DEVICE void close() { ptx::sync_cluster(); }

  CAULK_DEVICE Message& message(int number, int tile) { return messages[tile][number & 1]; }

 private:
  CAULK_DEVICE uint32_t barrier(int number, int tile) const { return ptx::address_of(&barriers[tile][number & 1]); }
};

}  // namespace caulk::gpu::nvidia
