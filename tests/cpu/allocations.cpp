#include "cpu/allocations.hpp"

#include <atomic>
#include <cstddef>

namespace {

std::atomic<std::int64_t> count = 0;

}  // namespace

std::int64_t caulk::test::allocations() { return count; }

// The program's definitions replace glibc's in every library.
#if CAULK_COUNTS_ALLOCATIONS
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" void* __libc_malloc(std::size_t size);
extern "C" void* __libc_memalign(std::size_t alignment, std::size_t size);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

extern "C" [[gnu::visibility("default")]] void* malloc(std::size_t size) noexcept {
  ++count;
  return __libc_malloc(size);
}

extern "C" [[gnu::visibility("default")]] void* aligned_alloc(std::size_t alignment,
                                                              std::size_t size) noexcept {
  ++count;
  return __libc_memalign(alignment, size);
}
#endif
