#include "gpu/nvidia/rnn/grid/broad/backward.cuh"
#include "gpu/nvidia/rnn/grid/broad/forward.cuh"

namespace caulk::gpu::nvidia::grid {
namespace {

template <class Thread>
CAULK_KERNEL(kThreads, 1) broad_sweep(CAULK_PARAMS Params<typename Thread::Sweep> p) {
  Thread(p, &shared_memory<uint4>()).run();
}

template <class Thread>
auto sweep_kernel() {
  return cooperative_kernel_of<Params<typename Thread::Sweep>, broad_sweep<Thread>>(kThreads);
}

}  // namespace

void add_broad_kernels(Precision precision, CellKind cell, Kernels& kernels) {
  with_precision(precision, [&]<Precision kPrecision>() {
    with_cell(cell, [&]<CellKind kKind>() {
      if constexpr (kPrecision != Precision::kSplitTf32) {
        kernels.forward.broad = sweep_kernel<broad::ForwardThread<kPrecision, kKind>>();
        kernels.backward.broad = sweep_kernel<broad::BackwardThread<kPrecision, kKind>>();
      }
    });
  });
}

}  // namespace caulk::gpu::nvidia::grid
