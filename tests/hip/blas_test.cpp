// What the rest of the suite cannot see of hipBLASLt and rocBLAS: which is called, with what, and what is
// left.
#include "hip/stand_ins/blas.hpp"

#include <gmock/gmock.h>

#include <array>
#include <utility>

#include "support/gemm_rig.hpp"
#include "support/rnn_test.hpp"

namespace caulk::test {
namespace {

class AmdBlas : public RnnTest {
 protected:
  // Whether hipBLASLt and rocBLAS took any of a network's products.
  std::pair<bool, bool> libraries_of(const Scenario& s) const {
    ledger().hipblaslt_products = ledger().rocblas_products = 0;
    const Inputs inputs = draw_inputs(s);
    expect_close(run_caulk(context(), "stepwise", s, inputs), run_reference(s, inputs), s.tolerance());
    return {ledger().hipblaslt_products > 0, ledger().rocblas_products > 0};
  }

  static void multiply(const Context& context, const GemmCase& c, const char* variant,
                       caulk_stream stream = nullptr) {
    const GemmPlan plan(context, c.desc(variant));
    GemmRig rig(context, c, plan.info().workspace_bytes);
    rig.args.stream = stream;
    plan.run(rig.args);
    rig.expect_right();
  }
};

TEST_P(AmdBlas, AProductGoesToTheFirstThatTakesIt) {
  EXPECT_THAT(context().gemm_variants(), testing::ElementsAre("hipblaslt", "rocblas", "tiled"));
  const auto chosen = [&](const GemmCase& c) {
    return std::string(GemmPlan(context(), c.desc(nullptr)).info().variant);
  };
  EXPECT_EQ(chosen({}), "hipblaslt");
  EXPECT_EQ(chosen({.types = {CAULK_F64}}), "rocblas");
  EXPECT_EQ(chosen({.batch = 65536}), "tiled");
}

TEST_P(AmdBlas, ANetworksProductsFallBackInTheSameOrder) {
  EXPECT_EQ(libraries_of({.dtype = CAULK_F32}), std::pair(true, false));
  EXPECT_EQ(libraries_of({.dtype = CAULK_F64}), std::pair(false, true));
  EXPECT_EQ(libraries_of({.dtype = CAULK_BF16, .steps = 2, .batch = 3}), std::pair(true, true));
}

TEST_P(AmdBlas, EachCallHasItsOwnStream) {
  std::array<int, 2> streams{};
  for (const char* variant : {"hipblaslt", "rocblas"}) {
    for (int& stream : streams) {
      multiply(context(), {}, variant, &stream);
      EXPECT_EQ(ledger().last_stream, &stream);
    }
  }
}

TEST_P(AmdBlas, RocblasGetsWorkspaceOnlyWhereItRunsItsOwnKernels) {
  const bool is_gfx942 = GetParam().device == 1;
  multiply(context(), {.m = 8, .n = 8, .k = 1024}, "rocblas");
  EXPECT_EQ(ledger().last_workspace_bytes > 0, is_gfx942);
  multiply(context(), {.m = 8, .n = 8, .k = 8}, "rocblas");
  EXPECT_EQ(ledger().last_workspace_bytes, 0);
}

TEST_P(AmdBlas, EachCallThatFailsGivesAStatusAndLeavesNothing) {
  for (const char* variant : {"hipblaslt", "rocblas"}) {
    const int live = ledger().live_objects;
    int failures = 0;
    for (bool has_failed = true; has_failed; failures += has_failed ? 1 : 0) {
      ledger().calls_until_failure = failures + 1;
      has_failed = false;
      try {
        multiply(Context(GetParam().backend, GetParam().device),
                 {.batch = 2, .bias = CAULK_GEMM_BIAS_PER_COLUMN}, variant);
      } catch (const Error& error) {
        EXPECT_THAT(error.status(), testing::AnyOf(CAULK_DEVICE_ERROR, CAULK_INSUFFICIENT_MEMORY));
        has_failed = true;
      }
      EXPECT_EQ(has_failed, ledger().calls_until_failure.exchange(0) == 0) << "call " << failures;
      EXPECT_EQ(ledger().live_objects, live);
    }
    EXPECT_GE(failures, 5);
  }
}

CAULK_TEST_ON(every_device, AmdBlas);

}  // namespace
}  // namespace caulk::test
