// What docs/memory.md promises of plans and runs.
#include <algorithm>
#include <filesystem>
#include <latch>
#include <memory>
#include <thread>
#include <vector>

#include "contract/heap.hpp"
#include "support/refusal.hpp"
#include "support/rnn_test.hpp"

namespace caulk::test {
namespace {

class Contract : public RnnTest {
 protected:
  [[nodiscard]] Scenario typical() const {
    return {.dtype = best_dtype(),
            .hidden = 21,
            .layers = 2,
            .steps = 9,
            .batch = 5,
            .direction = CAULK_RNN_BIDIRECTIONAL};
  }
  [[nodiscard]] caulk_rnn_plan_info info_of(const Scenario& s) const {
    return RnnPlan(context(), s.desc(variant())).info();
  }
};

TEST_P(Contract, TheSameBitsWhateverScratchHolds) {
  const Scenario s = typical();
  Rig rig(context(), variant(), s, draw_inputs(s));
  const Results first = rig.run();
  for (const std::byte fill : {std::byte{0}, std::byte{0x7B}}) {
    for (Guarded* buffer : {&rig.saved, &rig.forward_workspace, &rig.backward_workspace}) buffer->fill(fill);
    EXPECT_EQ(rig.run(), first);
  }
}

TEST_P(Contract, BackwardTwiceOverOneForwardGivesTheSameBits) {
  for (const caulk_rnn_mode mode : {CAULK_RNN_TRAINING, CAULK_RNN_TRAINING_LEAN}) {
    const Scenario s{.dtype = best_dtype(), .input = 5, .hidden = 5, .steps = 2, .mode = mode};
    Rig rig(context(), variant(), s, draw_inputs(s));
    const Results first = rig.run();
    rig.run_backward();
    EXPECT_EQ(rig.results(), first);
  }
}

TEST_P(Contract, BackwardMayUseAnotherVariantThanForward) {
  Scenario s = typical();
  s.dtype = CAULK_F16;
  const Inputs inputs = draw_inputs(s);
  const RnnPlan last(context(), s.desc(context().rnn_variants().back().c_str()));
  const Guarded workspace(context(), last.info().backward_workspace_bytes);
  Rig rig(context(), variant(), s, inputs);
  ASSERT_EQ(rig.plan.info().saved_row_bytes, last.info().saved_row_bytes);
  rig.plan.forward(rig.forward);
  rig.backward.workspace = workspace.data();
  rig.backward.workspace_bytes = workspace.bytes();
  last.backward(rig.backward);
  expect_close(rig.results(), run_reference(s, inputs), s.tolerance());
}

TEST_P(Contract, APlanOutlivesItsContext) {
  const Scenario s = typical();
  const Inputs inputs = draw_inputs(s);
  Rig rig(context(), variant(), s, inputs);
  rig.plan = RnnPlan(Context(GetParam().backend, GetParam().device), s.desc(variant()));
  expect_close(rig.run(), run_reference(s, inputs), s.tolerance());
}

TEST_P(Contract, ACapIsMetOrTheLeastIsNamed) {
  for (const caulk_rnn_mode mode : {CAULK_RNN_INFERENCE, CAULK_RNN_TRAINING, CAULK_RNN_TRAINING_LEAN}) {
    Scenario s = typical();
    s.mode = mode;
    const auto most_bytes = [&] {
      return std::max(info_of(s).forward_workspace_bytes, info_of(s).backward_workspace_bytes);
    };
    const int64_t least = least_scratch(s);
    const int64_t uncapped = most_bytes();
    EXPECT_LT(least, uncapped);
    for (const int64_t cap : {least, least + 5000, uncapped - 1}) {
      s.max_scratch_bytes = cap;
      EXPECT_LE(most_bytes(), cap);
      check(s);
    }
    s.max_scratch_bytes = least - 1;
    const caulk_rnn_desc desc = s.desc(variant());
    EXPECT_TRUE(
        refused(caulk_rnn_check(context().get(), &desc), CAULK_INSUFFICIENT_MEMORY, std::to_string(least)));
  }
}

TEST_P(Contract, InferenceScratchStopsGrowingWithTheSteps) {
  Scenario s{.dtype = CAULK_F16,
             .input = 500,
             .hidden = 500,
             .steps = 20758,
             .batch = 16,
             .mode = CAULK_RNN_INFERENCE};
  if (!takes(s)) s.hidden = 100;
  const int64_t bytes = info_of(s).forward_workspace_bytes;
  EXPECT_LT(bytes, 350 << 20);
  s.steps *= 1000;
  EXPECT_EQ(info_of(s).forward_workspace_bytes, bytes);
}

TEST_P(Contract, LeanTrainingSavesUnderHalf) {
  const int64_t fast = info_of({.dtype = CAULK_F16, .hidden = 128}).saved_row_bytes;
  const int64_t lean =
      info_of({.dtype = CAULK_F16, .hidden = 128, .mode = CAULK_RNN_TRAINING_LEAN}).saved_row_bytes;
  EXPECT_EQ(fast, 14 * 128);
  EXPECT_EQ(lean, 6 * 128);
}

int64_t count_threads() { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); }

TEST_P(Contract, FourThreadsShareAPlanWhileMemoryAndThreadsStayFlat) {
  constexpr int kThreads = 4;
  const int calls = is_slow() ? 200 : 10000;
  const Scenario s{.dtype = best_dtype(), .steps = 6, .mode = CAULK_RNN_INFERENCE};
  const Inputs inputs = draw_inputs(s);
  const RnnPlan shared(context(), s.desc(variant()));
  std::vector<std::unique_ptr<Rig>> rigs(kThreads);
  for (auto& rig : rigs) rig = std::make_unique<Rig>(context(), variant(), s, inputs);

  std::latch warm(kThreads + 1);
  std::latch measured(1);
  std::latch done(kThreads + 1);
  std::latch measured_again(1);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (const auto& rig : rigs) {
    threads.emplace_back([&, &args = rig->forward] {
      const auto call = [&](int count) {
        for (int i = count - 1; i >= 0; --i) {
          args.steps = s.steps - i % s.steps;
          EXPECT_EQ(caulk_rnn_forward(shared.get(), &args), CAULK_OK) << caulk_last_error();
        }
      };
      call(calls / kThreads / 5);
      warm.count_down();
      measured.wait();
      call(calls / kThreads);
      done.count_down();
      measured_again.wait();
    });
  }
  warm.arrive_and_wait();
  const int64_t threads_before = count_threads();
  const int64_t heap_before = heap_bytes();
  measured.count_down();
  done.arrive_and_wait();
  EXPECT_LT(heap_bytes() - heap_before, 64 << 10);  // under 7 bytes a call
  EXPECT_EQ(count_threads(), threads_before);
  measured_again.count_down();
  threads.clear();

  const Results alone = run(s, inputs);
  for (const auto& rig : rigs) EXPECT_EQ(rig->results(), alone);
}

CAULK_TEST_ON(every_rnn_variant, Contract);

}  // namespace
}  // namespace caulk::test
