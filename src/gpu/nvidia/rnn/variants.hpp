// The variants with resident weights on tensor cores, for fp16, bf16 and fp32 networks.
#pragma once

#include <memory>

#include "ops/rnn/kernels.hpp"

namespace caulk::gpu::nvidia {

// One block holds the weights: H up to 128, or 96 in fp32, from compute capability 8.0.
Status prepare_block_rnn(const Device& device, const rnn::Problem& problem,
                         std::unique_ptr<rnn::Kernels>* kernels);

// A cluster holds them: 16-bit with H up to 512, from compute capability 9.0.
Status prepare_cluster_rnn(const Device& device, const rnn::Problem& problem,
                           std::unique_ptr<rnn::Kernels>* kernels);

// The same with twice the blocks, and in fp32 too. Unless forced, it leaves to the others the problems on
// which they are faster.
Status prepare_wide_cluster_rnn(const Device& device, const rnn::Problem& problem,
                                std::unique_ptr<rnn::Kernels>* kernels);

// A cluster holds both matrices forward: a 16-bit LSTM or GRU with H up to 512, on compute capability 9.0.
Status prepare_tall_cluster_rnn(const Device& device, const rnn::Problem& problem,
                                std::unique_ptr<rnn::Kernels>* kernels);

// A step is one product with the cell as its epilogue: 16-bit or TF32, of any size, on compute
// capability 9.0.
Status prepare_tiles_rnn(const Device& device, const rnn::Problem& problem,
                         std::unique_ptr<rnn::Kernels>* kernels);

// The whole grid holds them: H up to 16 for each multiprocessor, from compute capability 8.0. Unless forced,
// it too yields where it would be slower.
Status prepare_grid_rnn(const Device& device, const rnn::Problem& problem,
                        std::unique_ptr<rnn::Kernels>* kernels);

}  // namespace caulk::gpu::nvidia
