// Weights that are packed once, for many runs.
#include <algorithm>
#include <cstddef>
#include <memory>
#include <thread>
#include <vector>

#include "support/refusal.hpp"
#include "support/rnn_test.hpp"

namespace caulk::test {
namespace {

class Prepared : public RnnTest {
 protected:
  [[nodiscard]] Scenario typical() const {
    return {.dtype = best_dtype(),
            .hidden = 21,
            .layers = 3,
            .steps = 5,
            .batch = 3,
            .direction = CAULK_RNN_BIDIRECTIONAL,
            .prepares_weights = true};
  }

  [[nodiscard]] std::unique_ptr<Rig> rig_of(const Scenario& s, const Inputs& inputs) const {
    return std::make_unique<Rig>(context(), variant(), s, inputs);
  }

  // Runs a rig's arrays through another's plan and prepared weights.
  static Results run_with(const Rig& owner, Rig& rig) {
    rig.forward.prepared = rig.backward.prepared = owner.forward.prepared;
    owner.plan.forward(rig.forward);
    owner.plan.backward(rig.backward);
    return rig.results();
  }
};

TEST_P(Prepared, GiveTheBitsOfAnOrdinaryRun) {
  for (const caulk_rnn_cell cell : kCells) {
    for (const caulk_rnn_mode mode : {CAULK_RNN_INFERENCE, CAULK_RNN_TRAINING, CAULK_RNN_TRAINING_LEAN}) {
      // At 32 an ordinary run borrows some of the caller's matrices.
      for (const int64_t hidden : {21, 32}) {
        Scenario s = typical();
        s.cell = cell;
        s.mode = mode;
        s.input = s.hidden = hidden;
        s.layers = 2;
        s.steps = 2;
        if (!accepts(s)) continue;
        const Results prepared = check(s);
        s.prepares_weights = false;
        EXPECT_EQ(run(s, draw_inputs(s)), prepared) << s;
      }
    }
  }
}

// More entries than one launch packs.
TEST_P(Prepared, HoldAManyLayeredNetwork) {
  Scenario s = typical();
  s.layers = 9;
  s.hidden = 4;
  s.steps = 2;
  s.mode = CAULK_RNN_INFERENCE;
  const Results prepared = check(s);
  s.prepares_weights = false;
  EXPECT_EQ(run(s, draw_inputs(s)), prepared);
}

TEST_P(Prepared, AreACopyThatRunsLeaveAlone) {
  Scenario s = typical();
  s.input = s.hidden = 32;
  s.layers = 1;
  const Inputs inputs = draw_inputs(s);
  const auto rig = rig_of(s, inputs);

  const RnnFlatLayout layout(s.desc(nullptr));
  Values flat;
  for (const Tensors& entry : inputs.weights) {
    for (const Values& tensor : entry) flat.insert(flat.end(), tensor.begin(), tensor.end());
  }
  Guarded given(context(), s.dtype, flat);
  const RnnPreparedWeights owned(context(), rig->plan,
                                 layout.weights(given.data(), CAULK_RNN_FLAT_PYTORCH).data());
  given.fill(kUnwritten);

  const Bytes before = rig->prepared.contents();
  const Results first = rig->run();
  EXPECT_EQ(rig->prepared.contents(), before);
  rig->forward.prepared = rig->backward.prepared = owned.get();
  EXPECT_EQ(rig->run(), first);
}

TEST_P(Prepared, TakeNewValuesInTheSamePlace) {
  Scenario s = typical();
  const auto old = rig_of(s, draw_inputs(s));
  s.seed = 2;
  const auto rig = rig_of(s, draw_inputs(s));
  const Results expected = rig->run();
  const caulk_rnn_prepared again =
      old->plan.prepare_weights(rig->weights.data(), old->prepared.data(), old->prepared.bytes());
  EXPECT_EQ(again.stamp, old->forward.prepared.stamp);
  EXPECT_EQ(run_with(*old, *rig), expected);
}

// The batches take each tile that a variant has.
TEST_P(Prepared, ServeEverySizeUpToThePlans) {
  const int64_t most_rows = is_real_gpu() ? 1100 : 9;
  for (const caulk_dtype dtype : {CAULK_F16, CAULK_F32}) {
    Scenario s{
        .dtype = dtype, .hidden = 21, .layers = 2, .steps = 3, .batch = most_rows, .prepares_weights = true};
    if (!accepts(s)) continue;
    const Inputs largest = draw_inputs(s);
    const auto owner = rig_of(s, largest);
    for (const int64_t batch :
         {int64_t{0}, int64_t{1}, int64_t{2}, most_rows / 4, most_rows / 8, most_rows}) {
      s.steps = 1 + batch % 3;
      s.spare_steps = 3 - s.steps;
      s.batch = batch;
      s.spare_batch = most_rows - batch;
      SCOPED_TRACE(s);
      Inputs inputs = draw_inputs(s);
      inputs.weights = largest.weights;
      expect_close(run_with(*owner, *rig_of(s, inputs)), run_reference(s, inputs), s.tolerance());
    }
  }
}

TEST_P(Prepared, ServeSeveralThreadsAtOnce) {
  const Scenario s = typical();
  const Inputs inputs = draw_inputs(s);
  const auto owner = rig_of(s, inputs);
  const Results expected = owner->run();
  std::vector<std::unique_ptr<Rig>> rigs(3);
  for (auto& rig : rigs) rig = rig_of(s, inputs);
  std::vector<std::jthread> threads;
  threads.reserve(rigs.size());
  for (const auto& rig : rigs) threads.emplace_back([&] { EXPECT_EQ(run_with(*owner, *rig), expected); });
}

TEST_P(Prepared, MayServeOnePassAlone) {
  Scenario s = typical();
  s.prepares_weights = false;
  const auto rig = rig_of(s, draw_inputs(s));
  const Results expected = rig->run();
  const RnnPreparedWeights owned(context(), rig->plan, rig->weights.data());
  rig->backward.weights = nullptr;
  rig->backward.prepared = owned.get();
  EXPECT_EQ(rig->run(), expected);
}

TEST_P(Prepared, OfAnotherPlanOrPlaceAreRefused) {
  const Scenario s = typical();
  const Inputs inputs = draw_inputs(s);
  const auto rig = rig_of(s, inputs);
  const auto twin = rig_of(s, inputs);
  const std::vector<Bytes> before = rig->snapshot();
  const auto refuses = [&](const char* cause, auto change) {
    caulk_rnn_forward_args forward = rig->forward;
    caulk_rnn_backward_args backward = rig->backward;
    change(forward);
    change(backward);
    EXPECT_TRUE(refused(caulk_rnn_forward(rig->plan.get(), &forward), CAULK_INVALID_ARGUMENT, cause));
    EXPECT_TRUE(refused(caulk_rnn_backward(rig->plan.get(), &backward), CAULK_INVALID_ARGUMENT, cause));
  };
  refuses("not written by this plan", [&](auto& args) { args.prepared = twin->forward.prepared; });
  refuses("not written by this plan", [&](auto& args) { args.prepared.data = twin->prepared.data(); });
  refuses("not written by this plan", [](auto& args) { args.prepared.stamp = 0; });
  refuses("not written by this plan", [](auto& args) { --args.prepared.bytes; });
  refuses("prepared.data is null", [](auto& args) { args.prepared.data = nullptr; });
  refuses("both given", [&](auto& args) { args.weights = rig->weights.data(); });
  refuses("workspace overlaps prepared", [&](auto& args) { args.workspace = rig->prepared.data(); });
  EXPECT_EQ(rig->snapshot(), before);
}

TEST_P(Prepared, AreNotWrittenFromBadArguments) {
  const Scenario s = typical();
  const auto rig = rig_of(s, draw_inputs(s));
  rig->prepared.fill(kUnwritten);
  caulk_rnn_prepared result{};
  const auto status_with = [&](auto change) {
    std::vector<caulk_rnn_weights> weights = rig->weights;
    caulk_rnn_prepare_args args{sizeof(args),          nullptr, weights.data(), rig->prepared.data(),
                                rig->prepared.bytes(), &result};
    change(args, weights.back());
    return caulk_rnn_prepare_weights(rig->plan.get(), &args);
  };
  const auto is_invalid = [&](const char* cause, auto change) {
    return refused(status_with(change), CAULK_INVALID_ARGUMENT, cause);
  };
  EXPECT_TRUE(refused(status_with([](auto& args, auto&) { --args.memory_bytes; }), CAULK_INSUFFICIENT_MEMORY,
                      "memory_bytes"));
  EXPECT_TRUE(is_invalid("memory is null", [](auto& args, auto&) { args.memory = nullptr; }));
  EXPECT_TRUE(is_invalid("memory is not aligned",
                         [&](auto& args, auto&) { args.memory = rig->prepared.data() - 4; }));
  EXPECT_TRUE(is_invalid("prepared is null", [](auto& args, auto&) { args.prepared = nullptr; }));
  EXPECT_TRUE(is_invalid("weights is null", [](auto& args, auto&) { args.weights = nullptr; }));
  EXPECT_TRUE(
      is_invalid("weights[5].recurrent is null", [](auto&, auto& last) { last.recurrent = nullptr; }));
  EXPECT_TRUE(is_invalid("weights[5].input overlaps memory",
                         [](auto& args, auto& last) { last.input = args.memory; }));
  EXPECT_EQ(result.data, nullptr);
  EXPECT_EQ(std::ranges::count(rig->prepared.contents(), kUnwritten), rig->prepared.bytes());
}

TEST_P(Prepared, AreUnknownToTheFirstReleasesStructs) {
  Scenario s = typical();
  s.prepares_weights = false;
  const auto rig = rig_of(s, draw_inputs(s));
  const Results expected = rig->run();
  rig->forward.struct_size = offsetof(caulk_rnn_forward_args, prepared);
  rig->backward.struct_size = offsetof(caulk_rnn_backward_args, prepared);
  rig->forward.prepared.stamp = rig->backward.prepared.stamp = 1;
  ASSERT_EQ(caulk_rnn_forward(rig->plan.get(), &rig->forward), CAULK_OK);
  ASSERT_EQ(caulk_rnn_backward(rig->plan.get(), &rig->backward), CAULK_OK);
  EXPECT_EQ(rig->results(), expected);

  caulk_rnn_plan_info info{.struct_size = offsetof(caulk_rnn_plan_info, prepared_bytes),
                           .prepared_bytes = -1};
  ASSERT_EQ(caulk_rnn_plan_get_info(rig->plan.get(), &info), CAULK_OK);
  EXPECT_EQ(info.deferred_bytes, rig->plan.info().deferred_bytes);
  EXPECT_EQ(info.prepared_bytes, -1);
}

CAULK_TEST_ON(every_rnn_variant, Prepared);

}  // namespace
}  // namespace caulk::test
