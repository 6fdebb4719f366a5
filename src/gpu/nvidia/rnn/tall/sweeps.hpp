// A network's forward sweeps on tall teams.
#pragma once

#include <memory>

#include "gpu/nvidia/rnn/tall/kernels.hpp"
#include "gpu/portable/device.hpp"
#include "ops/rnn/kernels.hpp"

namespace caulk::gpu::nvidia::tall {

struct TimedTeam : Team {
  double microseconds;  // That is one step of every direction and member, in the last layer.
};

// The fastest team that holds the weights, loaded.
Status choose_team(const GpuDevice& device, const rnn::Problem& problem, Precision precision,
                   TimedTeam* best);

// They take only forward. A stream that cannot hold the team gets the tile kernels.
Status prepare_sweeps(const GpuDevice& device, const rnn::Problem& problem, Precision precision,
                      const Team& team, std::unique_ptr<rnn::Kernels>* kernels);

}  // namespace caulk::gpu::nvidia::tall
