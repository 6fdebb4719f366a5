// Kernels in which one block takes a few rows through a whole sweep, with the recurrent weights on chip.
#pragma once

#include "base/dtype.hpp"
#include "gpu/portable/rnn/layer_sweeps.hpp"
#include "gpu/vendor/kernel.hpp"
#include "math/cell_kind.hpp"

namespace caulk::gpu {

inline constexpr GateOrder kPersistentOrder = GateOrder::kBySlot;

// 65,536 weights, which in fp32 are half of an AMD compute unit's registers.
constexpr int most_persistent_units(CellKind cell) { return gate_count(cell) == 1 ? 256 : 128; }

template <class Sweep>
struct PersistentSweeps : LayerSweeps<Sweep> {
  int block_rows;
};

struct PersistentKernels {
  Kernel<PersistentSweeps<rnn::ForwardSweep>> forward;
  Kernel<PersistentSweeps<rnn::BackwardSweep>> backward;
  int most_block_rows;
};

// The smallest that hold `hidden` units.
PersistentKernels persistent_kernels(Dtype dtype, CellKind cell, int64_t hidden);

}  // namespace caulk::gpu
