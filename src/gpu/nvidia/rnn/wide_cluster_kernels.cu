#include "gpu/nvidia/rnn/family.cuh"

namespace caulk::gpu::nvidia {

ResidentKernels wide_cluster_kernels(Dtype dtype, CellKind cell, int64_t hidden) {
  return smallest_of<TeamSize<128, 4>, TeamSize<192, 6>, TeamSize<256, 8>, TeamSize<384, 12>,
                     TeamSize<kMaxClusterUnits, 16>>(dtype, cell, hidden);
}

}  // namespace caulk::gpu::nvidia
