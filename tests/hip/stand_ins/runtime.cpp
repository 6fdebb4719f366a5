#include "hip/stand_ins/runtime.hpp"

#include <cstring>
#include <map>

namespace {

using caulk::test::runtime;

// Filled before main().
std::map<const void*, std::string>& kernels() {
  static std::map<const void*, std::string> names;
  return names;
}

hipError_t recorded(hipError_t error) {
  if (error != hipSuccess) runtime.last_error = error;
  return error;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-*): HIP's
// names
extern "C" {

void __hipRegisterFunction(void** /*modules*/, const void* address, char* /*function*/, const char* name,
                           unsigned /*threads*/, void*, void*, void*, void*, int*) {
  kernels()[address] = name;
}

hipError_t hipGetLastError() {
  const hipError_t error = runtime.last_error;
  runtime.last_error = hipSuccess;
  return error;
}

hipError_t hipGetDeviceCount(int* count) {
  *count = runtime.count_error == hipSuccess ? 1 : 0;
  return recorded(runtime.count_error);
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int /*device*/) {
  std::strcpy(properties->gcnArchName, "gfx942:sramecc+:xnack-");
  properties->multiProcessorCount = 304;
  properties->sharedMemPerBlock = 65536;
  return hipSuccess;
}

hipError_t hipGetDevice(int* device) {
  *device = 0;
  return hipSuccess;
}

hipError_t hipSetDevice(int device) { return recorded(device == 0 ? hipSuccess : hipErrorInvalidDevice); }

hipError_t hipMalloc(void** /*memory*/, std::size_t /*bytes*/) { return recorded(hipErrorOutOfMemory); }

hipError_t hipFuncGetAttributes(hipFuncAttributes* /*attributes*/, const void* kernel) {
  return recorded(kernels().contains(kernel) ? runtime.load_error : hipErrorInvalidDeviceFunction);
}

hipError_t hipLaunchKernel(const void* kernel, dim3 blocks, dim3 threads, void** /*arguments*/,
                           std::size_t shared_bytes, hipStream_t stream) {
  runtime.launches.push_back({kernels().at(kernel), blocks, threads, shared_bytes, stream});
  return recorded(runtime.launch_error);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-*)
