// How both of Hopper's families hold the factors of a product.
//
// Terms are taken a *slice* at a time, which is 128 bytes of each row. That is the width of the swizzle that
// the copy engine writes and wgmma reads.
#pragma once

#include <cstdint>

#include "base/inline.hpp"
#include "gpu/vendor/tensor_map.hpp"

namespace caulk::gpu::nvidia {

inline constexpr int kSliceBytes = 128;

// Estimates of time take this to be the clock.
inline constexpr double kCyclesPerMicrosecond = 1700;

// A narrow slice is multiplied too quickly to pay for its own barriers, so a *stage* has two.
CAULK_INLINE constexpr int slices_of_a_stage(int tile_columns) { return tile_columns <= 64 ? 2 : 1; }

// The weights of a pass, which lie as [tile of units][slice][column][swizzled slice]. Forward has the slices
// of x before those of h. Backward's terms are [gate][unit].
struct WeightOrder {
  int tile_units;
  int tile_columns;
  int unit_tiles;
  int input_stages, recurrent_stages;  // Each product's terms are padded to whole stages.

  [[nodiscard]] CAULK_INLINE int stages() const { return input_stages + recurrent_stages; }
  [[nodiscard]] CAULK_INLINE int stage_slices() const { return slices_of_a_stage(tile_columns); }
  [[nodiscard]] CAULK_INLINE int weight_bytes() const { return stage_slices() * tile_columns * kSliceBytes; }
  [[nodiscard]] CAULK_INLINE int64_t tile_bytes() const { return int64_t{stages()} * weight_bytes(); }
  [[nodiscard]] CAULK_INLINE int64_t bytes() const { return unit_tiles * tile_bytes(); }
};

// The rows of the batch that a product multiplies. Each turn reads another plane.
struct Operand {
  TensorMap map;
  int first_plane, plane_change, plane_mask;

  [[nodiscard]] CAULK_INLINE int plane(int turn) const {
    return (first_plane + turn * plane_change) & plane_mask;
  }
};

}  // namespace caulk::gpu::nvidia
