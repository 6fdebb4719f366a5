// Messages between the blocks of a cluster, with no cluster-wide barrier: that alone would cost as much as a
// step.
//
// Every block receives a numbered series of messages. All blocks contribute to each, by stores that a barrier
// in the receiver counts; the message is there when all its bytes are.
//
// Two buffers are enough, on one condition: a block's contribution to message n + 1 is complete only when all
// its threads are done with n. A sender of n + 2 has seen all of n + 1, so by then nobody still reads n, and
// n's barrier has moved on to its next phase.
#pragma once

#include <cstdint>

#include "gpu/nvidia/ptx.cuh"

namespace caulk::gpu::nvidia::team {

template <class Message>
struct Mailbox {
  Message messages[2];
  uint64_t barriers[2];

  // By all threads of the cluster, before any sends. The loop and the block's barrier are for racecheck,
  // which takes a predicated initialisation for one by every warp.
  CAULK_DEVICE void open() {
    CAULK_UNROLL_BY(1)
    for (int number = 0; number < 2 && threadIdx.x == 0; ++number) ptx::init_barrier(barrier(number), 1);
    sync_block();
    reuse(0);
    reuse(1);
    ptx::sync_cluster();
  }

  // `place` is in this block's own copy of message `number`.
  template <class Value>
  CAULK_DEVICE void send(int number, int rank, const void* place, const Value& value) {
    ptx::store_async(ptx::in_block(ptx::address_of(place), rank), value,
                     ptx::in_block(barrier(number), rank));
  }

  CAULK_DEVICE const Message& receive(int number) {
    ptx::wait_for_stores(barrier(number), number >> 1 & 1);
    return message(number);
  }

  // After receiving `number`, readies its barrier for `number + 2`. Bytes may come first: the phase needs
  // this too.
  CAULK_DEVICE void reuse(int number) {
    if (threadIdx.x == 0) ptx::arrive_expecting_bytes(barrier(number), sizeof(Message));
  }

  // After receiving every message sent, so that no block's memory goes away under another's stores.
  CAULK_DEVICE void close() { ptx::sync_cluster(); }

  CAULK_DEVICE Message& message(int number) { return messages[number & 1]; }

 private:
  CAULK_DEVICE uint32_t barrier(int number) const { return ptx::address_of(&barriers[number & 1]); }
};

}  // namespace caulk::gpu::nvidia::team
