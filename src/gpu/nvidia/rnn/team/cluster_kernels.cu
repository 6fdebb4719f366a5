#include "gpu/nvidia/rnn/team/family.cuh"

namespace caulk::gpu::nvidia::team {

Kernels cluster_kernels(Precision precision, CellKind cell, int64_t hidden) {
  return smallest_of<most_cluster_units, TeamSize<384, 6>, TeamSize<512, 8>>(precision, cell, hidden);
}

}  // namespace caulk::gpu::nvidia::team
