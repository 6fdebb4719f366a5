#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "caulk/caulk.h"

namespace caulk::test {

// For EXPECT_TRUE: whether a call gave this status, and a message with this in it.
inline testing::AssertionResult refused(caulk_status status, caulk_status expected, std::string_view cause) {
  const std::string message = status != CAULK_OK ? caulk_last_error() : "";
  if (status == expected && message.find(cause) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "got " << status << " \"" << message << "\", not " << expected
                                     << " \"" << cause << "\"";
}

}  // namespace caulk::test
