// Streams, graphs and free memory, for the tests that need a real GPU.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>

#include "caulk/guard.hpp"

// The runtime's own name for something, where the two differ only in the prefix.
#if defined(__HIP_PLATFORM_AMD__)
#include <hip/hip_runtime_api.h>
#define CAULK_GPU(name) hip##name
#else
#include <cuda_runtime.h>
#define CAULK_GPU(name) cuda##name
#endif

namespace caulk::test {

inline constexpr auto kSuccess = CAULK_GPU(Success);

using Stream = Guard<CAULK_GPU(Stream_t), CAULK_GPU(StreamDestroy)>;

inline Stream make_stream() {
  Stream stream;
  EXPECT_EQ(CAULK_GPU(StreamCreateWithFlags)(stream.put(), CAULK_GPU(StreamNonBlocking)), kSuccess);
  return stream;
}

using Replay = Guard<CAULK_GPU(GraphExec_t), CAULK_GPU(GraphExecDestroy)>;

// Fails if anything in the work allocates or waits.
template <class Work>
Replay capture(const Stream& stream, Work work) {
  Guard<CAULK_GPU(Graph_t), CAULK_GPU(GraphDestroy)> graph;
  Replay replay;
  EXPECT_EQ(CAULK_GPU(StreamBeginCapture)(stream.get(), CAULK_GPU(StreamCaptureModeGlobal)), kSuccess);
  work();
  EXPECT_EQ(CAULK_GPU(StreamEndCapture)(stream.get(), graph.put()), kSuccess);
  EXPECT_EQ(CAULK_GPU(GraphInstantiateWithFlags)(replay.put(), graph.get(), 0), kSuccess);
  return replay;
}

// After the stream's work. Other processes share the figure, so a test that reads it is named
// DeviceMemory..., which CTest runs alone.
inline std::size_t free_bytes(const Stream& stream) {
  std::size_t free = 0;
  std::size_t total = 0;
  EXPECT_EQ(CAULK_GPU(StreamSynchronize)(stream.get()), kSuccess);
  EXPECT_EQ(CAULK_GPU(MemGetInfo)(&free, &total), kSuccess);
  return free;
}

}  // namespace caulk::test
