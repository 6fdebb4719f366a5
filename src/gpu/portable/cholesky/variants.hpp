#pragma once

#include <memory>

#include "ops/cholesky/kernels.hpp"

namespace caulk::gpu {

// A group of lanes for each matrix, or one lane for a tiny dense one: real types, n up to 32.
Status prepare_lane_group_cholesky(const Device& device, const cholesky::Problem& problem,
                                   std::unique_ptr<cholesky::Kernels>* kernels);

// A block for each matrix. Unless forced, it takes only batches that fill the device.
Status prepare_block_cholesky(const Device& device, const cholesky::Problem& problem,
                              std::unique_ptr<cholesky::Kernels>* kernels);

// A block for each tile of a panel, which gathers all its updates at once and so is written only twice.
// Unless forced, it takes only batches whose panels fill the device.
Status prepare_left_looking_cholesky(const Device& device, const cholesky::Problem& problem,
                                     std::unique_ptr<cholesky::Kernels>* kernels);

// Each launch also updates later columns: the most blocks, and the most traffic.
Status prepare_right_looking_cholesky(const Device& device, const cholesky::Problem& problem,
                                      std::unique_ptr<cholesky::Kernels>* kernels);

}  // namespace caulk::gpu
