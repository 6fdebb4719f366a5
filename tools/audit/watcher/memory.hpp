// The watcher's own memory. Once the program runs it never comes from malloc, whose locks in this copy of
// libc no fork would release.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <memory_resource>
#include <new>
#include <unordered_map>

namespace caulk::audit {

// Zeroed, and resident only once touched.
inline void* map_pages(std::size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  return pages;
}

class Pages final : public std::pmr::memory_resource {
  void* do_allocate(std::size_t bytes, std::size_t) override { return map_pages(bytes); }
  void do_deallocate(void* pages, std::size_t bytes, std::size_t) override { munmap(pages, bytes); }
  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }
};

// Keyed by an address, or by a hash that stands for its parts.
template <class Value>
using Table = std::pmr::unordered_map<std::uint64_t, Value>;

template <class... Parts>
std::uint64_t hash_of(Parts... parts) {
  std::uint64_t hash = 0;
  for (const std::uint64_t part : {static_cast<std::uint64_t>(parts)...}) {
    hash = (hash ^ part) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 32;
  }
  return hash;
}

}  // namespace caulk::audit
