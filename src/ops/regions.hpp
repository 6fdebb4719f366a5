// Checks the memory that a run is given, without reading it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/sizes.hpp"
#include "base/status.hpp"

namespace caulk {

struct Axis {
  const char* stride_name;
  int64_t count, stride;
};

// Whether no two elements share an address, because each axis steps over the whole of those inside it.
// Reorders the axes, whose extent must not overflow.
bool are_nested(std::span<Axis> axes);

// From the first element to the last, for strides that are not negative. kOverflow if that does not fit 64
// bits.
int64_t extent_bytes(std::span<const Axis> axes, int64_t element_bytes);

Status check_scratch_cap(int64_t needed, int64_t max_scratch_bytes);
Status check_run_size(const char* name, int64_t value, const char* limit_name, int64_t limit);

// Buffers come first, so that every array can be checked against them. Null arrays pass.
class Regions {
 public:
  // A workspace or the like, whose size is `<name>_bytes`.
  Status buffer(const char* name, const void* data, int64_t bytes, int64_t needed);

  Status array(const char* name, const void* data, int64_t elements, int64_t element_bytes) const;
  Status strided(const char* name, const void* data, std::span<const Axis> axes, int64_t element_bytes,
                 int64_t alignment) const;

 private:
  struct Region {
    const char* name = nullptr;
    std::uintptr_t begin = 0;
    int64_t bytes = 0;
  };

  Status region(const char* name, const void* data, int64_t bytes, int64_t alignment) const;

  std::array<Region, 4> buffers_;
  std::size_t buffer_count_ = 0;
};

}  // namespace caulk
