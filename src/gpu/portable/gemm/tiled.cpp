#include "gpu/portable/gemm/tiled.hpp"

#include <algorithm>

namespace caulk::gpu {

bool is_small_product(const gemm::Shape& shape, const DeviceFacts& facts) {
  // So many blocks of a multiprocessor take little longer than one.
  constexpr int64_t kMostBlocks = 3;
  const int64_t tiles = checked_product(ceil_div(shape.m, kSmallTile), ceil_div(shape.n, kSmallTile));
  return shape.k <= kSmallTerms && checked_product(shape.batch, tiles) <= kMostBlocks * facts.multiprocessors;
}

Status TiledProduct::load(const GpuDevice& device, const gemm::Shape& shape) {
  device_ = &device;
  kernels_ = gemm_kernels(shape);
  return device.load({kernels_.multiply, kernels_.multiply_small, kernels_.finish});
}

Status TiledProduct::finish(const Finishing& finishing, caulk_stream stream) const {
  const gemm::Job& job = finishing.job;
  const int64_t runs = job.batch * job.m * ceil_div(job.n, kFinishedBytes / size_of(job.output));
  return launch(kernels_.finish, device_->grid_for(kernels_.finish, runs), stream, finishing);
}

Status TiledProduct::run(const gemm::Job& job, caulk_stream stream) const {
  if (!job.multiplies()) return finish({job}, stream);
  if (is_small_product(job, device_->facts()))
    return launch(kernels_.multiply_small,
                  {ceil_div(job.n, kSmallTile), ceil_div(job.m, kSmallTile), job.batch}, stream, job);
  // With this many blocks a multiprocessor, the last to end keep the device waiting for little.
  const int64_t most_blocks = int64_t{16} * device_->facts().multiprocessors;
  const int64_t tiles = job.batch * ceil_div(job.m, kProductTile) * ceil_div(job.n, kProductTile);
  return launch(kernels_.multiply, {std::min(tiles, most_blocks)}, stream, job);
}

}  // namespace caulk::gpu
