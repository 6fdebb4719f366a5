// What every kernel that multiplies by the recurrent weights itself is told of a layer's sweeps.
#pragma once

#include <cstddef>

#include "gpu/portable/rnn/gate_order.hpp"
#include "ops/rnn/views.hpp"

namespace caulk::gpu {

// Each array has an entry for each direction.
template <class Sweep>
struct LayerSweeps {
  Sweep sweeps[rnn::kMaxDirections];
  const std::byte* weights[rnn::kMaxDirections];  // The kernel's own image of the recurrent matrix.
  const std::byte* biases[rnn::kMaxDirections];   // Backward has them only in the lean mode.
  rnn::CellShape shape;
  int batch;
};

}  // namespace caulk::gpu
