// Tests that run once for each device, or for each variant of each, walking the library's own tables.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "caulk/caulk.hpp"
#include "support/operation.hpp"

namespace caulk::test {

// What stands behind the program's GPU back end.
enum class Hardware : std::uint8_t { kReal, kSimulated, kMadeUp };
Hardware hardware();

struct Target {
  std::string name;
  caulk_backend backend;
  int device;
  std::string variant;  // empty for the plan's own choice
  Operation operation = Operation::kRnn;
  int variants = 1;  // in the same table
};

inline void PrintTo(const Target& target, std::ostream* out) { *out << target.name; }

// A back end with no device has one entry, whose tests are skipped.
std::vector<Target> every_device();
std::vector<Target> every_rnn_variant();
std::vector<Target> every_cholesky_variant();
std::vector<Target> every_gemm_variant();
std::vector<Target> every_variant();

// Whether a sanitizer is watching.
[[nodiscard]] bool is_instrumented();

class TargetTest : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override;
  // A test whose every case was refused has shown nothing, so it is reported as skipped.
  void TearDown() override;

  // Gives back `is_taken`.
  bool count_case(bool is_taken) const {
    ++(is_taken ? taken_cases_ : refused_cases_);
    return is_taken;
  }

  [[nodiscard]] const Context& context() const { return *context_; }
  [[nodiscard]] static const char* variant() {
    return GetParam().variant.empty() ? nullptr : GetParam().variant.c_str();
  }
  [[nodiscard]] static bool is_real_gpu();
  // Sizes must stay small where this is set.
  [[nodiscard]] static bool is_slow();

 private:
  std::unique_ptr<Context> context_;
  mutable int taken_cases_ = 0, refused_cases_ = 0;
};

}  // namespace caulk::test

#define CAULK_TEST_ON(targets, Suite)                                              \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(::caulk::test::targets()), \
                           testing::PrintToStringParamName())
