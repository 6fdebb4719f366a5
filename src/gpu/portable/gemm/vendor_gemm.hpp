// The GEMM variant that one of the vendor's libraries runs, with our own kernels for what it lacks.
//
// The vendor's algorithms depend on alignment, and a plan sees no pointers. So it holds one algorithm for
// pointers aligned to CAULK_ALIGNMENT and one for any others, and a run takes the one that fits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/layout.hpp"
#include "gpu/portable/gemm/tiled.hpp"
#include "ops/gemm/kernels.hpp"

namespace caulk::gpu {

class VendorGemm final : public gemm::Kernels {
 public:
  explicit VendorGemm(std::size_t library) : library_(library) {}

  Status prepare(const GpuDevice& device, const gemm::Problem& problem);

  [[nodiscard]] int64_t workspace_bytes() const override { return scratch_bytes_ != 0 ? layout_.bytes() : 0; }

  Status run(const gemm::Job& job, void* workspace, caulk_stream stream) const override;

 private:
  enum class Way : std::uint8_t {
    kTiled,    // The vendor has no part in it.
    kDirect,   // The vendor writes D, and `finish` applies there what it left out.
    kByBlocks  // The vendor writes wide sums for one block of a 16-bit D at a time, and `finish` rounds them.
  };

  struct Route {
    Way way = Way::kTiled;
    gemm::Shape fused{};  // the vendor's part of the job
    Algorithm algorithm{};

    // The sums of a block come first in the scratch, and then the vendor's workspace.
    [[nodiscard]] int64_t block_bytes() const;
    [[nodiscard]] int64_t scratch_bytes() const { return block_bytes() + algorithm.workspace_bytes; }
  };

  Status find_route(const gemm::Shape& shape, Blas::Request request, Route* route) const;
  Status fuse(const gemm::Shape& shape, Blas::Request request, Route* route) const;
  Status multiply(const Route& route, const gemm::Job& job, std::byte* scratch, caulk_stream stream) const;
  Status run_directly(const Route& route, const gemm::Job& job, std::byte* scratch,
                      caulk_stream stream) const;
  Status run_block(const Route& route, const gemm::Job& block, std::byte* scratch, caulk_stream stream) const;

  std::size_t library_;
  const Blas* blas_ = nullptr;
  TiledProduct tiled_, tiled_to_wide_;
  Route aligned_, loose_;
  Layout layout_;
  Area<std::byte> scratch_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace caulk::gpu
