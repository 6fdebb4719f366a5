#include "gpu/nvidia/rnn/family.cuh"

namespace caulk::gpu::nvidia {

ResidentKernels block_kernels(Dtype dtype, CellKind cell, int64_t hidden) {
  return smallest_of<TeamSize<32, 1>, TeamSize<64, 1>, TeamSize<96, 1>, TeamSize<kMaxBlockUnits, 1>>(
      dtype, cell, hidden);
}

}  // namespace caulk::gpu::nvidia
