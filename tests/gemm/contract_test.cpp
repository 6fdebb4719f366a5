// What docs/memory.md promises of products.
#include <latch>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "contract/heap.hpp"
#include "support/gemm_rig.hpp"

namespace caulk::test {
namespace {

class GemmContract : public GemmTest {};

TEST_P(GemmContract, TheSameBitsWhateverTheWorkspaceHolds) {
  const GemmCase c{{CAULK_F16}, 16, 16, is_slow() ? 600 : 20000};
  const GemmPlan plan(context(), c.desc(variant()));
  GemmRig rig(context(), c, plan.info().workspace_bytes);
  plan.run(rig.args);
  const Values first = rig.result();
  for (const std::byte fill : {std::byte{0}, std::byte{0x7B}}) {
    rig.workspace.fill(fill);
    plan.run(rig.args);
    EXPECT_EQ(rig.result(), first);
  }
}

TEST_P(GemmContract, ACapChangesNoBitOfALongSumOnTheCpu) {
  if (GetParam().backend != CAULK_BACKEND_CPU) GTEST_SKIP() << "needs the CPU";
  GemmCase c{.m = 50, .n = 70, .k = 3500};
  const Values uncapped = check(c);
  c.max_scratch_bytes = 23000;
  EXPECT_TRUE(check(c) == uncapped);
}

TEST_P(GemmContract, APlanMeetsItsCapOrNamesTheLeastThatItNeeds) {
  GemmCase c{.m = is_slow() ? 100 : 400,
             .n = 140,
             .k = 90,
             .batch = 2,
             .transpose_a = CAULK_TRANSPOSE,
             .beta = 1,
             .shared = kB};
  const Values uncapped = check(c);
  for (int64_t cap : {100000, 40000, 700, 1}) {
    c.max_scratch_bytes = cap;
    const caulk_gemm_desc desc = c.desc(variant());
    if (caulk_gemm_check(context().get(), &desc) == CAULK_INSUFFICIENT_MEMORY) {
      const std::string message = caulk_last_error();
      c.max_scratch_bytes = cap = std::stoll(message.substr(message.rfind(' ')));
      EXPECT_LT(cap, 40000) << message;
    }
    EXPECT_LE(GemmPlan(context(), c.desc(variant())).info().workspace_bytes, cap);
    const Values capped = check(c);
    if (GetParam().backend == CAULK_BACKEND_CPU) {
      EXPECT_TRUE(capped == uncapped);
    }
  }
}

TEST_P(GemmContract, AMillionRunsWithChangingScalarsLeaveTheHeapFlat) {
  if (is_real_gpu()) GTEST_SKIP() << "GemmStreams does this, and watches the device too";
  const int runs = is_slow() ? 300 : 1000000;
  const GemmCase c{.m = 2, .n = 3, .k = 4, .beta = 1};
  const GemmPlan plan(context(), c.desc(variant()));
  GemmRig rig(context(), c, plan.info().workspace_bytes);
  int64_t before = 0;
  for (int i = -10; i < runs; ++i) {
    if (i == 0) before = heap_bytes();
    rig.args.alpha = 1 + 1e-6 * i;
    rig.args.beta = -1e-6 * i;
    plan.run(rig.args);
  }
  EXPECT_EQ(heap_bytes(), before);
  rig.expect_right();
}

TEST_P(GemmContract, EightThreadsPlanAtOnceAndShareAPlan) {
  constexpr int kThreads = 8;
  const GemmCase c{.m = 24,
                   .n = 72,
                   .k = 40,
                   .bias = CAULK_GEMM_BIAS_PER_ROW,
                   .activation = CAULK_ACTIVATION_RELU,
                   .integers = true};
  const GemmPlan shared(Context(GetParam().backend, GetParam().device), c.desc(variant()));
  std::vector<std::unique_ptr<GemmRig>> rigs(kThreads);
  for (auto& rig : rigs) rig = std::make_unique<GemmRig>(context(), c, shared.info().workspace_bytes);
  std::latch ready(kThreads);
  std::vector<std::jthread> threads(kThreads);
  for (int t = 0; t < kThreads; ++t) {
    threads[t] = std::jthread([&, t, &args = rigs[t]->args] {
      args.alpha = t + 1;
      ready.arrive_and_wait();
      const GemmPlan own(context(), c.desc(variant()));
      for (int i = 0; i < (is_slow() ? 4 : 200); ++i) (i % 2 == 0 ? own : shared).run(args);
    });
  }
  threads.clear();
  for (const auto& rig : rigs) rig->expect_right();
}

CAULK_TEST_ON(every_gemm_variant, GemmContract);

}  // namespace
}  // namespace caulk::test
