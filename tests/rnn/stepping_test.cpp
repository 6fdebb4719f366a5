// caulk_rnn_step, and the Streamer over it.
#include <array>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "caulk/streamer.hpp"
#include "support/numbers.hpp"
#include "support/refusal.hpp"
#include "support/rnn_test.hpp"

namespace caulk::test {
namespace {

Values joined(const Inputs& inputs) {
  Values flat;
  for (const Tensors& entry : inputs.weights) {
    for (const Values& tensor : entry) flat.insert(flat.end(), tensor.begin(), tensor.end());
  }
  return flat;
}

caulk_rnn_desc for_steps(caulk_rnn_desc desc, caulk_dtype weight_dtype = CAULK_DTYPE_DEFAULT) {
  desc.mode = CAULK_RNN_STEPPING;
  desc.max_steps = 0;
  desc.weight_dtype = weight_dtype;
  return desc;
}

// Every array is guarded, and x and y are aligned to no more than their elements.
struct StepRig {
  StepRig(const Context& context, const caulk_rnn_desc& desc, const Scenario& scenario, const Inputs& inputs)
      : s(scenario),
        plan(context, desc),
        flat(context, s.dtype, joined(inputs)),
        memory(context, plan.info().prepared_bytes, CAULK_ALIGNMENT),
        workspace(context, plan.info().prepared_forward_workspace_bytes, CAULK_ALIGNMENT),
        x(context, s.dtype, inputs.x, bytes_of(s.dtype)),
        y(context, s.steps * s.batch * s.output() * bytes_of(s.dtype), bytes_of(s.dtype)),
        h(context, s.state_dtype(), inputs.h_initial),
        c(context, s.state_dtype(), inputs.c_initial),
        prepared(plan.prepare_weights(RnnFlatLayout(desc).weights(flat.data(), CAULK_RNN_FLAT_PYTORCH).data(),
                                      memory.data(), memory.bytes())) {
    flat.fill(kUnwritten);
  }

  [[nodiscard]] caulk_rnn_step_args args(int64_t step) const {
    return {sizeof(caulk_rnn_step_args),
            nullptr,
            s.batch,
            prepared,
            x.data() + step * (x.bytes() / s.steps),
            y.data() + step * (y.bytes() / s.steps),
            h.data(),
            c.data(),
            workspace.data(),
            workspace.bytes()};
  }

  Results run(uint64_t first_frame) {
    for (int64_t step = 0; step < s.steps; ++step) {
      caulk_rnn_step_args one = args(step);
      one.frame = first_frame + step;
      workspace.fill(kUnwritten);
      plan.step(one);
    }
    for (const Guarded* buffer : {&memory, &workspace}) buffer->check_guards();
    Results results{{"y", y.values(s.dtype)}, {"h_final", h.values(s.state_dtype())}};
    if (s.c_width() != 0) results["c_final"] = c.values(s.state_dtype());
    return results;
  }

  Scenario s;
  RnnPlan plan;
  Guarded flat, memory, workspace, x, y, h, c;
  caulk_rnn_prepared prepared;
};

class Stepping : public RnnTest {
 protected:
  static bool is_cpu() { return GetParam().backend == CAULK_BACKEND_CPU; }

  [[nodiscard]] Scenario typical() const {
    return {.dtype = best_dtype(), .layers = 2, .steps = 3, .mode = CAULK_RNN_INFERENCE, .wide_states = true};
  }

  // Narrow weights must give what the reference does with the rounded ones.
  void check_steps(const Scenario& s, caulk_dtype weight_dtype = CAULK_DTYPE_DEFAULT) const {
    if (!accepts(s)) return;
    SCOPED_TRACE(s);
    Inputs inputs = draw_inputs(s);
    const caulk_rnn_desc desc = for_steps(s.desc(variant()), weight_dtype);
    const Results results = StepRig(context(), desc, s, inputs).run(0);
    if (is_cpu()) {
      EXPECT_EQ(StepRig(context(), desc, s, inputs).run(1), results);
    }
    for (Tensors& entry : inputs.weights) {
      for (const Tensor matrix : {kInputMatrix, kRecurrentMatrix, kProjection}) {
        if (weight_dtype != CAULK_DTYPE_DEFAULT && !entry[matrix].empty())
          entry[matrix] = Guarded(context(), weight_dtype, entry[matrix]).values(weight_dtype);
      }
    }
    expect_close(results, run_reference(s, inputs), s.tolerance());
  }

