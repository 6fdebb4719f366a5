// What every back end's device offers, whatever the operation.
#pragma once

#include <cstdint>
#include <string>

#include "base/status.hpp"
#include "caulk/caulk.h"

namespace caulk {

class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  [[nodiscard]] virtual caulk_backend backend() const = 0;
  [[nodiscard]] virtual const std::string& name() const = 0;

  // Whether the host can read its memory without waiting.
  [[nodiscard]] bool is_host() const { return backend() == CAULK_BACKEND_CPU; }

  // For the caller's buffers alone. No operation allocates.
  virtual Status allocate(std::int64_t bytes, void** memory) const = 0;
  virtual void release(void* memory) const = 0;

  // Either side may be host memory, in which case `wait` before touching it.
  virtual Status copy(void* to, const void* from, std::int64_t bytes, caulk_stream stream) const = 0;
  virtual Status wait(caulk_stream stream) const = 0;

  // Makes this the thread's current device, for back ends that have one, and says what to give to `leave`.
  virtual Status enter(std::intptr_t* previous) const = 0;
  virtual void leave(std::intptr_t previous) const = 0;
};

// Runs `work` with the device current, and leaves the caller's choice of device and context as it was.
template <class Work>
Status on_device(const Device& device, Work work) {
  struct Visit {
    const Device& device;
    std::intptr_t previous;
    ~Visit() { device.leave(previous); }
  };
  std::intptr_t previous = 0;
  CAULK_TRY(device.enter(&previous));
  const Visit visit{device, previous};
  return work();
}

}  // namespace caulk
