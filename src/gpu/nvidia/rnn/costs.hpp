// Where two variants both serve a problem, which is the faster: from the problem and the device's facts
// alone.
#pragma once

#include "gpu/nvidia/rnn/precision.hpp"
#include "gpu/vendor/runtime.hpp"
#include "ops/rnn/problem.hpp"

namespace caulk::gpu::nvidia {

bool grid_beats_stepwise(const DeviceFacts& facts, const rnn::Problem& problem, Precision precision);

}  // namespace caulk::gpu::nvidia
