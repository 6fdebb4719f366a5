#include "ops/regions.hpp"

#include <algorithm>

namespace caulk {

bool are_nested(std::span<Axis> axes) {
  std::ranges::sort(axes, {}, &Axis::stride);
  int64_t inside = 1;
  for (const Axis& axis : axes) {
    if (axis.count <= 1) continue;
    if (axis.stride < inside) return false;
    inside += (axis.count - 1) * axis.stride;
  }
  return true;
}

int64_t extent_bytes(std::span<const Axis> axes, int64_t element_bytes) {
  if (std::ranges::count(axes, 0, &Axis::count) != 0) return 0;
  int64_t elements = 1;
  for (const Axis& axis : axes)
    elements = checked_sum(elements, checked_product(axis.count - 1, axis.stride));
  return checked_product(elements, element_bytes);
}

Status check_scratch_cap(int64_t needed, int64_t max_scratch_bytes) {
  if (needed <= max_scratch_bytes) return {};
  return fail(CAULK_INSUFFICIENT_MEMORY, "max_scratch_bytes is ", max_scratch_bytes,
              ", but the plan needs at least ", needed);
}

Status check_run_size(const char* name, int64_t value, const char* limit_name, int64_t limit) {
  if (value >= 0 && value <= limit) return {};
  return invalid(name, " is ", value, ", but must be from 0 to the plan's ", limit_name, ", ", limit);
}

Status Regions::buffer(const char* name, const void* data, int64_t bytes, int64_t needed) {
  if (bytes < 0) return invalid(name, "_bytes is ", bytes, ", which is negative");
  if (needed == 0) return {};
  CAULK_TRY(check_not_null(name, data));
  if (bytes < needed)
    return fail(CAULK_INSUFFICIENT_MEMORY, name, "_bytes is ", bytes, ", but the run needs ", needed);
  CAULK_TRY(region(name, data, needed, CAULK_ALIGNMENT));
  buffers_[buffer_count_++] = {name, reinterpret_cast<std::uintptr_t>(data), needed};
  return {};
}

Status Regions::array(const char* name, const void* data, int64_t elements, int64_t element_bytes) const {
  return region(name, data, checked_product(elements, element_bytes), element_bytes);
}

Status Regions::strided(const char* name, const void* data, std::span<const Axis> axes, int64_t element_bytes,
                        int64_t alignment) const {
  if (std::ranges::count(axes, 0, &Axis::count) != 0) return {};
  for (const Axis& axis : axes) {
    if (axis.stride < 0)
      return invalid(name, ".", axis.stride_name, " is ", axis.stride, ", which is negative");
  }
  return region(name, data, extent_bytes(axes, element_bytes), alignment);
}

Status Regions::region(const char* name, const void* data, int64_t bytes, int64_t alignment) const {
  if (bytes == kOverflow) return invalid(name, " has an extent that overflows a 64-bit size");
  const auto begin = reinterpret_cast<std::uintptr_t>(data);
  if (begin % alignment != 0) return invalid(name, " is not aligned to ", alignment, " bytes");
  if (data == nullptr || bytes == 0) return {};
  for (const Region& other : std::span(buffers_).first(buffer_count_)) {
    const bool overlaps = begin <= other.begin ? other.begin - begin < static_cast<uint64_t>(bytes)
                                               : begin - other.begin < static_cast<uint64_t>(other.bytes);
    if (overlaps) return invalid(name, " overlaps ", other.name);
  }
  return {};
}

}  // namespace caulk
