#pragma once

#include <memory>

#include "ops/rnn/kernels.hpp"

namespace caulk::gpu {

// One kernel for a whole sweep, with the recurrent weights on chip.
Status prepare_persistent_rnn(const Device& device, const rnn::Problem& problem,
                              std::unique_ptr<rnn::Kernels>* kernels);

// One kernel for each step.
Status prepare_fused_step_rnn(const Device& device, const rnn::Problem& problem,
                              std::unique_ptr<rnn::Kernels>* kernels);

// A vendor product and an elementwise kernel for each step. Takes every problem.
Status prepare_stepwise_rnn(const Device& device, const rnn::Problem& problem,
                            std::unique_ptr<rnn::Kernels>* kernels);

}  // namespace caulk::gpu
