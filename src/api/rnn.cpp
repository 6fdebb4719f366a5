#include <functional>
#include <memory>

#include "api/backends.hpp"
#include "api/boundary.hpp"
#include "caulk/caulk.h"
#include "ops/rnn/plan.hpp"

using caulk::check_not_null;
using caulk::Status;
namespace api = caulk::api;

struct caulk_rnn_plan : caulk::rnn::Plan {};

namespace {

Status backend_of(const caulk_context* context, api::Backend* backend) {
  CAULK_TRY(check_not_null("context", context));
  return api::find_backend(context->device->backend(), backend);
}

Status make_plan(const caulk_context* context, const caulk_rnn_desc* desc, caulk_rnn_plan* plan) {
  api::Backend backend{};
  CAULK_TRY(backend_of(context, &backend));
  caulk_rnn_desc ours;
  CAULK_TRY(api::read_struct("desc", desc, &ours));
  return caulk::rnn::Plan::make(context->device, backend.rnn_variants, ours, plan);
}

template <auto kPass, class Args>
caulk_status run(const caulk_rnn_plan* plan, const Args* args) {
  return api::enter([&] {
    CAULK_TRY(check_not_null("plan", plan));
    Args ours;
    CAULK_TRY(api::read_struct("args", args, &ours));
    return std::invoke(kPass, static_cast<const caulk::rnn::Plan&>(*plan), ours);
  });
}

}  // namespace

caulk_status caulk_rnn_variant_name(const caulk_context* context, int32_t index, const char** name) {
  return api::enter([&]() -> Status {
    api::Backend backend{};
    CAULK_TRY(backend_of(context, &backend));
    CAULK_TRY(check_not_null("name", name));
    if (index < 0) return caulk::invalid("index is ", index, ", which is negative");
    *name = index < std::ssize(backend.rnn_variants) ? backend.rnn_variants[index].name : nullptr;
    return {};
  });
}

caulk_status caulk_rnn_check(const caulk_context* context, const caulk_rnn_desc* desc) {
  return api::enter([&] {
    caulk_rnn_plan discarded;
    return make_plan(context, desc, &discarded);
  });
}

caulk_status caulk_rnn_plan_create(const caulk_context* context, const caulk_rnn_desc* desc,
                                   caulk_rnn_plan** plan) {
  return api::enter([&]() -> Status {
    CAULK_TRY(check_not_null("plan", plan));
    auto made = std::make_unique<caulk_rnn_plan>();
    CAULK_TRY(make_plan(context, desc, made.get()));
    *plan = made.release();
    return {};
  });
}

void caulk_rnn_plan_destroy(caulk_rnn_plan* plan) { delete plan; }

caulk_status caulk_rnn_plan_get_info(const caulk_rnn_plan* plan, caulk_rnn_plan_info* info) {
  return api::enter([&] {
    CAULK_TRY(check_not_null("plan", plan));
    const caulk_rnn_plan_info ours{.struct_size = sizeof(ours),
                                   .variant = plan->variant,
                                   .forward_workspace_bytes = plan->workspaces.forward.bytes,
                                   .backward_workspace_bytes = plan->workspaces.backward.bytes,
                                   .saved_row_bytes = plan->problem.saved_row_bytes(),
                                   .deferred_bytes = plan->deferred.bytes};
    return api::write_struct("info", ours, info);
  });
}

caulk_status caulk_rnn_forward(const caulk_rnn_plan* plan, const caulk_rnn_forward_args* args) {
  return run<&caulk_rnn_plan::forward>(plan, args);
}

caulk_status caulk_rnn_backward(const caulk_rnn_plan* plan, const caulk_rnn_backward_args* args) {
  return run<&caulk_rnn_plan::backward>(plan, args);
}

caulk_status caulk_rnn_backward_weights(const caulk_rnn_plan* plan, const caulk_rnn_backward_args* args) {
  return run<&caulk_rnn_plan::backward_weights>(plan, args);
}