  // The sizes take every width of a panel, ragged edges, and more rows than one block.
  void check_sizes(Scenario s, caulk_dtype weight_dtype) const {
    constexpr std::array<std::array<int64_t, 3>, 7> kSizes{
        {{1, 16, 1}, {3, 1, 1}, {70, 37, 1}, {9, 48, 1}, {5, 16, 2}, {70, 21, 7}, {2, 32, 50}}};
    for (const auto [input, hidden, batch] : std::span(kSizes).first(is_cpu() ? 7 : 2)) {
      s.input = input;
      s.hidden = hidden;
      s.batch = is_cpu() ? batch : 3;
      s.projection = s.cell == CAULK_RNN_LSTM && input % 2 == 1 ? hidden / 3 : 0;
      s.biased = input != 9;
      s.spare_batch = input % 3;
      check_steps(s, weight_dtype);
    }
  }
};

TEST_P(Stepping, AgreesWithTheReference) {
  Scenario s = typical();
  for (const caulk_rnn_cell cell : kCells) {
    s.cell = cell;
    check_sizes(s, CAULK_DTYPE_DEFAULT);
  }
}

TEST_P(Stepping, TakesALargeNetwork) {
  if (is_slow()) GTEST_SKIP() << "too large for this device";
  Scenario s = typical();
  s.input = 100;
  s.hidden = 300;
  for (const caulk_rnn_cell cell : {CAULK_RNN_LSTM, CAULK_RNN_GRU}) {
    s.cell = cell;
    s.wide_states = cell == CAULK_RNN_LSTM;
    check_steps(s);
  }
}

TEST_P(Stepping, TakesEveryTypeAndASkippedInput) {
  for (const caulk_dtype dtype : kDtypes) {
    Scenario s = typical();
    s.dtype = dtype;
    s.batch = 1;
    check_steps(s);
    s.skips_input = true;
    s.input = s.hidden;
    check_steps(s);
  }
}

TEST_P(Stepping, RoundsOnlyTheMatricesToAWeightDtype) {
  Scenario s = typical();
  s.dtype = CAULK_F32;
  if (!is_cpu()) {
    const caulk_rnn_desc desc = for_steps(s.desc(nullptr), CAULK_F16);
    EXPECT_TRUE(refused(caulk_rnn_check(context().get(), &desc), CAULK_UNSUPPORTED, "is for the CPU"));
    return;
  }
  for (const caulk_dtype weight_dtype : {CAULK_F16, CAULK_BF16}) {
    for (const caulk_rnn_cell cell : {CAULK_RNN_LSTM, CAULK_RNN_GRU}) {
      s.cell = cell;
      check_sizes(s, weight_dtype);
    }
  }
}

TEST_P(Stepping, RefusesDescriptionsThatCannotStep) {
  const auto refuses = [&](caulk_status status, const char* cause,
                           const std::function<void(caulk_rnn_desc&)>& spoil) {
    caulk_rnn_desc desc = for_steps(Scenario{}.desc(variant()));
    spoil(desc);
    EXPECT_TRUE(refused(caulk_rnn_check(context().get(), &desc), status, cause));
  };
  refuses(CAULK_INVALID_ARGUMENT, "starts from the last frame",
          [](auto& d) { d.direction = CAULK_RNN_BIDIRECTIONAL; });
  refuses(CAULK_INVALID_ARGUMENT, "weight_dtype is fp64", [](auto& d) { d.weight_dtype = CAULK_F64; });
  refuses(CAULK_UNSUPPORTED, "takes no ensemble", [](auto& d) {
    d.members = 2;
    d.max_batch = 4;
  });
  refuses(CAULK_UNSUPPORTED, "only a stepping plan", [](auto& d) {
    d.mode = CAULK_RNN_INFERENCE;
    d.weight_dtype = CAULK_F16;
  });
}

TEST_P(Stepping, RefusesBadArgumentsAndWritesNothing) {
  const Scenario s = typical();
  const Inputs inputs = draw_inputs(s);
  const StepRig rig(context(), for_steps(s.desc(variant())), s, inputs);
  const auto written = [&] { return std::array{rig.y.contents(), rig.h.contents(), rig.c.contents()}; };
  const auto before = written();
  const auto refuses = [&](const char* cause, const std::function<void(caulk_rnn_step_args&)>& spoil,
                           caulk_status status = CAULK_INVALID_ARGUMENT) {
    caulk_rnn_step_args args = rig.args(0);
    spoil(args);
    EXPECT_TRUE(refused(caulk_rnn_step(rig.plan.get(), &args), status, cause));
  };
  refuses("batch is 4", [](auto& a) { ++a.batch; });
  refuses("not written by this plan", [](auto& a) { a.prepared = {}; });
  refuses("workspace", [](auto& a) { --a.workspace_bytes; }, CAULK_INSUFFICIENT_MEMORY);
  refuses("x is null", [](auto& a) { a.x = nullptr; });
  refuses("c is null", [](auto& a) { a.c = nullptr; });
  refuses("h must be aligned", [&](auto& a) { a.h = rig.h.data() + 1; });
  refuses("y overlaps x", [&](auto& a) { a.y = rig.x.data(); });
  refuses("c overlaps h", [](auto& a) { a.c = a.h; });
  refuses("y overlaps prepared", [&](auto& a) { a.y = rig.memory.data(); });
  EXPECT_EQ(written(), before);

  const Rig ordinary(context(), variant(), s, inputs);
  const caulk_rnn_step_args args = rig.args(0);
  EXPECT_TRUE(refused(caulk_rnn_step(ordinary.plan.get(), &args), CAULK_INVALID_ARGUMENT, "not stepping"));
  EXPECT_TRUE(refused(caulk_rnn_forward(rig.plan.get(), &ordinary.forward), CAULK_INVALID_ARGUMENT,
                      "only caulk_rnn_step"));
}

TEST_P(Stepping, CanBeSearched) {
  const caulk_rnn_desc desc = for_steps(typical().desc(variant()));
  const Buffer scratch(context(), search_bytes(context(), desc));
  EXPECT_GT(search(context(), desc, scratch.data(), scratch.bytes()).at(0).microseconds, 0);
}

TEST_P(Stepping, AStreamerStepsRunsAndResetsARow) {
  Scenario s = typical();
  s.dtype = CAULK_F32;
  s.steps = 5;
  s.resets = std::vector<uint8_t>(s.steps * s.batch);
  s.resets[4 * s.batch + 1] = 1;
  if (!accepts(s)) return;
  const Inputs inputs = draw_inputs(s);
  const caulk_rnn_desc desc = s.desc(variant());
  const Guarded flat(context(), s.dtype, joined(inputs));
  const Guarded x(context(), s.dtype, inputs.x);
  const Guarded y(context(), s.steps * s.batch * s.hidden * int64_t{sizeof(float)});
  const auto frames = [&](const Guarded& array, int64_t first, int64_t count) {
    const int64_t each = array.bytes() / s.steps / int64_t{sizeof(float)};
    return std::span(reinterpret_cast<float*>(array.data()) + first * each, count * each);
  };
  Streamer streamer(context(), desc, RnnFlatLayout(desc).weights(flat.data(), CAULK_RNN_FLAT_PYTORCH).data());
  streamer.h().write(encode_all(s.dtype, inputs.h_initial));
  streamer.c().write(encode_all(s.dtype, inputs.c_initial));
  streamer.step(frames(x, 0, 1), frames(y, 0, 1));
  streamer.run(frames(x, 1, 3), frames(y, 1, 3));
  EXPECT_THROW(streamer.step(frames(x, 0, 2), frames(y, 0, 2)), Error);
  EXPECT_THROW(streamer.run(frames(x, 0, 2), frames(y, 0, 1)), Error);
  EXPECT_THROW(streamer.reset_row(s.batch), Error);
  streamer.reset_row(1);
  streamer.step(frames(x, 4, 1), frames(y, 4, 1));
  expect_close({{"y", y.values(s.dtype)}}, run_reference(s, inputs), s.tolerance());
}

CAULK_TEST_ON(every_rnn_variant, Stepping);

}  // namespace
}  // namespace caulk::test
