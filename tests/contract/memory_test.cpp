// The memory contract, for every operation and variant.
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "contract/heap.hpp"
#include "contract/ledger.hpp"
#include "contract/problems.hpp"
#include "contract/tracer.hpp"
#include "support/targets.hpp"

namespace caulk::test {
namespace {

using std::int64_t;
using ContextHandle = Guard<caulk_context*, caulk_context_destroy>;
using BufferHandle = Guard<caulk_buffer*, caulk_buffer_destroy>;

constexpr int64_t kTiny = 6;

// The simulation keeps its threads' stacks, so there LeakSanitizer alone judges the heap.
std::array<int64_t, 2> live_objects() {
  return {hardware() == Hardware::kSimulated ? 0 : heap_ledger.live.load(), device_ledger.live};
}

class Memory : public TargetTest {
 protected:
  void SetUp() override {
    TargetTest::SetUp();
    if (IsSkipped()) return;
    if (is_real_gpu() && &trace_driver != nullptr) tracer_ = trace_driver();
    arena_.emplace(context());
    if (!draw_planned(context(), kTiny)) GTEST_SKIP() << caulk_last_error();
  }

  [[nodiscard]] const Arena& arena() const { return arena_.value(); }  // NOLINT(bugprone-unchecked-*)

  [[nodiscard]] bool is_counted() const { return !is_real_gpu() || tracer_ != nullptr; }

  static caulk_status open(ContextHandle& context, int64_t threads) {
    const caulk_context_desc desc{sizeof(desc), GetParam().backend, GetParam().device, threads};
    return caulk_context_create(&desc, context.put());
  }

  // The next problem that the variant takes. Null if it seems to take none.
  std::unique_ptr<Problem> draw_planned(const caulk_context* context, int64_t size) {
    for (int attempt = 0; attempt < 500; ++attempt) {
      std::unique_ptr<Problem> problem = draw_problem(GetParam().operation, variant(), ++seed_, size);
      const caulk_status status = problem->plan(context);
      if (status == CAULK_UNSUPPORTED) continue;
      check(status);
      return problem;
    }
    return nullptr;
  }
  std::unique_ptr<Problem> draw_planned(const Context& context, int64_t size) {
    return draw_planned(context.get(), size);
  }

  void fail_each_call(Ledger& ledger, bool runs);

