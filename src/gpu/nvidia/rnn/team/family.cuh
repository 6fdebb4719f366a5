// Instantiates the kernels for a family of teams.
#pragma once

#include <algorithm>

#include "gpu/nvidia/rnn/team/backward.cuh"
#include "gpu/nvidia/rnn/team/forward.cuh"
#include "gpu/nvidia/rnn/team/kernels.hpp"

namespace caulk::gpu::nvidia::team {

template <class Thread>
__global__ __launch_bounds__(Thread::kOrder.warps* kLanes,
                             1) void team_sweep(CAULK_PARAMS SweepParams<typename Thread::Sweep> p) {
  Thread(p, shared_memory<typename Thread::Shared>()).run();
}

template <class Thread>
SweepKernel<typename Thread::Sweep> sweep_kernel() {
  return {kernel_of<SweepParams<typename Thread::Sweep>, team_sweep<Thread>>(
              Thread::kOrder.warps * kLanes, sizeof(typename Thread::Shared), Thread::kOrder.blocks),
          Thread::kOrder};
}

template <int kUnits, int kBlocks>
struct TeamSize {
  static constexpr int kCapacity = kUnits;

  template <Precision kPrecision, CellKind kKind>
  static Kernels kernels() {
    using Short = Team<kPrecision, kKind, kUnits, kBlocks, 1>;
    using Tall = Team<kPrecision, kKind, kUnits, kBlocks, 2>;
    return {{sweep_kernel<ForwardThread<Short>>(), sweep_kernel<ForwardThread<Tall>>()},
            {sweep_kernel<BackwardThread<Short>>(), sweep_kernel<BackwardThread<Tall>>()}};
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
