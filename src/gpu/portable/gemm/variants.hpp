#pragma once

#include <memory>

#include "ops/gemm/kernels.hpp"

namespace caulk::gpu {

// The vendor's product, and then one kernel of ours for any bias or activation that it lacks.
Status prepare_vendor_gemm(const Device& device, const gemm::Problem& problem,
                           std::unique_ptr<gemm::Kernels>* kernels);

// Takes every problem, with no workspace and no vendor library.
Status prepare_tiled_gemm(const Device& device, const gemm::Problem& problem,
                          std::unique_ptr<gemm::Kernels>* kernels);

}  // namespace caulk::gpu
