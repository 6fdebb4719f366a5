// Errors as values. The message lives in a fixed buffer of the failing thread, so failing allocates nothing.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "caulk/caulk.h"

namespace caulk {

struct [[nodiscard]] Status {
  caulk_status code = CAULK_OK;
  [[nodiscard]] bool ok() const { return code == CAULK_OK; }
};

// Text of bounded length; what does not fit is dropped.
class Message {
 public:
  template <class... Parts>
  explicit Message(const Parts&... parts) {
    (append(parts), ...);
  }
  [[nodiscard]] const char* c_str() const { return text_; }

 private:
  void append(std::string_view text);
  void append(double number);
  void append_integer(std::int64_t number);
  void append(std::integral auto number) { append_integer(static_cast<std::int64_t>(number)); }

  char text_[512] = {};
  std::size_t length_ = 0;
};

Message& last_error();

// Records the parts, end to end, as this thread's last error. A part may be the previous error.
template <class... Parts>
Status fail(caulk_status code, const Parts&... parts) {
  last_error() = Message(parts...);
  return {code};
}

template <class... Parts>
Status invalid(const Parts&... parts) {
  return fail(CAULK_INVALID_ARGUMENT, parts...);
}

template <class... Parts>
Status unsupported(const Parts&... parts) {
  return fail(CAULK_UNSUPPORTED, parts...);
}

inline Status check_range(std::string_view field, std::int64_t value, std::int64_t least, std::int64_t most) {
  if (value >= least && value <= most) return {};
  return invalid(field, " is ", value, ", but must be from ", least, " to ", most);
}

// For an enumeration that starts at zero.
inline Status check_known(std::string_view field, std::int32_t value, std::int32_t last) {
  if (value >= 0 && value <= last) return {};
  return invalid(field, " is ", value, ", which is unknown: the values are 0 to ", last);
}

template <class T>
Status check_not_null(std::string_view field, T* pointer) {
  return pointer != nullptr ? Status{} : invalid(field, " is null");
}

}  // namespace caulk

#define CAULK_TRY(...)                                      \
  do {                                                      \
    const ::caulk::Status caulk_try_status = (__VA_ARGS__); \
    if (!caulk_try_status.ok()) return caulk_try_status;    \
  } while (false)
