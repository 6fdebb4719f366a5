// Instantiates the resident kernels for a family of teams.
#pragma once

#include <algorithm>

#include "gpu/nvidia/rnn/backward.cuh"
#include "gpu/nvidia/rnn/forward.cuh"
#include "gpu/nvidia/rnn/resident.hpp"

namespace caulk::gpu::nvidia {

template <class Thread>
__global__ __launch_bounds__(Thread::kOrder.warps* kLanes,
                             1) void resident_sweep(CAULK_PARAMS SweepParams<typename Thread::Sweep> p) {
  Thread(p, shared_memory<typename Thread::Shared>()).run();
}

template <class Thread>
SweepKernel<typename Thread::Sweep> sweep_kernel() {
  return {kernel_of<SweepParams<typename Thread::Sweep>, resident_sweep<Thread>>(
              Thread::kOrder.warps * kLanes, sizeof(typename Thread::Shared), Thread::kOrder.blocks),
          Thread::kOrder};
}

template <int kUnits, int kBlocks>
struct TeamSize {
  static constexpr int kCapacity = kUnits;

  template <class T, CellKind kKind>
  static ResidentKernels kernels() {
    using Short = Team<T, kKind, kUnits, kBlocks, 1>;
    using Tall = Team<T, kKind, kUnits, kBlocks, 2>;
    return {{sweep_kernel<ForwardThread<Short>>(), sweep_kernel<ForwardThread<Tall>>()},
            {sweep_kernel<BackwardThread<Short>>(), sweep_kernel<BackwardThread<Tall>>()}};
  }
};

// The sizes ascend, and the last must hold `hidden`.
template <class Size, class... Larger>
ResidentKernels smallest_of(Dtype dtype, CellKind cell, int64_t hidden) {
  if constexpr (sizeof...(Larger) > 0) {
    if (hidden > Size::kCapacity) return smallest_of<Larger...>(dtype, cell, hidden);
  }
  return with_cell(cell, [dtype]<CellKind kKind>() {
    if (dtype == Dtype::kF16) return Size::template kernels<Half, kKind>();
    return Size::template kernels<BFloat16, kKind>();
  });
}

}  // namespace caulk::gpu::nvidia
