// One owner for any handle that comes from a create function and goes to a destroy function.
#pragma once

#include <utility>

namespace caulk {

// Calls `Destroy(handle)` exactly once for a handle other than `kEmpty`, and ignores what that returns.
//
//   caulk::Guard<cudaStream_t, cudaStreamDestroy> stream;
//   if (cudaStreamCreate(stream.put()) != cudaSuccess) ...
template <class Handle, auto Destroy, Handle kEmpty = Handle{}>
class Guard {
 public:
  Guard() noexcept = default;
  explicit Guard(Handle handle) noexcept : handle_(handle) {}
  Guard(Guard&& other) noexcept : handle_(other.release()) {}
  Guard& operator=(Guard&& other) noexcept {
    reset(other.release());
    return *this;
  }
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;
  ~Guard() { reset(); }

  [[nodiscard]] Handle get() const noexcept { return handle_; }
  explicit operator bool() const noexcept { return handle_ != kEmpty; }

  // Destroys what is held, and gives the address for a create function to fill.
  [[nodiscard]] Handle* put() noexcept {
    reset();
    return &handle_;
  }

  [[nodiscard]] Handle release() noexcept { return std::exchange(handle_, kEmpty); }

  void reset(Handle handle = kEmpty) noexcept {
    const Handle old = std::exchange(handle_, handle);
    if (old != kEmpty) static_cast<void>(Destroy(old));
  }

 private:
  Handle handle_ = kEmpty;
};

}  // namespace caulk
