// The kernels around a plain sweep that stands for a projected one. resident_projection.cpp has the method.
#pragma once

#include <cstddef>

#include "base/dtype.hpp"
#include "gpu/portable/rnn/gate_order.hpp"
#include "gpu/vendor/kernel.hpp"
#include "ops/rnn/views.hpp"

namespace caulk::gpu {

template <class Sweep>
struct Projecting {
  Sweep sweep;  // It is the projected one, as the driver gave it.
  rnn::CellShape shape;
  int64_t batch;
  GateOrder order;
  // They hold Wide<T>. Forward they are each step's h, and backward what its gates give the h that it read.
  rnn::ConstSequence projected;
  rnn::Matrix first_h;             // Forward, this is the initial h in T.
  rnn::ConstMatrix first_product;  // That times the recurrent matrix is in Wide<T>.
  const std::byte* biases;         // Backward has them if the slots are yet to be activated.
};

// A thread takes a run of columns in one row of one step. Those that end a sweep take one step more, for the
// state that it leaves.
struct ProjectionKernels {
  Kernel<Projecting<rnn::ForwardSweep>> load_first_h, add_first_product, end_forward;
  Kernel<Projecting<rnn::BackwardSweep>> begin_backward, end_backward;
};

ProjectionKernels projection_kernels(Dtype dtype);

}  // namespace caulk::gpu
