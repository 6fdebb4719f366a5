// A network's sweeps on the team kernels.
#pragma once

#include <memory>

#include "gpu/nvidia/rnn/team/kernels.hpp"
#include "gpu/portable/device.hpp"
#include "ops/rnn/kernels.hpp"

namespace caulk::gpu::nvidia::team {

Status prepare_sweeps(const GpuDevice& device, const rnn::Problem& problem, const Kernels& team,
                      bool yields_when_crowded, std::unique_ptr<rnn::Kernels>* kernels);

}  // namespace caulk::gpu::nvidia::team
