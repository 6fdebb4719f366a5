// What every C entry point shares: structs that may be older or newer than ours, and no escaping exceptions.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <exception>
#include <memory>
#include <new>
#include <span>

#include "base/device.hpp"
#include "base/status.hpp"
#include "caulk/caulk.h"

struct caulk_context {
  std::shared_ptr<const caulk::Device> device;
};

namespace caulk::api {

template <class Body>
caulk_status enter(Body body) noexcept {
  try {
    return body().code;
  } catch (const std::bad_alloc&) {
    return fail(CAULK_INSUFFICIENT_MEMORY, "the host is out of memory").code;
  } catch (const std::exception& error) {
    return fail(CAULK_DEVICE_ERROR, "the system failed: ", error.what()).code;
  }
}

// A struct's size in the release that introduced it. Once a field is appended, it is that field's offset.
template <class Struct>
inline constexpr std::size_t kFirstSize = sizeof(Struct);
template <>
inline constexpr std::size_t kFirstSize<caulk_context_desc> = offsetof(caulk_context_desc, threads);
template <>
inline constexpr std::size_t kFirstSize<caulk_rnn_desc> = offsetof(caulk_rnn_desc, weight_dtype);
template <>
inline constexpr std::size_t kFirstSize<caulk_rnn_plan_info> = offsetof(caulk_rnn_plan_info, prepared_bytes);
template <>
inline constexpr std::size_t kFirstSize<caulk_rnn_forward_args> = offsetof(caulk_rnn_forward_args, prepared);
template <>
inline constexpr std::size_t kFirstSize<caulk_rnn_backward_args> =
    offsetof(caulk_rnn_backward_args, prepared);
template <>
inline constexpr std::size_t kFirstSize<caulk_cholesky_factor_args> =
    offsetof(caulk_cholesky_factor_args, log_densities);

// An uninitialised `struct_size` is unlikely to pass.
template <class Struct>
Status check_struct_size(const char* name, const Struct* given) {
  constexpr std::size_t kLargestPlausible = 4096;
  CAULK_TRY(check_not_null(name, given));
  if (given->struct_size >= kFirstSize<Struct> && given->struct_size <= kLargestPlausible) return {};
  return invalid(name, ".struct_size is ", given->struct_size, ", but must be its sizeof, at least ",
                 kFirstSize<Struct>);
}

// Fields that the caller's header lacks become zero. Fields that ours lacks must be zero.
template <class Struct>
Status read_struct(const char* name, const Struct* given, Struct* ours) {
  CAULK_TRY(check_struct_size(name, given));
  const std::span bytes(reinterpret_cast<const std::byte*>(given), given->struct_size);
  const std::size_t known = std::min(bytes.size(), sizeof(Struct));
  if (std::ranges::any_of(bytes.subspan(known), [](std::byte value) { return value != std::byte{0}; })) {
    return unsupported(name, " sets a field past its first ", known, " bytes, which caulk ", caulk_version(),
                       " does not know");
  }
  *ours = {};
  std::memcpy(ours, given, known);
  return {};
}

template <class Struct>
Status write_struct(const char* name, Struct ours, Struct* given) {
  CAULK_TRY(check_struct_size(name, given));
  ours.struct_size = given->struct_size;
  std::memset(given, 0, ours.struct_size);
  std::memcpy(given, &ours, std::min(ours.struct_size, sizeof(Struct)));
  return {};
}

}  // namespace caulk::api
