// What docs/cpu.md promises of threads and of the floating-point mode.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cfenv>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <set>
#include <thread>
#include <vector>

#include "contract/heap.hpp"
#include "contract/ledger.hpp"
#include "support/cholesky_rig.hpp"
#include "support/gemm_rig.hpp"
#include "support/refusal.hpp"
#include "support/rnn_test.hpp"

namespace caulk::test {
namespace {

constexpr int64_t kThreads = 3;

// Each has work enough for all the threads.
const Scenario kNetwork{.input = 48, .hidden = 48, .steps = 5, .batch = 37};
constexpr GemmCase kProduct{.m = 130, .n = 150, .k = 170};
constexpr CholeskyCase kFactoring{.n = 33, .batch = 51, .right_sides = 2};

// Does the tasks on the calling thread, from last to first.
struct BackwardPool {
  int64_t most_tasks = 0;

  static void parallel_for(void* pool, int64_t count, caulk_task task, void* work) {
    int64_t& most = static_cast<BackwardPool*>(pool)->most_tasks;
    most = std::max(most, count);
    while (count-- > 0) task(work, count);
  }
  Context context(int64_t threads = kThreads) { return Context(Threads{threads, parallel_for, this}); }
};

bool keeps_denormals() {
  const volatile float least = std::numeric_limits<float>::min();
  const volatile float half = least / 2;
  return half * 2 == least;
}

// Starts a thread for each task, which rounds upward.
void on_upward_threads(void* /*pool*/, int64_t count, caulk_task task, void* work) {
  std::vector<std::jthread> threads(count);
  for (int64_t i = 0; i < count; ++i) {
    threads[i] = std::jthread([=] {
      std::fesetround(FE_UPWARD);
      task(work, i);
      const volatile float tiny = 1e-20F;
      EXPECT_GT(1 + tiny, 1);
      EXPECT_TRUE(keeps_denormals());
    });
  }
}

Results run_network(const Context& context, const Scenario& s = kNetwork) {
  return run_caulk(context, nullptr, s, draw_inputs(s));
}

Values run_product(const Context& context, const GemmCase& c = kProduct) {
  const GemmPlan plan(context, c.desc(nullptr));
  const GemmRig rig(context, c, plan.info().workspace_bytes);
  plan.run(rig.args);
  return rig.result();
}

auto run_factoring(const Context& context, const CholeskyCase& c = kFactoring) {
  const CholeskyResults results = CholeskyRig(context, nullptr, c, draw_inputs(c)).run();
  return std::tuple(results.factors, results.x, results.statuses, results.log_determinants);
}

// `run` must divide its work, and give the bits of one thread in any order and on threads of our own.
// A network does so only within one chunk.
template <class Run>
void expect_the_bits_of_one_thread(Run run) {
  const auto alone = run(Context());
  BackwardPool pool;
  EXPECT_TRUE(run(pool.context()) == alone);
  EXPECT_EQ(pool.most_tasks, kThreads);
  EXPECT_TRUE(run(Context(Threads{kThreads})) == alone);
}

TEST(Threads, ShareANetwork) {
  Scenario ragged{.cell = CAULK_RNN_GRU,
                  .input = 90,
                  .hidden = 90,
                  .layers = 2,
                  .steps = 7,
                  .batch = 5,
                  .direction = CAULK_RNN_BIDIRECTIONAL,
                  .mode = CAULK_RNN_TRAINING_LEAN,
                  .lengths = {7, 7, 4, 2, 1},
                  .dropout = {.probability = 0.25},
                  .arrangement = Arrangement::kPacked};
  ragged.resets.assign(ragged.steps * ragged.batch, 0);
  ragged.resets[11] = 1;
  const Scenario projected{.dtype = CAULK_F16,
                           .input = 210,
                           .hidden = 130,
                           .projection = 70,
                           .steps = 9,
                           .batch = 7,
                           .accumulates = true,
                           .defers_weights = true};
  const Scenario one_step{.input = 400, .hidden = 120, .steps = 1, .batch = 2, .mode = CAULK_RNN_INFERENCE};
  for (const Scenario& s : {kNetwork, ragged, projected, one_step}) {
    SCOPED_TRACE(s);
    expect_the_bits_of_one_thread([&](const Context& context) { return run_network(context, s); });
  }
}

TEST(Threads, ShareTheDirectionsOfOneRow) {
  const Scenario s{.input = 50, .hidden = 50, .steps = 100, .batch = 1, .direction = CAULK_RNN_BIDIRECTIONAL};
  BackwardPool pool;
  const Results results = run_network(Context(Threads{kThreads}), s);
  expect_close(results, run_reference(s, draw_inputs(s)), s.tolerance());
  EXPECT_TRUE(run_network(pool.context(), s) == results);
  EXPECT_GT(pool.most_tasks, 1);
}

TEST(Threads, ShareAProduct) {
  const GemmCase wide{
      .m = 5, .n = 1500, .k = 100, .transpose_b = CAULK_TRANSPOSE, .bias = CAULK_GEMM_BIAS_PER_COLUMN};
  const GemmCase batch{.types = {CAULK_BF16},
                       .m = 40,
                       .n = 50,
                       .k = 40,
                       .batch = 25,
                       .beta = 1,
                       .shared = kB,
                       .in_place = true};
  for (const GemmCase& c : {kProduct, wide, batch}) {
    SCOPED_TRACE(c);
    expect_the_bits_of_one_thread([&](const Context& context) { return run_product(context, c); });
  }
}

TEST(Threads, ShareABatchOfFactorisations) {
  for (const CholeskyCase& c :
       {kFactoring, {.dtype = CAULK_F64, .n = 90, .batch = 4, .right_sides = 1, .is_in_place = true}}) {
    SCOPED_TRACE(c);
    expect_the_bits_of_one_thread([&](const Context& context) { return run_factoring(context, c); });
  }
}

TEST(Threads, AreNotAskedToShareLittleWork) {
  BackwardPool pool;
  run_network(pool.context(), {});
  run_product(pool.context(), {});
  run_factoring(pool.context(), {});
  EXPECT_EQ(pool.most_tasks, 0);
}

TEST(Threads, AreFewerUnderACap) {
  BackwardPool pool;
  const Context most = pool.context(CAULK_MAX_THREADS);
  Scenario s = kNetwork;
  s.max_scratch_bytes = RnnPlan(Context(), s.desc(nullptr)).info().backward_workspace_bytes;
  EXPECT_LE(RnnPlan(most, s.desc(nullptr)).info().backward_workspace_bytes, s.max_scratch_bytes);
  EXPECT_TRUE(run_network(most, s) == run_network(Context()));
  GemmCase c = kProduct;
  c.max_scratch_bytes = 600 << 10;
  EXPECT_LE(GemmPlan(most, c.desc(nullptr)).info().workspace_bytes, c.max_scratch_bytes);
  EXPECT_EQ(run_product(most, c), run_product(Context()));
  EXPECT_EQ(pool.most_tasks, 2);
}

TEST(Threads, KeepTheirFloatingPointModeAndWorkInTheCallers) {
  const Context upward(Threads{kThreads, on_upward_threads});
  EXPECT_TRUE(run_network(upward) == run_network(Context()));
  EXPECT_EQ(run_product(upward), run_product(Context()));
  EXPECT_TRUE(run_factoring(upward) == run_factoring(Context()));
  EXPECT_TRUE(keeps_denormals());
}

TEST(Threads, AllocateNothingInARun) {
  const Context context(Threads{kThreads});
  const Rig network(context, nullptr, kNetwork, draw_inputs(kNetwork));
  const GemmPlan plan(context, kProduct.desc(nullptr));
  const GemmRig product(context, kProduct, plan.info().workspace_bytes);
  const CholeskyRig factoring(context, nullptr, kFactoring, draw_inputs(kFactoring));
  const auto allocations = [] { return heap_ledger.allocations + malloc_calls(); };
  const int64_t before = allocations();
  ASSERT_GT(before, 0);
  network.plan.forward(network.forward);
  network.plan.backward(network.backward);
  plan.run(product.args);
  factoring.plan.factor(factoring.args);
  EXPECT_EQ(allocations(), before);
}

TEST(Threads, ThatCannotStartAreAStatus) {
  pthread_attr_t usual;
  pthread_attr_t impossible;
  ASSERT_EQ(pthread_getattr_default_np(&usual) | pthread_attr_init(&impossible), 0);
  ASSERT_EQ(
      pthread_attr_setstacksize(&impossible, std::size_t{1} << 62) | pthread_setattr_default_np(&impossible),
      0);
  const caulk_context_desc desc{.struct_size = sizeof(desc), .threads = kThreads};
  caulk_context* context = nullptr;
  const int64_t live = heap_ledger.live;
  EXPECT_EQ(caulk_context_create(&desc, &context), CAULK_DEVICE_ERROR);
  EXPECT_EQ(heap_ledger.live, live);
  EXPECT_EQ(context, nullptr);
  ASSERT_EQ(
      pthread_setattr_default_np(&usual) | pthread_attr_destroy(&usual) | pthread_attr_destroy(&impossible),
      0);
}

TEST(Threads, ServeSeveralCallersAtOnce) {
  const Context context(Threads{kThreads});
  const GemmPlan plan(context, kProduct.desc(nullptr));
  const Values alone = run_product(Context());
  std::vector<std::jthread> callers(3);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      const GemmRig rig(context, kProduct, plan.info().workspace_bytes);
      for (int i = 0; i < 5; ++i) plan.run(rig.args);
      EXPECT_EQ(rig.result(), alone);
    });
  }
}

