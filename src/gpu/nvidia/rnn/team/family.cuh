// Instantiates the kernels for a family of teams.
#pragma once

#include <algorithm>

#include "gpu/nvidia/rnn/team/backward.cuh"
#include "gpu/nvidia/rnn/team/forward.cuh"
#include "gpu/nvidia/rnn/team/kernels.hpp"

namespace caulk::gpu::nvidia::team {

template <class Thread>
__global__ __launch_bounds__(Thread::kOrder.warps* kLanes,
                             1) void team_sweep(CAULK_PARAMS LayerSweeps<typename Thread::Sweep> p) {
  ptx::wait_for_stream();
  Thread(p, shared_memory<typename Thread::Shared>()).run();
}

template <class Thread>
SweepKernel<typename Thread::Sweep> sweep_kernel() {
  return {kernel_of<LayerSweeps<typename Thread::Sweep>, team_sweep<Thread>>(
              Thread::kOrder.warps * kLanes, sizeof(typename Thread::Shared), Thread::kOrder.blocks),
          Thread::kOrder, Thread::kBytesForCellStates};
}

template <class... Teams>
Kernels kernels_of() {
  return {{sweep_kernel<ForwardThread<Teams>>()...}, {sweep_kernel<BackwardThread<Teams>>()...}};
}

template <int kUnits, int kBlocks>
struct TeamSize {
  static constexpr int kCapacity = kUnits;

  template <Precision kPrecision, CellKind kKind>
  static Kernels kernels() {
    // A lone row is multiplied in full fp32, whatever is allowed.
    using Lone = Team<Precision::kSplitTf32, kKind, kUnits, kBlocks, 1>;
    using Short = Team<kPrecision, kKind, kUnits, kBlocks, 4>;
    using Tall = Team<kPrecision, kKind, kUnits, kBlocks, 8>;
    if constexpr (is_16_bit(kPrecision)) {
      return kernels_of<Short, Tall>();
    } else if constexpr (kPrecision == Precision::kSplitTf32 &&
                         kUnits / kBlocks > kMostBlockUnitsForAShortSplitTile) {
      return kernels_of<Lone, Tall>();
    } else if constexpr (kUnits <= kMostFp32UnitsForTiles) {
      return kernels_of<Lone, Short, Tall>();
    } else {
      return kernels_of<Lone>();
    }
  }
};

// The sizes ascend, and one that is within kMostUnits must hold `hidden`.
template <int (*kMostUnits)(Precision), class Size, class... Larger>
Kernels smallest_of(Precision precision, CellKind cell, int64_t hidden) {
  if constexpr (sizeof...(Larger) > 0) {
    if (hidden > Size::kCapacity) return smallest_of<kMostUnits, Larger...>(precision, cell, hidden);
  }
  return with_precision(precision, [cell]<Precision kPrecision>() {
    if constexpr (Size::kCapacity <= kMostUnits(kPrecision)) {
      return with_cell(cell, []<CellKind kKind>() { return Size::template kernels<kPrecision, kKind>(); });
    } else {
      return Kernels{};
    }
  });
}

}  // namespace caulk::gpu::nvidia::team
