#include "gpu/portable/gemm/tiled.hpp"

#include <algorithm>

namespace caulk::gpu {

Status TiledProduct::load(const GpuDevice& device, const gemm::Shape& shape) {
  device_ = &device;
  kernels_ = gemm_kernels(shape);
  return device.load({kernels_.multiply, kernels_.finish});
}

Status TiledProduct::finish(const Finishing& finishing, caulk_stream stream) const {
  const gemm::Job& job = finishing.job;
  const int64_t runs = job.batch * job.m * ceil_div(job.n, kFinishedBytes / size_of(job.output));
  return launch(kernels_.finish, device_->grid_for(kernels_.finish, runs), stream, finishing);
}

Status TiledProduct::run(const gemm::Job& job, caulk_stream stream) const {
  if (!job.multiplies()) return finish({job}, stream);
  // With this many blocks a multiprocessor, the last to end keep the device waiting for little.
  const int64_t most_blocks = int64_t{16} * device_->facts().multiprocessors;
  const int64_t tiles = job.batch * ceil_div(job.m, kProductTile) * ceil_div(job.n, kProductTile);
  return launch(kernels_.multiply, {std::min(tiles, most_blocks)}, stream, job);
}

}  // namespace caulk::gpu
