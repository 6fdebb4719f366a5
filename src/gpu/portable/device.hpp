#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <string>

#include "base/device.hpp"
#include "gpu/vendor/blas.hpp"
#include "gpu/vendor/runtime.hpp"

namespace caulk::gpu {

Status count_devices(int32_t* count);
Status open_device(int32_t index, std::shared_ptr<const Device>* device);

class GpuDevice final : public Device {
 public:
  GpuDevice(int index, DeviceFacts facts) : index_(index), facts_(std::move(facts)) {}

  // For the functions in this back end's variant tables, which are only ever given its devices.
  static const GpuDevice& of(const Device& device) { return static_cast<const GpuDevice&>(device); }

  [[nodiscard]] const DeviceFacts& facts() const { return facts_; }

  // One of blas_libraries(). Opened by the first plan that asks, since its handle takes device memory.
  Status blas(std::size_t library, const Blas** blas) const;

  // Refuses a kernel that this device cannot hold.
  Status load(const KernelEntry& kernel) const;
  Status load(std::initializer_list<KernelEntry> kernels) const;

  // For a kernel that strides over `items`, one a thread.
  [[nodiscard]] Grid grid_for(const KernelEntry& kernel, int64_t items, int64_t jobs = 1,
                              int64_t members = 1) const;

  [[nodiscard]] caulk_backend backend() const override { return vendor::backend(); }
  [[nodiscard]] const std::string& name() const override { return facts_.name; }
  Status allocate(int64_t bytes, void** memory) const override { return vendor::allocate(bytes, memory); }
  void release(void* memory) const override { vendor::release(memory); }
  Status copy(void* to, const void* from, int64_t bytes, caulk_stream stream) const override {
    return vendor::copy(to, from, bytes, stream);
  }
  Status wait(caulk_stream stream) const override { return vendor::wait(stream); }
  Status enter(std::intptr_t* previous) const override { return vendor::enter(index_, previous); }
  void leave(std::intptr_t previous) const override { vendor::leave(previous); }

 private:
  int index_;
  DeviceFacts facts_;
  mutable std::mutex blas_mutex_;
  mutable std::array<std::unique_ptr<const Blas>, kMostBlasLibraries> blas_;
};

}  // namespace caulk::gpu
