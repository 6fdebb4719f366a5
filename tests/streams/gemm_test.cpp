// What only a real GPU can show of products: graphs, streams, and device memory.
#include <cstdlib>
#include <latch>
#include <memory>
#include <thread>
#include <vector>

#include "contract/heap.hpp"
#include "streams/graphs.hpp"
#include "support/gemm_rig.hpp"

namespace caulk::test {
namespace {

class GemmStreams : public GemmTest {
 protected:
  void SetUp() override {
    GemmTest::SetUp();
    if (!IsSkipped() && !is_real_gpu()) GTEST_SKIP() << "needs a GPU";
  }
};

TEST_P(GemmStreams, AGraphReplaysWithTheScalarsOfItsCapture) {
  for (const GemmTypes types : kGemmTypes) {
    const GemmCase c{.types = types,
                     .bias = CAULK_GEMM_BIAS_PER_COLUMN,
                     .activation = CAULK_ACTIVATION_SILU,
                     .alpha = 0.75,
                     .beta = -2};
    const GemmPlan plan(context(), c.desc(variant()));
    const GemmRig rig(context(), c, plan.info().workspace_bytes);
    const Stream stream = make_stream();
    caulk_gemm_args args = rig.args;
    args.stream = stream.get();
    const Replay replay = capture(stream, [&] { caulk::check(caulk_gemm(plan.get(), &args)); });
    args.alpha = 100;
    args.beta = 0;
    caulk::check(caulk_gemm(plan.get(), &args));
    ASSERT_EQ(CAULK_GPU(GraphLaunch)(replay.get(), stream.get()), kSuccess);
    ASSERT_EQ(CAULK_GPU(StreamSynchronize)(stream.get()), kSuccess);
    rig.expect_right();
  }
}

// Only a fall in every one of several rounds counts, since other processes share the device's figure.
TEST_P(GemmStreams, DeviceMemoryAndTheHeapStayFlatOverAMillionChangingScalars) {
  const GemmCase c{.m = 8, .n = 8, .k = 8, .beta = 1};
  const GemmPlan plan(context(), c.desc(variant()));
  GemmRig rig(context(), c, plan.info().workspace_bytes);
  const Stream stream = make_stream();
  rig.args.stream = stream.get();
  const auto free_after = [&](int runs) {
    for (int i = 0; i < runs; ++i) {
      rig.args.alpha = 1 + 1e-6 * i;
      rig.args.beta = -1e-6 * i;
      plan.run(rig.args);
    }
    return free_bytes(stream);
  };
  bool was_flat = false;
  for (int round = 0; round < 4 && !was_flat; ++round) {
    const std::size_t free_before = free_after(10000);
    const int64_t heap_before = heap_bytes();
    was_flat = free_after(1000000) >= free_before;
    EXPECT_LT(heap_bytes() - heap_before, 64 << 10);
  }
  EXPECT_TRUE(was_flat);
  rig.expect_right();
}

CAULK_TEST_ON(every_gemm_variant, GemmStreams);

// Nothing has been planned when the threads start, so they also race to open the vendor's library.
void multiply_from_eight_threads(const Context& context) {
  constexpr int kThreads = 8;
  std::latch ready(kThreads);
  std::vector<std::jthread> threads(kThreads);
  for (int t = 0; t < kThreads; ++t) {
    threads[t] = std::jthread([&, t] {
      const GemmCase c{.types = kGemmTypes[t % kGemmTypes.size()],
                       .m = 64,
                       .n = 96,
                       .k = 32,
                       .alpha = t % 2 == 0 ? 1.0 : -2.0,
                       .integers = true};
      GemmRig rig(context, c, int64_t{33} << 20);
      const Stream stream = make_stream();
      rig.args.stream = stream.get();
      ready.arrive_and_wait();
      const GemmPlan plan(context, c.desc(nullptr));
      for (int i = 0; i < 50; ++i) plan.run(rig.args);
      EXPECT_EQ(CAULK_GPU(StreamSynchronize)(stream.get()), kSuccess);
      rig.expect_right();
    });
  }
}

class FirstGemm : public TargetTest {};

TEST_P(FirstGemm, FromEightThreadsAtOnceInFreshProcessesIsExact) {
  if (!is_real_gpu()) GTEST_SKIP() << "needs a GPU";
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // each child runs this program anew
  for (int process = 0; process < 4; ++process) {
    EXPECT_EXIT((multiply_from_eight_threads(context()), std::exit(HasFailure() ? 1 : 0)),
                testing::ExitedWithCode(0), "");
  }
}

CAULK_TEST_ON(every_device, FirstGemm);

}  // namespace
}  // namespace caulk::test
