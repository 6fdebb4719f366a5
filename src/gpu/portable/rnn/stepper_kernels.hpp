// The kernels of a lone step, which multiplies a row of x and h, side by side, by both matrices side by side.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.hpp"
#include "gpu/vendor/kernel.hpp"
#include "math/cell_kind.hpp"
#include "ops/rnn/views.hpp"

namespace caulk::gpu {

inline constexpr int kJoinedElements = 4;  // that one thread moves

// A joined row has the padded input, and then the padded h.
struct JoinedShape {
  int32_t input, hidden;
  int32_t padded_input, padded_hidden;

  [[nodiscard]] CAULK_INLINE int64_t columns() const { return int64_t{padded_input} + padded_hidden; }
};

// The matrix has a padded run of rows for each gate, in the order of the slots that each half feeds. The
// biases are by unit, in Wide<T>.
struct JoinedPacking {
  JoinedShape shape;
  CellKind cell;
  caulk_rnn_weights from;
  std::byte* matrix;
  std::byte* biases;
};

// Above the first layer, x is the h of the layer below.
struct Joining {
  JoinedShape shape;
  int64_t batch;
  rnn::BasicState<const std::byte> x, h;
  std::byte* rows;
};

// A row of sums is in Wide<T>, by slot. A GRU's has the input product and then the recurrent one.
struct JoinedCells {
  JoinedShape shape;
  int64_t batch;
  rnn::ConstMatrix sums;
  const std::byte* biases;
  rnn::States states;
  std::byte* y;  // Only the last layer has one.
  rnn::Scalar clip;
};

struct StepperKernels {
  Kernel<JoinedPacking> pack;
  Kernel<Joining> join;
  Kernel<JoinedCells> cells;
};

StepperKernels stepper_kernels(Dtype dtype, CellKind cell);

}  // namespace caulk::gpu
