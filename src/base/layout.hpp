// Scratch is laid out once: the size reported is the final cursor, and a slot is the only way to a pointer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/sizes.hpp"
#include "caulk/caulk.h"

namespace caulk {

// What cuBLASLt asks of its workspace and assumes of its operands.
inline constexpr int64_t kSlotAlignment = 256;

template <class T>
class Slot {
 public:
  Slot() = default;

 private:
  friend class Layout;
  friend class Scratch;
  explicit Slot(int64_t offset) : offset_(offset) {}

  int64_t offset_ = 0;
};

class Layout {
 public:
  // Arrays whose type is known only at run time are bytes, with the element's size as their last extent.
  template <class T = std::byte, class... Extents>
  Slot<T> add(Extents... extents) {
    const Slot<T> slot(cursor_);
    const int64_t bytes = checked_product(sizeof(T), extents...);
    cursor_ = checked_sum(cursor_, checked_product(ceil_div(bytes, kSlotAlignment), kSlotAlignment));
    return slot;
  }

  // The slots so far share their memory with the other's, so a call may use only one's.
  void overlay(const Layout& other) { cursor_ = std::max(cursor_, other.cursor_); }

  // Includes the room to align a caller's pointer. kOverflow if it does not fit 64 bits.
  [[nodiscard]] int64_t bytes() const { return checked_sum(cursor_, kSlotAlignment - CAULK_ALIGNMENT); }

 private:
  int64_t cursor_ = 0;
};

// The caller's memory for a Layout.
class Scratch {
 public:
  explicit Scratch(void* memory)
      : base_(static_cast<std::byte*>(memory) +
              (-reinterpret_cast<std::uintptr_t>(memory) % kSlotAlignment)) {}

  template <class T>
  T* operator[](Slot<T> slot) const {
    return reinterpret_cast<T*>(base_ + slot.offset_);
  }

 private:
  std::byte* base_;
};

}  // namespace caulk
