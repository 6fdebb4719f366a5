// Our own product, which takes whatever the vendor's refuses.
#pragma once

#include "gpu/portable/device.hpp"
#include "gpu/portable/gemm/kernels.hpp"

namespace caulk::gpu {

// It does such a product as soon as the vendor's kernel would, and is quicker to launch.
bool is_small_product(const gemm::Shape& shape, const DeviceFacts& facts);

class TiledProduct {
 public:
  // For jobs of this shape's types.
  Status load(const GpuDevice& device, const gemm::Shape& shape);

  Status run(const gemm::Job& job, caulk_stream stream) const;
  Status finish(const Finishing& finishing, caulk_stream stream) const;

 private:
  const GpuDevice* device_ = nullptr;
  GemmKernels kernels_;
};

}  // namespace caulk::gpu
