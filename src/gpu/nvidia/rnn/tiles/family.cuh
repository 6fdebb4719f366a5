// Instantiates one pass's tile kernels.
#pragma once

#include "gpu/nvidia/rnn/tiles/pipeline.cuh"

namespace caulk::gpu::nvidia::tiles {

template <class Thread>
auto sweep_kernel() {
  return cooperative_kernel_of<Params<typename Thread::Sweep>, tile_sweep<Thread>>(kThreads, 0, kPairBlocks);
}

template <template <Precision, CellKind, int> class Thread>
auto kernel_for(Precision precision, CellKind cell, int tile_units) {
  return with_precision(precision, [&]<Precision kGiven>() {
    constexpr Precision kPrecision = kGiven == Precision::kSplitTf32 ? Precision::kTf32 : kGiven;
    return with_cell(cell, [&]<CellKind kKind>() {
      if (tile_units == kTileUnits[0]) return sweep_kernel<Thread<kPrecision, kKind, kTileUnits[0]>>();
      if (tile_units == kTileUnits[1]) return sweep_kernel<Thread<kPrecision, kKind, kTileUnits[1]>>();
      return sweep_kernel<Thread<kPrecision, kKind, kTileUnits[2]>>();
    });
  });
}

}  // namespace caulk::gpu::nvidia::tiles
