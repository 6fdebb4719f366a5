// The entry points that every operation has, over its plan and its table in a Backend.
#pragma once

#include <functional>
#include <memory>

#include "api/backends.hpp"
#include "api/boundary.hpp"
#include "ops/search.hpp"

namespace caulk::api {

// `Handle` is the ABI's name for `Plan`, and derives from it.
template <class Handle, class Plan, class Trial, auto kTable>
class Operation {
 public:
  static caulk_status variant_name(const caulk_context* context, int32_t index, const char** name) {
    return enter([&]() -> Status {
      Backend backend{};
      CAULK_TRY(backend_of(context, &backend));
      CAULK_TRY(check_not_null("name", name));
      if (index < 0) return invalid("index is ", index, ", which is negative");
      *name = index < std::ssize(backend.*kTable) ? (backend.*kTable)[index].name : nullptr;
      return {};
    });
  }

  template <class Desc>
  static caulk_status check(const caulk_context* context, const Desc* desc) {
    return enter([&] {
      Plan discarded;
      return make(context, desc, &discarded);
    });
  }

  template <class Desc>
  static caulk_status create(const caulk_context* context, const Desc* desc, Handle** plan) {
    return enter([&]() -> Status {
      CAULK_TRY(check_not_null("plan", plan));
      auto made = std::make_unique<Handle>();
      CAULK_TRY(make(context, desc, made.get()));
      *plan = made.release();
      return {};
    });
  }

  template <class Info, class Describe>
  static caulk_status get_info(const Plan* plan, Info* info, Describe describe) {
    return enter([&] {
      CAULK_TRY(check_not_null("plan", plan));
      return write_struct("info", describe(*plan), info);
    });
  }

  template <class Args>
  static caulk_status run(Status (Plan::*pass)(const Args&) const, const Plan* plan, const Args* args) {
    return enter([&] {
      CAULK_TRY(check_not_null("plan", plan));
      if (args != nullptr && args->struct_size == sizeof(Args)) return std::invoke(pass, *plan, *args);
      Args ours;
      CAULK_TRY(read_struct("args", args, &ours));
      return std::invoke(pass, *plan, ours);
    });
  }

  template <class Desc>
  static caulk_status search_bytes(const caulk_context* context, const Desc* desc, int64_t* bytes) {
    return enter([&]() -> Status {
      CAULK_TRY(check_not_null("bytes", bytes));
      Search<Plan, Trial> search;
      CAULK_TRY(prepare(context, desc, &search));
      *bytes = search.bytes();
      return {};
    });
  }

  template <class Desc>
  static caulk_status search(const caulk_context* context, const Desc* desc, const caulk_search_args* args,
                             int64_t* count) {
    return enter([&] {
      CAULK_TRY(check_not_null("count", count));
      caulk_search_args ours;
      CAULK_TRY(read_struct("args", args, &ours));
      Search<Plan, Trial> search;
      CAULK_TRY(prepare(context, desc, &search));
      return search.run(ours, count);
    });
  }

 private:
  static Status backend_of(const caulk_context* context, Backend* backend) {
    CAULK_TRY(check_not_null("context", context));
    return find_backend(context->device->backend(), backend);
  }

  template <class Desc>
  static Status make(const caulk_context* context, const Desc* desc, Plan* plan) {
    Backend backend{};
    CAULK_TRY(backend_of(context, &backend));
    Desc ours;
    CAULK_TRY(read_struct("desc", desc, &ours));
    return Plan::make(context->device, backend.*kTable, ours, plan);
  }

  template <class Desc>
  static Status prepare(const caulk_context* context, const Desc* desc, Search<Plan, Trial>* search) {
    Backend backend{};
    CAULK_TRY(backend_of(context, &backend));
    Desc ours;
    CAULK_TRY(read_struct("desc", desc, &ours));
    return search->prepare(context->device, backend.*kTable, ours);
  }
};

}  // namespace caulk::api
