#include "api/operation.hpp"
#include "caulk/caulk.h"
#include "ops/rnn/plan.hpp"
#include "ops/rnn/trial.hpp"

using caulk::rnn::Plan;
using caulk::rnn::Trial;

struct caulk_rnn_plan : Plan {};

using Api = caulk::api::Operation<caulk_rnn_plan, Plan, Trial, &caulk::api::Backend::rnn_variants>;

caulk_status caulk_rnn_variant_name(const caulk_context* context, int32_t index, const char** name) {
  return Api::variant_name(context, index, name);
}

caulk_status caulk_rnn_check(const caulk_context* context, const caulk_rnn_desc* desc) {
  return Api::check(context, desc);
}

caulk_status caulk_rnn_plan_create(const caulk_context* context, const caulk_rnn_desc* desc,
                                   caulk_rnn_plan** plan) {
  return Api::create(context, desc, plan);
}

void caulk_rnn_plan_destroy(caulk_rnn_plan* plan) { delete plan; }

caulk_status caulk_rnn_plan_get_info(const caulk_rnn_plan* plan, caulk_rnn_plan_info* info) {
  return Api::get_info(plan, info, [](const Plan& p) {
    return caulk_rnn_plan_info{.variant = p.variant,
                               .forward_workspace_bytes = p.workspaces.forward.bytes,
                               .backward_workspace_bytes = p.workspaces.backward.bytes,
                               .saved_row_bytes = p.problem.saved_row_bytes(),
                               .deferred_bytes = p.deferred.bytes,
                               .prepared_bytes = p.prepared_bytes,
                               .prepared_forward_workspace_bytes = p.workspaces.forward.bytes_if_prepared,
                               .prepared_backward_workspace_bytes = p.workspaces.backward.bytes_if_prepared};
  });
}

caulk_status caulk_rnn_prepare_weights(const caulk_rnn_plan* plan, const caulk_rnn_prepare_args* args) {
  return Api::run(&Plan::prepare_weights, plan, args);
}

caulk_status caulk_rnn_forward(const caulk_rnn_plan* plan, const caulk_rnn_forward_args* args) {
  return Api::run(&Plan::forward, plan, args);
}

caulk_status caulk_rnn_step(const caulk_rnn_plan* plan, const caulk_rnn_step_args* args) {
  return Api::run(&Plan::step, plan, args);
}

caulk_status caulk_rnn_backward(const caulk_rnn_plan* plan, const caulk_rnn_backward_args* args) {
  return Api::run(&Plan::backward, plan, args);
}

caulk_status caulk_rnn_backward_weights(const caulk_rnn_plan* plan, const caulk_rnn_backward_args* args) {
  return Api::run(&Plan::backward_weights, plan, args);
}

caulk_status caulk_rnn_search_bytes(const caulk_context* context, const caulk_rnn_desc* desc,
                                    int64_t* bytes) {
  return Api::search_bytes(context, desc, bytes);
}

caulk_status caulk_rnn_search(const caulk_context* context, const caulk_rnn_desc* desc,
                              const caulk_search_args* args, int64_t* count) {
  return Api::search(context, desc, args, count);
}
