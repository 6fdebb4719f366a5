// Scratch is laid out once: the size reported is the final cursor, and an area is the only way to a pointer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/sizes.hpp"
#include "caulk/caulk.h"

namespace caulk {

// What cuBLASLt asks of its workspace and assumes of its operands.
inline constexpr int64_t kAreaAlignment = 256;

inline int64_t in_whole_areas(int64_t bytes) {
  return checked_product(ceil_div(bytes, kAreaAlignment), kAreaAlignment);
}

template <class T>
class Area {
 public:
  Area() = default;

 private:
  friend class Layout;
  friend class Scratch;
  explicit Area(int64_t offset) : offset_(offset) {}

  int64_t offset_ = 0;
};

class Layout {
 public:
  // Arrays whose type is known only at run time are bytes, with the element's size as their last extent.
  template <class T = std::byte, class... Extents>
  Area<T> add(Extents... extents) {
    const Area<T> area(cursor_);
    cursor_ = checked_sum(cursor_, in_whole_areas(checked_product(sizeof(T), extents...)));
    return area;
  }

  // The areas so far share their memory with the other's, so a call may use only one's.
  void overlay(const Layout& other) { cursor_ = std::max(cursor_, other.cursor_); }

  // Includes the room to align a caller's pointer. kOverflow if it does not fit 64 bits.
  [[nodiscard]] int64_t bytes() const { return checked_sum(cursor_, kAreaAlignment - CAULK_ALIGNMENT); }

 private:
  int64_t cursor_ = 0;
};

// The caller's memory for a Layout.
class Scratch {
 public:
  explicit Scratch(void* memory)
      : base_(static_cast<std::byte*>(memory) +
              (-reinterpret_cast<std::uintptr_t>(memory) % kAreaAlignment)) {}

  template <class T>
  T* operator[](Area<T> area) const {
    return reinterpret_cast<T*>(base_ + area.offset_);
  }

 private:
  std::byte* base_;
};

}  // namespace caulk
