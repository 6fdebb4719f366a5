// Where two variants both serve a problem, which is the faster: from the problem and the device's facts
// alone.
#pragma once

#include "gpu/nvidia/rnn/grid/kernels.hpp"
#include "gpu/nvidia/rnn/grid/sweeps.hpp"
#include "gpu/nvidia/rnn/precision.hpp"
#include "gpu/vendor/runtime.hpp"
#include "ops/rnn/problem.hpp"

namespace caulk::gpu::nvidia {

// Against the variants that follow each in the table.
bool tall_team_is_fastest(const DeviceFacts& facts, const rnn::Problem& problem, Precision precision,
                          double team_step);
bool tiles_are_fastest(const DeviceFacts& facts, const rnn::Problem& problem, Precision precision,
                       rnn::Pass pass);

bool grid_beats_stepwise(const DeviceFacts& facts, const rnn::Problem& problem, Precision precision);

rnn::SweepTime grid_time(const DeviceFacts& facts, Precision precision, const grid::Crew& crew,
                         const grid::Slices& slices);

}  // namespace caulk::gpu::nvidia
