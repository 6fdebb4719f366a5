// The elementwise parts of one step, which the stepwise variant launches between its products.
#pragma once

#include <cstddef>

#include "base/dtype.hpp"
#include "gpu/portable/rnn/layer_sweeps.hpp"
#include "gpu/vendor/kernel.hpp"
#include "math/cell_kind.hpp"
#include "ops/rnn/views.hpp"

namespace caulk::gpu {

inline constexpr GateOrder kStepOrder = GateOrder::kBySlot;

// Every kernel has one item for each run of units of each row.
template <class Sweep>
struct StepParams {
  Sweep sweep;
  rnn::CellShape shape;
  int64_t batch;
  int64_t step;
  // Of Wide<T>: the state, or its gradient, as the last step left it, and the result of the last product.
  rnn::Matrix h, c;
  rnn::Matrix product;
  bool is_biased;  // or else the slots' sums are left zero
  MemberBiases biases;
  // Backward, and under recurrent dropout, the recurrent product is left here and not added to h.
  rnn::Matrix dropped;
  // Forward only.
  rnn::Matrix operand, unprojected;  // of T: what the recurrent product takes, and what the projection does
};

using ForwardStep = StepParams<rnn::ForwardSweep>;
using BackwardStep = StepParams<rnn::BackwardSweep>;

template <class Params>
struct StepKernels {
  Kernel<Params> begin;
  Kernel<Params> cell;
  Kernel<Params> projection;  // forward, after the projection's product; backward, before it
  Kernel<Params> end;
};

StepKernels<ForwardStep> forward_step_kernels(Dtype dtype, CellKind cell);
StepKernels<BackwardStep> backward_step_kernels(Dtype dtype, CellKind cell);

// A layer-normalised LSTM has these in place of `cell`. A block takes a row.
struct NormKernels {
  Kernel<ForwardStep> forward;
  Kernel<BackwardStep> backward;
  Kernel<rnn::NormSums> store_sums;  // The grid's y axis takes the tensors.
};

NormKernels norm_kernels(Dtype dtype);

}  // namespace caulk::gpu
