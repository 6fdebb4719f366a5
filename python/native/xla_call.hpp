// One call from XLA, and how a function of such calls becomes a handler.
//
// Arrays are dense and row-major. One that an operation lacks is given as empty, and the last result is the
// workspace. caulk/jax has checked their shapes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>

#include "plans.hpp"
#include "threads.hpp"
#include "xla/ffi/api/ffi.h"

namespace caulk::python {

namespace ffi = xla::ffi;

// XLA's view of one array.
struct XlaArray {
  ffi::AnyBuffer buffer;

  template <class T = void>
  [[nodiscard]] T* data() const {
    return bytes() != 0 ? static_cast<T*>(buffer.untyped_data()) : nullptr;
  }
  [[nodiscard]] std::int64_t bytes() const { return static_cast<std::int64_t>(buffer.size_bytes()); }
  [[nodiscard]] std::size_t rank() const { return buffer.dimensions().size(); }
  // How many there are of what its last two axes hold.
  [[nodiscard]] std::int64_t matrices() const {
    std::int64_t count = 1;
    for (std::size_t axis = 2; axis < rank(); ++axis) count *= size_from_end(axis);
    return count;
  }
  // 0 for the last axis, and so on backwards. An axis that it lacks has no elements.
  [[nodiscard]] std::int64_t size_from_end(std::size_t axis) const {
    return axis < rank() ? buffer.dimensions()[rank() - 1 - axis] : 0;
  }
};

class XlaCall {
 public:
  XlaCall(Site on, caulk_stream in_stream, ffi::RemainingArgs operands, ffi::RemainingRets results,
          ffi::Dictionary attributes)
      : site(on), stream(in_stream), operands_(operands), results_(results), attributes_(attributes) {}

  [[nodiscard]] XlaArray operand(std::size_t index) const {
    return {checked(operands_.get<ffi::AnyBuffer>(index))};
  }
  [[nodiscard]] XlaArray result(std::size_t index) const {
    return {*checked(results_.get<ffi::AnyBuffer>(index))};
  }
  [[nodiscard]] XlaArray workspace() const { return result(results_.size() - 1); }

  [[nodiscard]] double real(const char* name) const { return checked(attributes_.get<double>(name)); }
  [[nodiscard]] std::int64_t operator()(const char* name) const {
    return checked(attributes_.get<std::int64_t>(name));
  }
  template <class T>
  [[nodiscard]] T get_or(const char* name, T otherwise) const {
    return attributes_.contains(name) ? checked(attributes_.get<T>(name)) : otherwise;
  }
  [[nodiscard]] std::string_view variant() const { return get_or("variant", std::string_view()); }

  const Site site;
  caulk_stream const stream;

 private:
  template <class T>
  static T checked(ffi::ErrorOr<T> value) {
    if (value.has_error()) throw std::invalid_argument(value.error().message());
    return *value;
  }

  ffi::RemainingArgs operands_;
  ffi::RemainingRets results_;
  ffi::Dictionary attributes_;
};

using XlaFunction = void (*)(const XlaCall&);

inline ffi::Error reporting_errors(XlaFunction function, const XlaCall& call) noexcept {
  try {
    function(call);
    return ffi::Error::Success();
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("caulk: ").append(error.what()));
  }
}

template <XlaFunction kFunction>
XLA_FFI_Error* cpu_handler(XLA_FFI_CallFrame* frame) {
  static const auto* const handler =
      ffi::Ffi::Bind()
          .Ctx<ffi::ThreadPool>()
          .RemainingArgs()
          .RemainingRets()
          .Attrs()
          .To([](ffi::ThreadPool pool, ffi::RemainingArgs operands, ffi::RemainingRets results,
                 ffi::Dictionary attributes) {
            const ffi::ErrorOr<std::int64_t> count = attributes.get<std::int64_t>("threads");
            if (count.has_error()) return count.error();
            const Site site{CAULK_BACKEND_CPU, 0, xla_threads(*count)};
            lend_to_this_thread(&pool);
            ffi::Error outcome = reporting_errors(kFunction, {site, nullptr, operands, results, attributes});
            lend_to_this_thread(nullptr);
            return outcome;
          })
          .release();
  return handler->Call(frame);
}

// A run only queues work on the stream, so XLA may record it in a command buffer.
template <XlaFunction kFunction, ffi::ExecutionStage kStage, caulk_backend kBackend>
XLA_FFI_Error* gpu_handler(XLA_FFI_CallFrame* frame) {
  static const auto* const handler =
      ffi::Ffi::Bind<kStage>()
          .template Ctx<ffi::DeviceOrdinal>()
          .template Ctx<ffi::PlatformStream<caulk_stream>>()
          .RemainingArgs()
          .RemainingRets()
          .Attrs()
          .To(
              [](std::int32_t device, caulk_stream stream, ffi::RemainingArgs operands,
                 ffi::RemainingRets results, ffi::Dictionary attributes) {
                return reporting_errors(kFunction,
                                        {{kBackend, device}, stream, operands, results, attributes});
              },
              {ffi::Traits::kCmdBufferCompatible})
          .release();
  return handler->Call(frame);
}

}  // namespace caulk::python
