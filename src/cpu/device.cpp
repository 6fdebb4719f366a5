#include "cpu/device.hpp"

#include <cstring>
#include <new>
#include <string>

#include "base/layout.hpp"

namespace caulk::cpu {
namespace {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const caulk_context_desc& desc) : threads_(desc) {}

  [[nodiscard]] const Threads& threads() const { return threads_; }
  [[nodiscard]] caulk_backend backend() const override { return CAULK_BACKEND_CPU; }
  [[nodiscard]] const std::string& name() const override { return name_; }

  Status allocate(int64_t bytes, void** memory) const override {
    *memory = ::operator new(static_cast<std::size_t>(bytes), kAlignment, std::nothrow);
    return *memory != nullptr ? Status{}
                              : fail(CAULK_INSUFFICIENT_MEMORY, "the host cannot give ", bytes, " bytes");
  }
  void release(void* memory) const override { ::operator delete(memory, kAlignment); }

  Status copy(void* to, const void* from, int64_t bytes, caulk_stream /*stream*/) const override {
    std::memmove(to, from, static_cast<std::size_t>(bytes));
    return {};
  }
  Status wait(caulk_stream /*stream*/) const override { return {}; }
  Status enter(std::intptr_t* /*previous*/) const override { return {}; }
  void leave(std::intptr_t /*previous*/) const override {}

 private:
  static constexpr std::align_val_t kAlignment{kAreaAlignment};
  std::string name_ = "CPU";
  Threads threads_;
};

}  // namespace

Status count_devices(int32_t* count) {
  *count = 1;
  return {};
}

Status open_device(const caulk_context_desc& desc, std::shared_ptr<const Device>* device) {
  *device = std::make_shared<CpuDevice>(desc);
  return {};
}

const Threads& threads_of(const Device& device) { return static_cast<const CpuDevice&>(device).threads(); }

}  // namespace caulk::cpu
