// What only a real GPU can show: graphs, streams, and device memory.
#include <array>
#include <memory>
#include <vector>

#include "streams/graphs.hpp"
#include "support/cholesky_rig.hpp"
#include "support/rnn_test.hpp"

namespace caulk::test {
namespace {

void enqueue(const RnnPlan& plan, Rig& rig, const Stream& stream) {
  rig.forward.stream = rig.backward.stream = stream.get();
  plan.forward(rig.forward);
  plan.backward(rig.backward);
}

class Streams : public RnnTest {
  void SetUp() override {
    RnnTest::SetUp();
    if (!IsSkipped() && !is_real_gpu()) GTEST_SKIP() << "needs a GPU";
  }
};

TEST_P(Streams, AFirstRunCanBeCapturedAndEachReplayReadsTheSeed) {
  Scenario s{.dtype = best_dtype(),
             .hidden = 40,
             .layers = 2,
             .steps = 3,
             .direction = CAULK_RNN_BIDIRECTIONAL,
             .lengths = {2, 1, 3},
             .dropout = {.probability = 0.5, .seed = 1},
             .seed_on_device = true};
  const Inputs inputs = draw_inputs(s);
  Rig rig(context(), variant(), s, inputs);
  const Stream stream = make_stream();
  const Replay replay = capture(stream, [&] { enqueue(rig.plan, rig, stream); });

  auto* seed = const_cast<std::uint64_t*>(rig.forward.dropout.device_seed);
  for (s.dropout.seed = 1; s.dropout.seed < 4; ++s.dropout.seed) {
    ASSERT_EQ(CAULK_GPU(MemcpyAsync)(seed, &s.dropout.seed, sizeof(*seed), CAULK_GPU(MemcpyHostToDevice),
                                     stream.get()),
              kSuccess);
    ASSERT_EQ(CAULK_GPU(GraphLaunch)(replay.get(), stream.get()), kSuccess);
    ASSERT_EQ(CAULK_GPU(StreamSynchronize)(stream.get()), kSuccess);
    EXPECT_EQ(rig.results(), run(s, inputs));
    expect_close(rig.results(), run_reference(s, inputs), s.tolerance());
  }
}

TEST_P(Streams, PreparingCanBeCapturedAndItsWeightsServeOtherStreams) {
  const Scenario s{.dtype = best_dtype(), .hidden = 40, .layers = 2, .prepares_weights = true};
  const Inputs inputs = draw_inputs(s);
  Rig owner(context(), variant(), s, inputs);
  const Results expected = owner.run();
  owner.prepared.fill(kUnwritten);
  const Stream first = make_stream();
  const Replay replay = capture(first, [&] {
    static_cast<void>(owner.plan.prepare_weights(owner.weights.data(), owner.prepared.data(),
                                                 owner.prepared.bytes(), first.get()));
  });
  ASSERT_EQ(CAULK_GPU(GraphLaunch)(replay.get(), first.get()), kSuccess);
  ASSERT_EQ(CAULK_GPU(StreamSynchronize)(first.get()), kSuccess);

  Rig rigs[] = {{context(), variant(), s, inputs}, {context(), variant(), s, inputs}};
  const Stream streams[] = {make_stream(), make_stream()};
  for (const int i : {0, 1}) {
    rigs[i].forward.prepared = rigs[i].backward.prepared = owner.forward.prepared;
    enqueue(owner.plan, rigs[i], streams[i]);
  }
  for (const int i : {0, 1}) {
    ASSERT_EQ(CAULK_GPU(StreamSynchronize)(streams[i].get()), kSuccess);
    EXPECT_EQ(rigs[i].results(), expected);
  }
}

TEST_P(Streams, LayersThatRunAtOnceCanBeCaptured) {
  const Scenario s{
      .dtype = best_dtype(), .hidden = 40, .layers = 3, .steps = 300, .dropout = {.probability = 0.2}};
  const Inputs inputs = draw_inputs(s);
  Rig rig(context(), variant(), s, inputs);
  const Stream stream = make_stream();
  const Replay replay = capture(stream, [&] { enqueue(rig.plan, rig, stream); });
  for (int i = 0; i < 3; ++i) ASSERT_EQ(CAULK_GPU(GraphLaunch)(replay.get(), stream.get()), kSuccess);
  ASSERT_EQ(CAULK_GPU(StreamSynchronize)(stream.get()), kSuccess);
  EXPECT_TRUE(rig.results() == run(s, inputs));
}

// With the largest batch, each run would fill the GPU by itself. So would the stack's layers, which run at
// once.
TEST_P(Streams, OnePlanServesManyAtOnce) {
  for (const auto& [steps, batch, layers] : {std::array{100, 24, 1}, {4, 600, 1}, {200, 8, 3}}) {
    Scenario s{.dtype = CAULK_F16, .hidden = 500, .layers = layers, .steps = steps, .batch = batch};
    if (!takes(s)) s.hidden = 120;
    const Inputs inputs = draw_inputs(s);
    const RnnPlan plan(context(), s.desc(variant()));
    std::vector<std::unique_ptr<Rig>> rigs(6);
    std::vector<Stream> streams(rigs.size());
    for (auto& rig : rigs) rig = std::make_unique<Rig>(context(), variant(), s, inputs);
    for (Stream& stream : streams) stream = make_stream();
    for (std::size_t i = 0; i < 5 * rigs.size(); ++i)
      enqueue(plan, *rigs[i % rigs.size()], streams[i % rigs.size()]);
    ASSERT_EQ(CAULK_GPU(DeviceSynchronize)(), kSuccess);
    const Results alone = run(s, inputs);
    for (const auto& rig : rigs) EXPECT_TRUE(rig->results() == alone);
  }
}

// Only a rise in every one of several rounds counts, since other processes share the figure.
TEST_P(Streams, DeviceMemoryStaysFlatAsTheStepsVary) {
  const Scenario s{.dtype = best_dtype(), .layers = 2, .steps = 6, .dropout = {.probability = 0.5}};
  Rig rig(context(), variant(), s, draw_inputs(s));
  const Stream stream = make_stream();
  const auto free_after = [&](int calls) {
    for (int i = 0; i < calls; ++i) {
      rig.forward.steps = rig.backward.steps = 1 + i % s.steps;
      enqueue(rig.plan, rig, stream);
    }
    return free_bytes(stream);
  };
  bool was_flat = false;
  for (int round = 0; round < 20 && !was_flat; ++round) {
    const std::size_t before = free_after(12);
    was_flat = free_after(5000) >= before;
  }
  EXPECT_TRUE(was_flat);
}

CAULK_TEST_ON(every_rnn_variant, Streams);

class CholeskyStreams : public CholeskyTest {};

TEST_P(CholeskyStreams, AFirstRunCanBeCaptured) {
  if (!is_real_gpu()) GTEST_SKIP() << "needs a GPU";
  const CholeskyCase c{.n = takes({.n = 70}) ? 70 : 6, .right_sides = 5};
  const CholeskyInputs inputs = draw_inputs(c);
  CholeskyRig rig(context(), variant(), c, inputs);
  const Stream stream = make_stream();
  rig.args.stream = stream.get();
  const Replay replay = capture(stream, [&] { rig.plan.factor(rig.args); });
  ASSERT_EQ(CAULK_GPU(GraphLaunch)(replay.get(), stream.get()), kSuccess);
  ASSERT_EQ(CAULK_GPU(StreamSynchronize)(stream.get()), kSuccess);
  for (int64_t index = 0; index < c.batch; ++index) expect_solved(c, inputs, rig.results(), index);
}

CAULK_TEST_ON(every_cholesky_variant, CholeskyStreams);

}  // namespace
}  // namespace caulk::test
