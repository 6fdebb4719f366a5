#include "gpu/nvidia/rnn/tiles/family.cuh"
#include "gpu/nvidia/rnn/tiles/forward.cuh"

namespace caulk::gpu::nvidia::tiles {

Kernel<Params<rnn::ForwardSweep>> forward_kernel(Precision precision, CellKind cell, int tile_units) {
  return kernel_for<ForwardThread>(precision, cell, tile_units);
}

}  // namespace caulk::gpu::nvidia::tiles
