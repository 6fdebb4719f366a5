// Checks that a run's outputs share no byte with each other, nor with its inputs.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/status.hpp"
#include "ops/overlap.hpp"
#include "ops/regions.hpp"

namespace caulk {

// The arrays must have passed Regions' checks. One that is null or empty is left out.
class Apart {
 public:
  struct Array {
    const char* name;
    Footprint footprint;
    bool is_written;
    const char* twin = nullptr;  // the one input that an output may be, which its caller has found alike
  };

  static Footprint dense(const void* data, int64_t elements, int64_t element_bytes) {
    return {data, elements * element_bytes};
  }
  static Footprint strided(const void* data, std::span<const Axis> axes, int64_t element_bytes);

  // Checks it against those that came before.
  Status add(const Array& array);
  Status input(const char* name, const Footprint& footprint) { return add({name, footprint, false}); }
  Status output(const char* name, const Footprint& footprint, const char* twin = nullptr) {
    return add({name, footprint, true, twin});
  }

  // The name of one that the array must not overlap but does, or null. It is not added.
  [[nodiscard]] const char* find_clash(const Array& array) const;

 private:
  static constexpr std::size_t kMostArrays = 24;

  std::array<Array, kMostArrays> arrays_;
  std::size_t count_ = 0;
};

}  // namespace caulk