std::set<std::filesystem::path> live_threads() {
  return {std::filesystem::directory_iterator("/proc/self/task"), {}};
}

TEST(Threads, LastAsLongAsAPlanOfTheirContext) {
  std::jthread([] {}).join();  // ThreadSanitizer starts one of its own with the first
  const std::set<std::filesystem::path> before = live_threads();
  const auto started = [&] {
    return std::ranges::count_if(live_threads(), [&](const auto& id) { return !before.contains(id); });
  };
  {
    const GemmPlan plan(Context(Threads{kThreads}), kProduct.desc(nullptr));
    EXPECT_EQ(started(), kThreads - 1);
    const GemmRig rig(Context(), kProduct, plan.info().workspace_bytes);
    plan.run(rig.args);
    EXPECT_EQ(rig.result(), run_product(Context()));
  }
  // A thread is still listed for a moment after it is joined.
  for (int i = 0; i < 1000 && started() > 0; ++i) usleep(1000);
  EXPECT_EQ(started(), 0);
}

TEST(Threads, AreNotWaitedForInAForkedChild) {
  auto context = std::make_unique<Context>(Threads{kThreads});
  const Values in_parent = run_product(*context);
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(60);
    const bool agrees = run_product(*context) == in_parent;
    context.reset();
    std::_Exit(agrees ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Threads, ABadCountIsNamed) {
  for (const int64_t count : {-1, CAULK_MAX_THREADS + 1}) {
    const caulk_context_desc desc{
        .struct_size = sizeof(desc), .backend = CAULK_BACKEND_CPU, .threads = count};
    caulk_context* context = nullptr;
    EXPECT_TRUE(refused(caulk_context_create(&desc, &context), CAULK_INVALID_ARGUMENT,
                        "threads is " + std::to_string(count)));
  }
}

}  // namespace
}  // namespace caulk::test
