// A HIP runtime with one made-up GPU, which has no memory and runs nothing. Like the real one, it knows a
// kernel only by the address that the compiler registered.
#pragma once

#include <hip/hip_runtime_api.h>

#include <cstddef>
#include <string>
#include <vector>

namespace caulk::test {

struct Launch {
  std::string kernel;  // mangled
  dim3 blocks, threads;
  std::size_t shared_bytes;
  hipStream_t stream;
};

struct MadeUpRuntime {
  hipError_t count_error = hipSuccess;
  hipError_t load_error = hipSuccess;
  hipError_t launch_error = hipSuccess;
  hipError_t last_error = hipSuccess;
  std::vector<Launch> launches;
};

inline MadeUpRuntime runtime;

}  // namespace caulk::test
