#include "api/operation.hpp"
#include "caulk/caulk.h"
#include "ops/gemm/plan.hpp"
#include "ops/gemm/trial.hpp"

using caulk::gemm::Plan;
using caulk::gemm::Trial;

struct caulk_gemm_plan : Plan {};

using Api = caulk::api::Operation<caulk_gemm_plan, Plan, Trial, &caulk::api::Backend::gemm_variants>;

caulk_status caulk_gemm_variant_name(const caulk_context* context, int32_t index, const char** name) {
  return Api::variant_name(context, index, name);
}

caulk_status caulk_gemm_check(const caulk_context* context, const caulk_gemm_desc* desc) {
  return Api::check(context, desc);
}

caulk_status caulk_gemm_plan_create(const caulk_context* context, const caulk_gemm_desc* desc,
                                    caulk_gemm_plan** plan) {
  return Api::create(context, desc, plan);
}

void caulk_gemm_plan_destroy(caulk_gemm_plan* plan) { delete plan; }

caulk_status caulk_gemm_plan_get_info(const caulk_gemm_plan* plan, caulk_gemm_plan_info* info) {
  return Api::get_info(plan, info, [](const Plan& p) {
    return caulk_gemm_plan_info{.variant = p.variant, .workspace_bytes = p.kernels->workspace_bytes()};
  });
}

caulk_status caulk_gemm(const caulk_gemm_plan* plan, const caulk_gemm_args* args) {
  return Api::run(&Plan::run, plan, args);
}

caulk_status caulk_gemm_search_bytes(const caulk_context* context, const caulk_gemm_desc* desc,
                                     int64_t* bytes) {
  return Api::search_bytes(context, desc, bytes);
}

caulk_status caulk_gemm_search(const caulk_context* context, const caulk_gemm_desc* desc,
                               const caulk_search_args* args, int64_t* count) {
  return Api::search(context, desc, args, count);
}
