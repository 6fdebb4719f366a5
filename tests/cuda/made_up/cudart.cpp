// The CUDA runtime of the made-up GPUs, whose memory is the host's. These hide the real library's functions.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>

#include "contract/ledger.hpp"
#include "cuda/made_up/gpus.hpp"

namespace {

using caulk::test::device_ledger;
using caulk::test::kMadeUpGpus;

thread_local int current = 0;

const caulk::test::GpuFacts& facts() { return kMadeUpGpus.at(current); }

unsigned largest_cluster() {
  if (facts().architecture < 90) return 1;
  return facts().architecture < 120 ? 16 : 8;
}

const cudaLaunchAttributeValue* find(const cudaLaunchConfig_t& config, cudaLaunchAttributeID id) {
  for (const cudaLaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
    if (attribute.id == id) return &attribute.val;
  }
  return nullptr;
}

unsigned cluster_of(const cudaLaunchConfig_t& config) {
  const cudaLaunchAttributeValue* value = find(config, cudaLaunchAttributeClusterDimension);
  return value != nullptr ? value->clusterDim.x : 1;
}

template <class Body>
cudaError_t unless_it_fails(Body body) {
  if (device_ledger.fails_now()) return cudaErrorUnknown;
  body();
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-*): CUDA's names
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorName(cudaError_t /*error*/) { return "made up"; }
const char* cudaGetErrorString(cudaError_t /*error*/) { return "a made-up GPU refuses"; }

cudaError_t cudaDriverGetVersion(int* version) {
  return unless_it_fails([&] { *version = CUDART_VERSION; });
}

cudaError_t cudaGetDeviceCount(int* count) {
  return unless_it_fails([&] { *count = kMadeUpGpus.size(); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return unless_it_fails([&] {
    const caulk::test::GpuFacts& gpu = kMadeUpGpus.at(device);
    std::strncpy(properties->name, gpu.name, sizeof(properties->name) - 1);
    properties->major = gpu.architecture / 10;
    properties->minor = gpu.architecture % 10;
    properties->multiProcessorCount = gpu.multiprocessors;
    properties->sharedMemPerBlockOptin = gpu.max_shared_bytes;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  if (attribute != cudaDevAttrComputeCapabilityMajor) return cudaErrorInvalidValue;
  return unless_it_fails([&] { *value = kMadeUpGpus.at(device).architecture / 10; });
}

cudaError_t cudaGetDevice(int* device) {
  return unless_it_fails([&] { *device = current; });
}

cudaError_t cudaSetDevice(int device) {
  return unless_it_fails([&] { current = device; });
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (device_ledger.fails_now() || posix_memalign(memory, 256, bytes) != 0) return cudaErrorMemoryAllocation;
  device_ledger.note_allocation();
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  --device_ledger.live;
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t /*stream*/) {
  // Nothing is computed here, and a search's scratch is large.
  return unless_it_fails([&] { std::memcpy(to, from, std::min<size_t>(bytes, 64)); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) {
  return unless_it_fails([] { ++device_ledger.waits; });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, const void* /*kernel*/) {
  return unless_it_fails([] {});
}

cudaError_t cudaFuncSetAttribute(const void* /*kernel*/, cudaFuncAttribute /*attribute*/, int /*value*/) {
  return unless_it_fails([] {});
}

cudaError_t cudaOccupancyMaxActiveClusters(int* clusters, const void* /*kernel*/,
                                           const cudaLaunchConfig_t* config) {
  const unsigned blocks = cluster_of(*config);
  return unless_it_fails(
      [&] { *clusters = blocks <= largest_cluster() ? facts().multiprocessors / blocks : 0; });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* /*kernel*/,
                                void** /*arguments*/) {
  const int blocks = config->gridDim.x * config->gridDim.y;
  if (blocks == 0 || config->dynamicSmemBytes > facts().max_shared_bytes ||
      cluster_of(*config) > largest_cluster() ||
      (find(*config, cudaLaunchAttributeCooperative) != nullptr && blocks > facts().multiprocessors)) {
    return cudaErrorInvalidConfiguration;
  }
  return unless_it_fails([] {});
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-*)
