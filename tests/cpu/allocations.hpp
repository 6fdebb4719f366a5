#pragma once

#include <cstdint>

namespace caulk::test {

#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define CAULK_COUNTS_ALLOCATIONS 1
#else
#define CAULK_COUNTS_ALLOCATIONS 0
#endif

// By all threads so far, through `malloc` or `new`.
std::int64_t allocations();

}  // namespace caulk::test
