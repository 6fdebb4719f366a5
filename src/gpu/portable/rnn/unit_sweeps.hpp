// What the kernels over unit.cuh are told of a sweep. The grid's y axis takes the directions.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/portable/rnn/gate_order.hpp"
#include "ops/rnn/views.hpp"

namespace caulk::gpu {

template <class Sweep>
struct UnitSweeps {
  Sweep sweeps[rnn::kMaxDirections];
  const std::byte* weights[rnn::kMaxDirections];  // as TermPacking leaves them
  const std::byte* biases[rnn::kMaxDirections];
  rnn::CellShape shape;
  int batch;
};

}  // namespace caulk::gpu