 private:
  std::shared_ptr<void> tracer_;
  std::optional<Arena> arena_;
  std::uint32_t seed_ = 0;
};

// Each is a plan's first run.
TEST_P(Memory, RunsNeitherAllocateNorWait) {
  if (!is_counted()) GTEST_SKIP() << "needs CUPTI";
  if (hardware() == Hardware::kSimulated) GTEST_SKIP() << "the simulation itself allocates";
  const bool is_cpu = GetParam().backend == CAULK_BACKEND_CPU;
  const auto counts = [&]() -> std::array<int64_t, 4> {
    return {heap_ledger.allocations, is_cpu ? malloc_calls() : 0, device_ledger.allocations,
            device_ledger.waits};
  };
  const auto at_first = counts();
  Buffer(context(), 1).write(std::vector<std::byte>(1));
  ASSERT_GT(counts()[0], at_first[0]);
  ASSERT_TRUE(is_cpu || (counts()[2] > at_first[2] && counts()[3] > at_first[3]));

  ContextHandle threaded;
  check(open(threaded, 3));
  for (int turn = 0; turn < (is_cpu ? 30 : 150); ++turn) {
    const auto problem = draw_planned(threaded.get(), turn % 3 != 0 ? 40 : (is_cpu ? 80 : 250));
    const auto before = counts();
    const caulk_status status = problem->run(arena());
    const auto after = counts();
    ASSERT_EQ(status, CAULK_OK) << caulk_last_error();
    ASSERT_EQ(after, before) << "new, malloc, device allocations and waits, in turn " << turn;
  }
}

// An operation's variants share the cycles.
TEST_P(Memory, AHundredThousandCyclesLeaveNothing) {
  if (!is_counted()) GTEST_SKIP() << "needs CUPTI";
  const int cycles = is_instrumented() ? 24 : 100'000 / GetParam().variants + 1;
  const auto cycle = [&](int count) {
    for (int turn = 0; turn < count; ++turn) {
      ContextHandle context;
      check(open(context, turn % 64 == 0 ? 2 : 1));
      check(draw_planned(context.get(), kTiny)->run(arena()));
    }
    check(caulk_buffer_read(arena().outputs.get(), 0, nullptr, 0, nullptr));
  };
  // The vendor's caches fill up meanwhile.
  cycle(cycles / 4);
  const auto live = live_objects();
  const int64_t bytes = heap_bytes();
  cycle(cycles - cycles / 4);
  EXPECT_EQ(live_objects(), live);
  RecordProperty("heap_growth", std::to_string(heap_bytes() - bytes));
  if (!is_instrumented()) {
    EXPECT_LT(heap_bytes() - bytes, 16 * cycles + (16 << 10));  // the least allocation takes 32
  }
}

// A failure may be harmless, as of a request for a better algorithm. Either way a second try works.
void Memory::fail_each_call(Ledger& ledger, bool runs) {
  for (int turn = 0; turn < (is_slow() ? 2 : 8); ++turn) {
    const auto problem = draw_planned(context(), kTiny);
    check(problem->run(arena()));
    problem->destroy_plan();
    const auto live = live_objects();
    int64_t call = 1;
    for (bool has_failed = true; has_failed; ++call) {
      ContextHandle context;
      BufferHandle buffer;
      const auto attempt = [&] {
        caulk_status status = context ? CAULK_OK : open(context, 3);
        if (status == CAULK_OK && !buffer) status = caulk_buffer_create(context.get(), 64, buffer.put());
        if (status == CAULK_OK && !problem->has_plan()) status = problem->plan(context.get());
        return status == CAULK_OK && runs ? problem->run(arena()) : status;
      };
      static_cast<void>(caulk_gemm(nullptr, nullptr));
      const std::string stale = caulk_last_error();
      ledger.calls_until_failure = call;
      const caulk_status status = attempt();
      has_failed = ledger.calls_until_failure.exchange(0) == 0;
      if (status != CAULK_OK) {
        ASSERT_TRUE(has_failed) << caulk_last_error();
        ASSERT_NE(caulk_last_error(), stale);
        const bool is_of_memory = status == CAULK_INSUFFICIENT_MEMORY;
        ASSERT_TRUE(is_of_memory || (&ledger == &device_ledger && status >= CAULK_NO_DEVICE))
            << "call " << call << ": " << caulk_last_error();
      }
      ASSERT_TRUE(status != CAULK_OK || !has_failed || &ledger == &device_ledger) << "call " << call;
      ASSERT_EQ(attempt(), CAULK_OK) << "after call " << call << ": " << caulk_last_error();
      problem->destroy_plan();
    }
    ASSERT_GT(call, 4);
    ASSERT_EQ(live_objects(), live);
  }
}

TEST_P(Memory, EachAllocationMayFail) {
  if (!is_counted()) GTEST_SKIP() << "needs CUPTI";
  fail_each_call(heap_ledger, false);
}

TEST_P(Memory, EachVendorCallMayFail) {
  if (hardware() != Hardware::kMadeUp) GTEST_SKIP() << "only a made-up vendor fails on request";
  fail_each_call(device_ledger, true);
}

TEST_P(Memory, ObjectsMayGoInAnyOrder) {
  std::array order{0, 1, 2, 3};
  std::optional<std::array<int64_t, 2>> live;
  do {
    {
      ContextHandle context;
      BufferHandle buffer;
      check(open(context, 2));
      check(caulk_buffer_create(context.get(), 64, buffer.put()));
      const std::array problems{draw_planned(context.get(), kTiny), draw_planned(context.get(), kTiny)};
      const std::array<std::function<void()>, 4> destroy{[&] { context.reset(); }, [&] { buffer.reset(); },
                                                         [&] { problems[0]->destroy_plan(); },
                                                         [&] { problems[1]->destroy_plan(); }};
      for (const int object : order) {
        destroy.at(object)();
        for (const auto& problem : problems) check(problem->has_plan() ? problem->run(arena()) : CAULK_OK);
        check(buffer ? caulk_buffer_write(buffer.get(), 0, order.data(), sizeof(order), nullptr) : CAULK_OK);
      }
    }
    if (!is_counted()) continue;
    EXPECT_EQ(live_objects(), live.value_or(live_objects()));
    live = live_objects();
  } while (std::ranges::next_permutation(order).found);
}

// Made before anything of the vendor's, so destroyed after all of it.
struct {
  ContextHandle context;
  BufferHandle buffer;
  std::unique_ptr<Problem> problem;
} survivors;

TEST_P(Memory, ObjectsMayGoAsTheProcessExits) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto leave_and_exit = [&] {
    check(open(survivors.context, 2));
    check(caulk_buffer_create(survivors.context.get(), 64, survivors.buffer.put()));
    survivors.problem = draw_planned(survivors.context.get(), kTiny);
    std::exit(survivors.problem->run(arena()));
  };
  EXPECT_EXIT(leave_and_exit(), testing::ExitedWithCode(CAULK_OK), "^$");
}

CAULK_TEST_ON(every_variant, Memory);

}  // namespace
}  // namespace caulk::test
