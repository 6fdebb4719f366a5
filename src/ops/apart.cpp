#include "ops/apart.hpp"

#include <string_view>

namespace caulk {
namespace {

bool is_empty(const Footprint& footprint) { return footprint.data == nullptr || footprint.line_bytes == 0; }

bool is_twin(const Apart::Array& output, const Apart::Array& input) {
  return output.twin != nullptr && output.footprint.data == input.footprint.data &&
         std::string_view(output.twin) == input.name;
}

}  // namespace

Footprint Apart::strided(const void* data, std::span<const Axis> axes, int64_t element_bytes) {
  Footprint footprint{data, element_bytes};
  std::size_t repeats = 0;
  for (const Axis& axis : axes) {
    if (axis.count == 0 || data == nullptr) return {};
    if (axis.count == 1) continue;
    if (axis.stride == 1 && footprint.line_bytes == element_bytes) {
      footprint.line_bytes *= axis.count;
    } else {
      footprint.repeats[repeats++] = {axis.count, axis.stride * element_bytes};
    }
  }
  return footprint;
}

const char* Apart::find_clash(const Array& array) const {
  if (is_empty(array.footprint)) return nullptr;
  for (const Array& other : std::span(arrays_).first(count_)) {
    if ((array.is_written || other.is_written) && may_overlap(array.footprint, other.footprint) &&
        !is_twin(array, other))
      return other.name;
  }
  return nullptr;
}

Status Apart::add(const Array& array) {
  if (const char* other = find_clash(array)) return invalid(array.name, " overlaps ", other);
  if (!is_empty(array.footprint)) arrays_[count_++] = array;
  return {};
}

}  // namespace caulk
