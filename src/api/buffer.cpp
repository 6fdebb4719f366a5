#include <cstddef>
#include <memory>

#include "api/boundary.hpp"
#include "base/sizes.hpp"
#include "caulk/caulk.h"

using caulk::check_not_null;
using caulk::check_range;
using caulk::Status;
namespace api = caulk::api;

namespace {

struct Release {
  std::shared_ptr<const caulk::Device> device;
  void operator()(std::byte* memory) const { device->release(memory); }
};

}  // namespace

struct caulk_buffer {
  std::unique_ptr<std::byte, Release> memory;
  int64_t bytes;

  [[nodiscard]] const caulk::Device& device() const { return *memory.get_deleter().device; }
};

namespace {

Status check_transfer(const caulk_buffer* buffer, int64_t offset, const void* host, int64_t bytes) {
  CAULK_TRY(check_not_null("buffer", buffer));
  CAULK_TRY(check_range("offset", offset, 0, buffer->bytes));
  CAULK_TRY(check_range("bytes", bytes, 0, buffer->bytes - offset));
  return bytes == 0 ? Status{} : check_not_null("host", host);
}

Status transfer(const caulk::Device& device, void* to, const void* from, int64_t bytes, caulk_stream stream) {
  return on_device(device, [&] {
    if (bytes > 0) CAULK_TRY(device.copy(to, from, bytes, stream));
    return device.wait(stream);
  });
}

}  // namespace

caulk_status caulk_buffer_create(const caulk_context* context, int64_t bytes, caulk_buffer** buffer) {
  return api::enter([&]() -> Status {
    CAULK_TRY(check_not_null("context", context));
    CAULK_TRY(check_not_null("buffer", buffer));
    CAULK_TRY(check_range("bytes", bytes, 0, caulk::kOverflow / 2));
    auto made = std::make_unique<caulk_buffer>(caulk_buffer{{nullptr, Release{context->device}}, bytes});
    void* memory = nullptr;
    if (bytes > 0)
      CAULK_TRY(on_device(made->device(), [&] { return made->device().allocate(bytes, &memory); }));
    made->memory.reset(static_cast<std::byte*>(memory));
    *buffer = made.release();
    return {};
  });
}

void caulk_buffer_destroy(caulk_buffer* buffer) { delete buffer; }

void* caulk_buffer_data(const caulk_buffer* buffer) {
  return buffer != nullptr ? buffer->memory.get() : nullptr;
}

caulk_status caulk_buffer_write(caulk_buffer* buffer, int64_t offset, const void* host, int64_t bytes,
                                caulk_stream stream) {
  return api::enter([&] {
    CAULK_TRY(check_transfer(buffer, offset, host, bytes));
    return transfer(buffer->device(), buffer->memory.get() + offset, host, bytes, stream);
  });
}

caulk_status caulk_buffer_read(const caulk_buffer* buffer, int64_t offset, void* host, int64_t bytes,
                               caulk_stream stream) {
  return api::enter([&] {
    CAULK_TRY(check_transfer(buffer, offset, host, bytes));
    return transfer(buffer->device(), host, buffer->memory.get() + offset, bytes, stream);
  });
}
