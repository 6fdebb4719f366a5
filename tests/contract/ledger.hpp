// What a program has asked of the heap, or of a GPU's vendor, counted from outside the library.
#pragma once

#include <atomic>
#include <cstdint>

namespace caulk::test {

struct Ledger {
  std::atomic<std::int64_t> allocations;
  std::atomic<std::int64_t> live;  // allocations and handles not yet given back
  std::atomic<std::int64_t> waits;
  std::atomic<std::int64_t> calls_until_failure;  // 0 for never

  // Asked by each call that can fail.
  bool fails_now() { return calls_until_failure != 0 && calls_until_failure.fetch_sub(1) == 1; }

  void note_allocation() {
    ++allocations;
    ++live;
  }
};

// Kept by `operator new`, which is all that caulk's code uses. NVIDIA's libraries have their own.
inline constinit Ledger heap_ledger;

// Kept by a stand-in for the vendor, which may be a library, or by a Tracer.
[[gnu::visibility("default")]] inline constinit Ledger device_ledger;

}  // namespace caulk::test
