// Runs one block of a GPU kernel on the host.
//
// Each thread runs until it has to wait for others, and only then does the next start. That is the schedule
// under which a missing barrier does the most harm. Shared memory is a heap block of the size asked for, full
// of NaN.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace caulk::sim {

struct Index {
  unsigned x = 0, y = 0, z = 0;
};

// NOLINTBEGIN(readability-identifier-naming): the names that kernels use
inline thread_local constinit Index threadIdx, blockIdx, blockDim, gridDim;
// NOLINTEND(readability-identifier-naming)

using ThreadBody = void (*)(const void* params);

struct BlockLaunch {
  ThreadBody body;
  const void* params;
  int threads;
  std::size_t shared_bytes;
  int wave_size;
  bool starts_from_last_thread;
};

// False if some threads waited for others that never came.
[[nodiscard]] bool run_block(const BlockLaunch& launch);

// For the running thread.
int wave_size();
void sync_block();
// Waits for the wave, and gives what each of its lanes offered. Valid until the next call.
std::span<const std::uint64_t> gather(std::uint64_t bits);
void* shared_memory();

}  // namespace caulk::sim
