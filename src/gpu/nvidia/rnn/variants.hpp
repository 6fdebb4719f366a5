// The variants with resident weights on tensor cores, for 16-bit networks without a projection.
#pragma once

#include <memory>

#include "ops/rnn/kernels.hpp"

namespace caulk::gpu::nvidia {

// One block holds the weights: H up to 128, from compute capability 8.0.
Status prepare_block_rnn(const Device& device, const rnn::Problem& problem,
                         std::unique_ptr<rnn::Kernels>* kernels);

// A cluster holds them: H up to 512, from compute capability 9.0.
Status prepare_cluster_rnn(const Device& device, const rnn::Problem& problem,
                           std::unique_ptr<rnn::Kernels>* kernels);

// The same with twice the blocks. Unless forced, it leaves to the others the problems on which they are
// faster.
Status prepare_wide_cluster_rnn(const Device& device, const rnn::Problem& problem,
                                std::unique_ptr<rnn::Kernels>* kernels);

// The whole grid holds them: H up to 16 for each multiprocessor, from compute capability 8.0.
Status prepare_grid_rnn(const Device& device, const rnn::Problem& problem,
                        std::unique_ptr<rnn::Kernels>* kernels);

}  // namespace caulk::gpu::nvidia
