// The whole process's use of the heap, the vendor's included.
#pragma once

#include <malloc.h>

#include <cstdint>

namespace caulk::test {

// Under a sanitizer both are always zero.
std::int64_t malloc_calls();

inline std::int64_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

}  // namespace caulk::test
