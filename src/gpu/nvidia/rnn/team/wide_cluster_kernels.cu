#include "gpu/nvidia/rnn/team/family.cuh"

namespace caulk::gpu::nvidia::team {

Kernels wide_cluster_kernels(Precision precision, CellKind cell, int64_t hidden) {
  return smallest_of<most_wide_cluster_units, TeamSize<128, 4>, TeamSize<192, 6>, TeamSize<256, 8>,
                     TeamSize<384, 12>, TeamSize<512, 16>>(precision, cell, hidden);
}

}  // namespace caulk::gpu::nvidia::team
