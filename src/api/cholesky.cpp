#include "api/operation.hpp"
#include "caulk/caulk.h"
#include "ops/cholesky/plan.hpp"
#include "ops/cholesky/trial.hpp"

using caulk::cholesky::Plan;
using caulk::cholesky::Trial;

struct caulk_cholesky_plan : Plan {};

using Api = caulk::api::Operation<caulk_cholesky_plan, Plan, Trial, &caulk::api::Backend::cholesky_variants>;

caulk_status caulk_cholesky_variant_name(const caulk_context* context, int32_t index, const char** name) {
  return Api::variant_name(context, index, name);
}

caulk_status caulk_cholesky_check(const caulk_context* context, const caulk_cholesky_desc* desc) {
  return Api::check(context, desc);
}

caulk_status caulk_cholesky_plan_create(const caulk_context* context, const caulk_cholesky_desc* desc,
                                        caulk_cholesky_plan** plan) {
  return Api::create(context, desc, plan);
}

void caulk_cholesky_plan_destroy(caulk_cholesky_plan* plan) { delete plan; }

caulk_status caulk_cholesky_plan_get_info(const caulk_cholesky_plan* plan, caulk_cholesky_plan_info* info) {
  return Api::get_info(plan, info, [](const Plan& p) {
    return caulk_cholesky_plan_info{.variant = p.variant, .workspace_bytes = p.kernels->workspace_bytes()};
  });
}

caulk_status caulk_cholesky_factor(const caulk_cholesky_plan* plan, const caulk_cholesky_factor_args* args) {
  return Api::run(&Plan::factor, plan, args);
}

caulk_status caulk_cholesky_solve(const caulk_cholesky_plan* plan, const caulk_cholesky_solve_args* args) {
  return Api::run(&Plan::solve, plan, args);
}

caulk_status caulk_triangular_solve(const caulk_cholesky_plan* plan,
                                    const caulk_triangular_solve_args* args) {
  return Api::run(&Plan::solve_triangular, plan, args);
}

caulk_status caulk_cholesky_inverse(const caulk_cholesky_plan* plan,
                                    const caulk_cholesky_inverse_args* args) {
  return Api::run(&Plan::invert, plan, args);
}

caulk_status caulk_cholesky_gradient(const caulk_cholesky_plan* plan,
                                     const caulk_cholesky_gradient_args* args) {
  return Api::run(&Plan::factor_gradient, plan, args);
}

caulk_status caulk_gaussian_gradient(const caulk_cholesky_plan* plan,
                                     const caulk_gaussian_gradient_args* args) {
  return Api::run(&Plan::gaussian_gradient, plan, args);
}

caulk_status caulk_cholesky_search_bytes(const caulk_context* context, const caulk_cholesky_desc* desc,
                                         int64_t* bytes) {
  return Api::search_bytes(context, desc, bytes);
}

caulk_status caulk_cholesky_search(const caulk_context* context, const caulk_cholesky_desc* desc,
                                   const caulk_search_args* args, int64_t* count) {
  return Api::search(context, desc, args, count);
}
