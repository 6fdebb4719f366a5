// The stepwise variant's rnn::Stepper. A layer takes three launches: one joins x and h, one multiplies them
// by both matrices, and one runs the cells. A GRU, which keeps the two products apart, takes four.
#pragma once

#include <memory>

#include "gpu/portable/device.hpp"
#include "ops/rnn/kernels.hpp"

namespace caulk::gpu {

// Whether a problem's steps are faster so than in any variant that first loads the weights onto the chip.
bool prefers_stepper(const rnn::Problem& problem);

// It makes none for a network that projects, or that skips its input.
Status make_joined_stepper(const GpuDevice& device, const rnn::Problem& problem,
                           std::unique_ptr<rnn::Stepper>* stepper);

}  // namespace caulk::gpu
