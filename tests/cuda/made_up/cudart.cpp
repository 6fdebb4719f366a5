// The CUDA runtime of the made-up GPUs, whose memory is the host's. These hide the real library's functions.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>

#include "contract/ledger.hpp"
#include "cuda/made_up/gpus.hpp"

namespace {

using caulk::test::device_ledger;
using caulk::test::kMadeUpGpus;
using caulk::test::made_up_driver;
using caulk::test::MadeUpDriver;

int current_gpu() { return made_up_driver.current != nullptr ? made_up_driver.current->gpu : 0; }

const caulk::test::GpuFacts& facts() { return kMadeUpGpus.at(current_gpu()); }

CUresult get_context(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(made_up_driver.current);
  return device_ledger.fails_now() ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

CUresult set_context(CUcontext context) {
  made_up_driver.current = reinterpret_cast<MadeUpDriver::Context*>(context);
  return CUDA_SUCCESS;
}

CUresult get_gpu_of_context(CUdevice* gpu) {
  *gpu = current_gpu();
  return CUDA_SUCCESS;
}

// A stream is its context here.
MadeUpDriver::Context* context_of(cudaStream_t stream) {
  return stream != nullptr ? reinterpret_cast<MadeUpDriver::Context*>(stream) : made_up_driver.current;
}

int multiprocessors_of(const MadeUpDriver::Context* context) {
  return context != nullptr && context->multiprocessors > 0 ? context->multiprocessors
                                                            : facts().multiprocessors;
}

#if CUDA_VERSION >= 12040
CUresult get_context_of_stream(CUstream stream, CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(context_of(stream));
  return CUDA_SUCCESS;
}

CUresult get_resource(CUcontext context, CUdevResource* resource, CUdevResourceType /*type*/) {
  resource->sm.smCount = multiprocessors_of(reinterpret_cast<MadeUpDriver::Context*>(context));
  return CUDA_SUCCESS;
}
#endif

// It refuses what the real one would.
CUresult encode_tensor_map(CUtensorMap* /*map*/, CUtensorMapDataType /*type*/, cuuint32_t rank, void* data,
                           const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                           const cuuint32_t* /*element_strides*/, CUtensorMapInterleave /*interleave*/,
                           CUtensorMapSwizzle /*swizzle*/, CUtensorMapL2promotion /*promotion*/,
                           CUtensorMapFloatOOBfill /*fill*/) {
  bool is_valid = reinterpret_cast<std::uintptr_t>(data) % 16 == 0;
  for (cuuint32_t i = 0; i < rank; ++i)
    is_valid &= sizes[i] > 0 && box[i] > 0 && box[i] <= 256 && (i == 0 || strides[i - 1] % 16 == 0);
  return is_valid && !device_ledger.fails_now() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

cudaError_t find_in_driver(std::string_view name, void** function) {
  if (name == "cuTensorMapEncodeTiled") *function = reinterpret_cast<void*>(encode_tensor_map);
  if (name == "cuCtxGetCurrent") *function = reinterpret_cast<void*>(get_context);
  if (name == "cuCtxSetCurrent") *function = reinterpret_cast<void*>(set_context);
  if (name == "cuCtxGetDevice") *function = reinterpret_cast<void*>(get_gpu_of_context);
#if CUDA_VERSION >= 12040
  if (name == "cuStreamGetCtx") *function = reinterpret_cast<void*>(get_context_of_stream);
  if (name == "cuCtxGetDevResource") *function = reinterpret_cast<void*>(get_resource);
#endif
  return cudaSuccess;
}

unsigned largest_cluster(cudaStream_t stream) {
  if (facts().architecture < 90) return 1;
  const int multiprocessors = multiprocessors_of(context_of(stream));
  if (multiprocessors < facts().multiprocessors) return std::min(multiprocessors, 8);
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
  return unless_it_fails([&] { *device = current_gpu(); });
}

cudaError_t cudaSetDevice(int device) {
  return unless_it_fails([&] {
    made_up_driver.current = &made_up_driver.primary_contexts.at(device);
    made_up_driver.current->gpu = device;
  });
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*result*/) {
  return find_in_driver(name, function);
}
#else
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long /*flags*/,
                                    cudaDriverEntryPointQueryResult* /*result*/) {
  return find_in_driver(name, function);
}
#endif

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
  if (current_gpu() == made_up_driver.gpu_without_code) return cudaErrorNoKernelImageForDevice;
  return unless_it_fails([] {});
}

cudaError_t cudaFuncSetAttribute(const void* /*kernel*/, cudaFuncAttribute /*attribute*/, int /*value*/) {
  return unless_it_fails([] {});
}

cudaError_t cudaOccupancyMaxActiveClusters(int* clusters, const void* /*kernel*/,
                                           const cudaLaunchConfig_t* config) {
  const unsigned blocks = cluster_of(*config);
  return unless_it_fails([&] {
    *clusters = blocks <= largest_cluster(config->stream)
                    ? multiprocessors_of(context_of(config->stream)) / blocks
                    : 0;
  });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* /*kernel*/,
                                void** /*arguments*/) {
  const int blocks = config->gridDim.x * config->gridDim.y * config->gridDim.z;
  if (blocks == 0 || config->dynamicSmemBytes > facts().max_shared_bytes ||
      cluster_of(*config) > largest_cluster(config->stream) ||
      (find(*config, cudaLaunchAttributeCooperative) != nullptr &&
       blocks > multiprocessors_of(context_of(config->stream)))) {
    return cudaErrorInvalidConfiguration;
  }
  return unless_it_fails([] {
    made_up_driver.of_last_launch = made_up_driver.current;
    ++made_up_driver.launches;
  });
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-*)
