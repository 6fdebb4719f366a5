// Streams, graphs and free memory, for the tests that need a real GPU.
#pragma once

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <cstddef>

#include "caulk/guard.hpp"

namespace caulk::test {

using Stream = Guard<cudaStream_t, cudaStreamDestroy>;

inline Stream make_stream() {
  Stream stream;
  EXPECT_EQ(cudaStreamCreateWithFlags(stream.put(), cudaStreamNonBlocking), cudaSuccess);
  return stream;
}

using Replay = Guard<cudaGraphExec_t, cudaGraphExecDestroy>;

// Fails if anything in the work allocates or waits.
template <class Work>
Replay capture(const Stream& stream, Work work) {
  Guard<cudaGraph_t, cudaGraphDestroy> graph;
  Replay replay;
  EXPECT_EQ(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal), cudaSuccess);
  work();
  EXPECT_EQ(cudaStreamEndCapture(stream.get(), graph.put()), cudaSuccess);
  EXPECT_EQ(cudaGraphInstantiate(replay.put(), graph.get()), cudaSuccess);
  return replay;
}

// After the stream's work. Other processes share the figure.
inline std::size_t free_bytes(const Stream& stream) {
  std::size_t free = 0;
  std::size_t total = 0;
  EXPECT_EQ(cudaStreamSynchronize(stream.get()), cudaSuccess);
  EXPECT_EQ(cudaMemGetInfo(&free, &total), cudaSuccess);
  return free;
}

}  // namespace caulk::test
