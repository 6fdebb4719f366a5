#include "gpu/nvidia/rnn/family.cuh"

namespace caulk::gpu::nvidia {

ResidentKernels cluster_kernels(Dtype dtype, CellKind cell, int64_t hidden) {
  return smallest_of<TeamSize<384, 6>, TeamSize<kMaxClusterUnits, 8>>(dtype, cell, hidden);
}

}  // namespace caulk::gpu::nvidia
