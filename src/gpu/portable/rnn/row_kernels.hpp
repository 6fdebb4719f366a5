// Kernels over the rows of a chunk that every GPU variant shares.
#pragma once

#include <cstddef>

#include "base/dtype.hpp"
#include "gpu/portable/rnn/layer_sweeps.hpp"
#include "gpu/vendor/kernel.hpp"
#include "math/cell_kind.hpp"
#include "ops/rnn/views.hpp"

namespace caulk::gpu {

// How many elements of a row one thread of `copy` moves.
inline constexpr int kCopiedElements = 8;

// From one matrix of units or their slots to another; one item for each run of units of each row.
struct UnitMap {
  rnn::ConstMatrix from;
  rnn::Matrix to;
  GateLayout gates;
  MemberBiases biases;  // for `activate`
  bool accumulates;     // for `merge_skipped`
};

struct RowKernels {
  Kernel<rnn::RowCopy> copy;
  Kernel<rnn::KeptDraw> draw;
  Kernel<UnitMap> spread_skipped;  // x into every slot that takes input
  Kernel<UnitMap> merge_skipped;   // its transpose
  Kernel<UnitMap> activate;
};

RowKernels row_kernels(Dtype dtype, CellKind cell);

}  // namespace caulk::gpu
