#include "gpu/portable/device.hpp"

#include <algorithm>
#include <utility>

namespace caulk::gpu {

Status count_devices(int32_t* count) { return vendor::count_devices(count); }

Status open_device(int32_t index, std::shared_ptr<const Device>* device) {
  DeviceFacts facts;
  CAULK_TRY(vendor::query_facts(index, &facts));
  *device = std::make_shared<GpuDevice>(index, std::move(facts));
  return {};
}

Status GpuDevice::blas(std::size_t library, const Blas** blas) const {
  const std::scoped_lock lock(blas_mutex_);
  if (blas_[library] == nullptr) CAULK_TRY(blas_libraries()[library].open(facts_, &blas_[library]));
  *blas = blas_[library].get();
  return {};
}

Status GpuDevice::load(const KernelEntry& kernel) const {
  if (kernel.shared_bytes > facts_.max_shared_bytes) {
    return unsupported("its kernel needs ", kernel.shared_bytes,
                       " bytes of shared memory, and the device has ", facts_.max_shared_bytes);
  }
  return vendor::load(kernel);
}

Status GpuDevice::load(std::initializer_list<KernelEntry> kernels) const {
  for (const KernelEntry& kernel : kernels) CAULK_TRY(load(kernel));
  return {};
}

Grid GpuDevice::grid_for(const KernelEntry& kernel, int64_t items, int64_t jobs, int64_t members) const {
  constexpr int64_t kResidentThreads = 2048;  // of a multiprocessor, at most
  const int64_t resident_blocks = facts_.multiprocessors * kResidentThreads / kernel.threads;
  return {std::clamp<int64_t>(ceil_div(items, kernel.threads), 1, ceil_div(resident_blocks, members)), jobs,
          members};
}

}  // namespace caulk::gpu
