// Checks a run's arguments against its plan. Of the arrays, only pointers in the host's memory are read.
#pragma once

#include "base/status.hpp"
#include "caulk/caulk.h"
#include "ops/cholesky/plan.hpp"

namespace caulk::cholesky {

Status check_arguments(const Plan& plan, const caulk_cholesky_factor_args& args);
Status check_arguments(const Plan& plan, const caulk_cholesky_solve_args& args);
Status check_arguments(const Plan& plan, const caulk_triangular_solve_args& args);
Status check_arguments(const Plan& plan, const caulk_cholesky_inverse_args& args);
Status check_arguments(const Plan& plan, const caulk_cholesky_gradient_args& args);
Status check_arguments(const Plan& plan, const caulk_gaussian_gradient_args& args);

}  // namespace caulk::cholesky
