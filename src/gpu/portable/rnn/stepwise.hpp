#pragma once

#include <memory>

#include "ops/rnn/kernels.hpp"

namespace caulk::gpu {

// A vendor product and an elementwise kernel for each step. Takes every problem.
Status prepare_stepwise_rnn(const Device& device, const rnn::Problem& problem,
                            std::unique_ptr<rnn::Kernels>* kernels);

}  // namespace caulk::gpu
