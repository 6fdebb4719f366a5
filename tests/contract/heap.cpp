// The program's definitions replace the system's in every library.
#include "contract/heap.hpp"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <new>

#include "contract/ledger.hpp"

namespace {

using caulk::test::heap_ledger;

constexpr std::align_val_t kPlain{__STDCPP_DEFAULT_NEW_ALIGNMENT__};

std::atomic<std::int64_t> calls = 0;

void* try_to_allocate(std::size_t bytes, std::align_val_t alignment) noexcept {
  void* memory = nullptr;
  if (heap_ledger.fails_now() ||
      posix_memalign(&memory, std::max(static_cast<std::size_t>(alignment), sizeof(void*)), bytes) != 0)
    return nullptr;
  heap_ledger.note_allocation();
  return memory;
}

void* allocate(std::size_t bytes, std::align_val_t alignment) {
  void* memory = try_to_allocate(bytes, alignment);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void release(void* memory) noexcept {
  if (memory != nullptr) --heap_ledger.live;
  std::free(memory);
}

}  // namespace

std::int64_t caulk::test::malloc_calls() { return calls; }

// The array forms call these, except under a sanitizer, which then has both ends of each pair.
void* operator new(std::size_t bytes) { return allocate(bytes, kPlain); }
void* operator new(std::size_t bytes, std::align_val_t alignment) { return allocate(bytes, alignment); }
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return try_to_allocate(bytes, kPlain);
}
void* operator new(std::size_t bytes, std::align_val_t alignment, const std::nothrow_t& /*tag*/) noexcept {
  return try_to_allocate(bytes, alignment);
}
void operator delete(void* memory) noexcept { release(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { release(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { release(memory); }
void operator delete(void* memory, std::size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  release(memory);
}

#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" void* __libc_malloc(std::size_t size);

extern "C" [[gnu::visibility("default")]] void* malloc(std::size_t size) noexcept {
  ++calls;
  return __libc_malloc(size);
}
#endif
