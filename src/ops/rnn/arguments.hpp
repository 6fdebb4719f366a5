// Checks a run's arguments against its plan. Of the arrays, only lengths in the host's memory are read.
#pragma once

#include "base/status.hpp"
#include "caulk/caulk.h"
#include "ops/rnn/plan.hpp"

namespace caulk::rnn {

Status check_preparing(const Plan& plan, const caulk_rnn_prepare_args& args);
Status check_forward(const Plan& plan, const caulk_rnn_forward_args& args);
Status check_step(const Plan& plan, const caulk_rnn_step_args& args);
Status check_backward(const Plan& plan, const caulk_rnn_backward_args& args);
Status check_backward_weights(const Plan& plan, const caulk_rnn_backward_args& args);

}  // namespace caulk::rnn
