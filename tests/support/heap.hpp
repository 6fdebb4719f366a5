#pragma once

#include <malloc.h>

#include <cstdint>

namespace caulk::test {

// Under ASan this is always zero, and LeakSanitizer does the job.
inline std::int64_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

}  // namespace caulk::test
