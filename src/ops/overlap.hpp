// Whether two strided arrays share a byte. Their address ranges say too little: blocks of one matrix
// interleave.
#pragma once

#include <array>
#include <cstdint>

#include "base/sizes.hpp"

namespace caulk {

// Lines of contiguous bytes, repeated along up to three axes. It is not empty, and its extent does not
// overflow.
struct Footprint {
  struct Repeat {
    int64_t count = 1, stride_bytes = 0;
  };

  const void* data;
  int64_t line_bytes;
  std::array<Repeat, 3> repeats{};
};

// Exact, except that it also says yes where the strides are too tangled to settle in bounded time.
bool may_overlap(const Footprint& one, const Footprint& other);

}  // namespace caulk
