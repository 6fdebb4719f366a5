#include <cstddef>
#include <memory>

#include "api/backends.hpp"
#include "api/boundary.hpp"
#include "caulk/caulk.h"

using caulk::check_not_null;
using caulk::Status;
namespace api = caulk::api;

const char* caulk_last_error() { return caulk::last_error().c_str(); }

const char* caulk_version() { return CAULK_VERSION; }

caulk_status caulk_device_count(caulk_backend backend, int32_t* count) {
  return api::enter([&] {
    CAULK_TRY(check_not_null("count", count));
    api::Backend found{};
    CAULK_TRY(api::find_backend(backend, &found));
    return found.count_devices(count);
  });
}

caulk_status caulk_context_create(const caulk_context_desc* desc, caulk_context** context) {
  return api::enter([&]() -> Status {
    CAULK_TRY(check_not_null("context", context));
    caulk_context_desc ours;
    CAULK_TRY(api::read_struct("desc", desc, &ours));
    CAULK_TRY(caulk::check_range("threads", ours.threads, 0, CAULK_MAX_THREADS));
    api::Backend backend{};
    CAULK_TRY(api::find_backend(ours.backend, &backend));
    int32_t count = 0;
    CAULK_TRY(backend.count_devices(&count));
    if (ours.device < 0 || ours.device >= count) {
      return caulk::fail(CAULK_NO_DEVICE, "device is ", ours.device, ", but the back end has 0 to ",
                         count - 1);
    }
    auto made = std::make_unique<caulk_context>();
    CAULK_TRY(backend.open_device(ours, &made->device));
    *context = made.release();
    return {};
  });
}

void caulk_context_destroy(caulk_context* context) { delete context; }

caulk_status caulk_context_device_name(const caulk_context* context, const char** name) {
  return api::enter([&]() -> Status {
    CAULK_TRY(check_not_null("context", context));
    CAULK_TRY(check_not_null("name", name));
    *name = context->device->name().c_str();
    return {};
  });
}
