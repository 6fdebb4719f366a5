// Reads the element types of a description.
#pragma once

#include "base/dtype.hpp"
#include "base/status.hpp"

namespace caulk {

inline Status check_real_type(const char* field, caulk_dtype dtype, const char* operation) {
  CAULK_TRY(check_known(field, dtype, CAULK_C128));
  return dtype <= CAULK_F64 ? Status{} : unsupported(field, " is complex, but ", operation, " is real");
}

// For a type that has passed that check.
inline Dtype dtype_or(caulk_dtype given, Dtype fallback) {
  return given == CAULK_DTYPE_DEFAULT ? fallback : static_cast<Dtype>(given);
}

}  // namespace caulk
