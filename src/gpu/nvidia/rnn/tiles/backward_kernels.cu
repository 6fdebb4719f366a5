#include "gpu/nvidia/rnn/tiles/backward.cuh"
#include "gpu/nvidia/rnn/tiles/family.cuh"

namespace caulk::gpu::nvidia::tiles {

Kernel<Params<rnn::BackwardSweep>> backward_kernel(Precision precision, CellKind cell, int tile_units) {
  return kernel_for<BackwardThread>(precision, cell, tile_units);
}

}  // namespace caulk::gpu::nvidia::tiles
