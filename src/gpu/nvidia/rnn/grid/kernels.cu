#include "gpu/nvidia/rnn/grid/backward.cuh"
#include "gpu/nvidia/rnn/grid/forward.cuh"

namespace caulk::gpu::nvidia::grid {
namespace {

// The weights in shared memory follow the rest.
template <class Thread>
CAULK_KERNEL(kThreads, 1) grid_sweep(CAULK_PARAMS Params<typename Thread::Sweep> p) {
  auto& shared = shared_memory<typename Thread::Shared>();
  Thread(p, shared, reinterpret_cast<uint4*>(&shared + 1)).run();
}

template <class Thread>
auto sweep_kernel() {
  static_assert(sizeof(typename Thread::Shared) <= kOwnSharedBytes);
  return cooperative_kernel_of<Params<typename Thread::Sweep>, grid_sweep<Thread>>(
      kThreads, sizeof(typename Thread::Shared));
}

}  // namespace

Kernels kernels(Precision precision, CellKind cell) {
  Kernels found;
  with_precision(precision, [&]<Precision kPrecision>() {
    with_cell(cell, [&]<CellKind kKind>() {
      found.forward.general = sweep_kernel<ForwardThread<kPrecision, kKind, kAnyWork>>();
      found.backward.general = sweep_kernel<BackwardThread<kPrecision, kKind, kAnyWork>>();
      if constexpr (kPrecision != Precision::kSplitTf32) {
        found.forward.light = sweep_kernel<ForwardThread<kPrecision, kKind, kLightWork>>();
        found.backward.light = sweep_kernel<BackwardThread<kPrecision, kKind, kLightWork>>();
      }
      if constexpr (may_take_two_turns(kPrecision, kKind))
        found.forward_in_two_turns = sweep_kernel<ForwardThread<kPrecision, kKind, kAnyWork, true>>();
    });
  });
  add_broad_kernels(precision, cell, found);
  return found;
}

}  // namespace caulk::gpu::nvidia::grid
