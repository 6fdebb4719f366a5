#include "gpu/nvidia/rnn/team/family.cuh"

namespace caulk::gpu::nvidia::team {

Kernels block_kernels(Precision precision, CellKind cell, int64_t hidden) {
  return smallest_of<most_block_units, TeamSize<32, 1>, TeamSize<64, 1>, TeamSize<96, 1>, TeamSize<128, 1>>(
      precision, cell, hidden);
}

}  // namespace caulk::gpu::nvidia::team
