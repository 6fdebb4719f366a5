// Checks that no output of a run overlaps another or an input. Each array has passed its own checks, which
// cover the workspace, the prepared weights, the saved array and the deferred one.
#pragma once

#include "base/status.hpp"
#include "caulk/caulk.h"
#include "ops/rnn/problem.hpp"

namespace caulk::rnn {

Status check_overlaps(const Problem& problem, const caulk_rnn_forward_args& args);
Status check_overlaps(const Problem& problem, const caulk_rnn_backward_args& args);

// For caulk_rnn_backward_weights, which ignores the weights and the other gradients.
Status check_overlaps_of_weight_gradients(const Problem& problem, const caulk_rnn_backward_args& args);

}  // namespace caulk::rnn
