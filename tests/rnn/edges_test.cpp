// Infinity, NaN and lengths out of range: what they must reach, and what they must not.
#include <algorithm>
#include <cmath>
#include <span>

#include "support/refusal.hpp"
#include "support/rnn_test.hpp"

namespace caulk::test {
namespace {

using testing::Each;
using testing::IsNan;

// Of an [outer, B, width] array.
void fill_row(Values& array, int64_t batch, int64_t width, int64_t row, double value) {
  for (int64_t first = row * width; first < std::ssize(array); first += batch * width)
    std::fill_n(&array[first], width, value);
}

Values row_of(const Values& array, int64_t batch, int64_t width, int64_t row) {
  Values values;
  for (int64_t first = row * width; first < std::ssize(array); first += batch * width)
    values.insert(values.end(), array.begin() + first, array.begin() + first + width);
  return values;
}

void leave_unused(const Scenario& s, Inputs& inputs, int64_t row) {
  fill_row(inputs.dy, s.batch, s.output_width(), row, 0);
  fill_row(inputs.dh_final, s.batch, s.output(), row, 0);
  fill_row(inputs.dc_final, s.batch, s.c_width(), row, 0);
}

Results gradients_of(Results results) {
  std::erase_if(results, [](const auto& entry) { return !entry.first.starts_with("d"); });
  results["y"] = {};
  return results;
}

class Edges : public RnnTest {
 protected:
  [[nodiscard]] static bool is_host() { return GetParam().backend == CAULK_BACKEND_CPU; }

  // The gradients are those of the same inputs with finite numbers in the row.
  void check_unused_row(const Scenario& s, double value) const {
    SCOPED_TRACE(s);
    Inputs inputs = draw_inputs(s);
    leave_unused(s, inputs, 1);
    const Results expected = gradients_of(run_reference(s, inputs));
    fill_row(inputs.x, s.batch, s.input, 1, value);
    fill_row(inputs.h_initial, s.batch, s.output(), 1, value);
    expect_close(gradients_of(run(s, inputs)), expected, s.tolerance());
  }

  [[nodiscard]] Results run_with_lengths(const Scenario& s, const Inputs& inputs,
                                         const std::vector<std::int32_t>& given) const {
    Rig rig(context(), variant(), s, inputs);
    const Guarded lengths(context(), std::as_bytes(std::span(given)));
    rig.forward.lengths = rig.backward.lengths = reinterpret_cast<const std::int32_t*>(lengths.data());
    return rig.run();
  }
};

TEST_P(Edges, ARowThatNothingUsesAddsNothingWhateverItHolds) {
  int ran = 0;
  for (const caulk_rnn_cell cell : kCells) {
    // By turns, the products start from zero, add to the caller's gradients, and add to earlier chunks'.
    for (int form = 0; form < 4; ++form) {
      Scenario s{
          .cell = cell,
          .dtype = (cell + form) % 2 == 0 ? CAULK_F32 : CAULK_F16,
          .input = form == 3 ? 5 : 16,
          .hidden = form == 3 ? 7 : 16,
          .projection =
              cell == CAULK_RNN_LSTM && form >= 2 && takes({.dtype = CAULK_F16, .projection = 4}) ? 4 : 0,
          .layers = 2,
          .direction = form == 2 ? CAULK_RNN_BIDIRECTIONAL : CAULK_RNN_FORWARD,
          .mode = form == 3 ? CAULK_RNN_TRAINING_LEAN : CAULK_RNN_TRAINING,
          .accumulates = form == 1,
          .defers_weights = form == 3};
      if (!takes(s)) s.dtype = CAULK_F16;
      if (!accepts(s)) continue;
      if (form == 2) s.max_scratch_bytes = least_scratch(s);
      check_unused_row(s, form == 1 ? INFINITY : NAN);
      ++ran;
    }
  }
  EXPECT_GE(ran, 8);
}

// With more rows than sums, it is the earlier sums that are copied, and not the operand.
TEST_P(Edges, ARowThatNothingUsesAddsNothingToEarlierSumsOfManyRows) {
  Scenario s{.dtype = best_dtype(), .input = 16, .hidden = 16, .steps = 3, .batch = 260, .accumulates = true};
  s.max_scratch_bytes = least_scratch(s);
  check_unused_row(s, NAN);
}

TEST_P(Edges, ANanThatIsUsedReachesTheGradients) {
  for (const caulk_rnn_cell cell : kCells) {
    const Scenario s{.cell = cell, .dtype = best_dtype()};
    if (!accepts(s)) continue;
    Inputs inputs = draw_inputs(s);
    fill_row(inputs.x, s.batch, s.input, 1, NAN);
    EXPECT_THAT(run(s, inputs).at(gradient_name(0, kInputMatrix)), Each(IsNan())) << s;
  }
}

TEST_P(Edges, AReluThatIsOffPassesZeroWhateverComesIn) {
  const Scenario s{.cell = CAULK_RNN_RELU, .dtype = best_dtype()};
  if (!takes(s)) GTEST_SKIP() << caulk_last_error();
  Inputs inputs = draw_inputs(s);
  const Results expected = run_reference(s, inputs);
  const Values& y = expected.at("y");
  ASSERT_GT(std::ranges::count(y, 0), 0);
  for (std::size_t i = 0; i < y.size(); ++i) {
    if (y[i] == 0) inputs.dy[i] = i % 2 == 0 ? INFINITY : NAN;
  }
  expect_close(run(s, inputs), expected, s.tolerance());
}

TEST_P(Edges, AnInfiniteStateSaturatesTheGates) {
  int ran = 0;
  for (const int64_t hidden : {7, is_slow() ? 20 : 200, is_slow() ? 33 : 390}) {
    for (const caulk_dtype dtype : {CAULK_F16, CAULK_F32}) {
      for (const caulk_rnn_cell cell : {CAULK_RNN_LSTM, CAULK_RNN_TANH}) {
        const Scenario s{.cell = cell,
                         .dtype = dtype,
                         .hidden = hidden,
                         .batch = is_slow() ? 2 : 40,
                         .mode = CAULK_RNN_INFERENCE};
        if (!accepts(s)) continue;
        Inputs inputs = draw_inputs(s);
        inputs.h_initial[3] = INFINITY;
        for (double& weight : inputs.weights[0][kRecurrentMatrix]) weight = weight == 0 ? 0.5 : weight;
        SCOPED_TRACE(s);
        expect_close(run(s, inputs), run_reference(s, inputs), s.tolerance());
        ++ran;
      }
    }
  }
  EXPECT_GT(ran, 0);
}

// Each gate's weights cancel in pairs, so one wrong bit of h would swing it.
TEST_P(Edges, TheLargestStateKeepsEveryBit) {
  int ran = 0;
  for (const int64_t hidden : {16, is_slow() ? 32 : 768}) {
    for (const caulk_rnn_cell cell : {CAULK_RNN_LSTM, CAULK_RNN_GRU, CAULK_RNN_TANH}) {
      const Scenario s{.cell = cell,
                       .dtype = CAULK_F16,
                       .hidden = hidden,
                       .steps = cell == CAULK_RNN_GRU ? 1 : 3,
                       .batch = is_slow() ? 2 : 70,
                       .mode = CAULK_RNN_INFERENCE,
                       .distinct_rows = 2};
      if (!accepts(s)) continue;
      Inputs inputs = draw_inputs(s);
      std::ranges::fill(inputs.h_initial, 65504);
      Values& weights = inputs.weights[0][kRecurrentMatrix];
      for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = i % 2 == 0 ? 0x1p-10 : -0x1p-10;
      SCOPED_TRACE(s);
      expect_close(run(s, inputs), run_reference(s, inputs), 4 * s.tolerance());
      ++ran;
    }
  }
  EXPECT_GT(ran, 0);
}

TEST_P(Edges, TheHostRefusesALengthOutOfRange) {
  if (!is_host()) GTEST_SKIP() << "needs the CPU";
  const Scenario s{.steps = 5, .lengths = {5, 4, 2}, .arrangement = Arrangement::kPacked};
  Rig rig(context(), variant(), s, draw_inputs(s));
  const std::vector<Bytes> before = rig.snapshot();
  const auto expect_refused = [&](std::array<std::int32_t, 3> lengths, const char* cause) {
    rig.forward.lengths = rig.backward.lengths = lengths.data();
    EXPECT_TRUE(refused(caulk_rnn_forward(rig.plan.get(), &rig.forward), CAULK_INVALID_ARGUMENT, cause));
    EXPECT_TRUE(refused(caulk_rnn_backward(rig.plan.get(), &rig.backward), CAULK_INVALID_ARGUMENT, cause));
  };
  expect_refused({9, 4, 2}, "lengths[0] is 9, but must be from 0 to the number of steps, 5");
  expect_refused({5, 4, -1}, "lengths[2] is -1");
  expect_refused({5, 4, 3}, "lengths[2] is 3, but packing has no place for step 2");
  EXPECT_TRUE(before == rig.snapshot());
}

TEST_P(Edges, OnAGpuALengthOutOfRangeMakesItsRowNan) {
  if (is_host()) GTEST_SKIP() << "needs a GPU";
  int turn = 0;
  for (const std::int32_t length : {9, -1, INT32_MAX, INT32_MIN}) {
    const Scenario s{.cell = kCells[turn],
                     .dtype = best_dtype(),
                     .layers = 2,
                     .steps = 5,
                     .direction = turn % 2 == 0 ? CAULK_RNN_BIDIRECTIONAL : CAULK_RNN_FORWARD,
                     .mode = turn == 1 ? CAULK_RNN_TRAINING_LEAN : CAULK_RNN_TRAINING,
                     .lengths = {3, 5, 2}};
    ++turn;
    if (!accepts(s)) continue;
    SCOPED_TRACE(s);
    Inputs inputs = draw_inputs(s);
    const Results good = run(s, inputs);
    const Results bad = run_with_lengths(s, inputs, {3, length, 2});
    for (const auto& [name, width] : {std::pair("y", s.output_width()),
                                      {"h_final", s.hidden},
                                      {"dx", s.input},
                                      {"dh_initial", s.hidden}}) {
      EXPECT_THAT(row_of(bad.at(name), 3, width, 1), Each(IsNan())) << name;
      for (const int64_t row : {0, 2})
        EXPECT_EQ(row_of(bad.at(name), 3, width, row), row_of(good.at(name), 3, width, row)) << name;
    }
    EXPECT_THAT(bad.at(gradient_name(0, kRecurrentMatrix)), Each(IsNan()));

    leave_unused(s, inputs, 1);
    expect_close(gradients_of(run_with_lengths(s, inputs, {3, length, 2})),
                 gradients_of(run_reference(s, inputs)), s.tolerance());
  }
}

TEST_P(Edges, OnAGpuAPackedRowWithNoPlaceIsNanAndTakesNoOthers) {
  if (is_host()) GTEST_SKIP() << "needs a GPU";
  const Scenario s{.dtype = best_dtype(), .lengths = {4, 4, 2}, .arrangement = Arrangement::kPacked};
  const Inputs inputs = draw_inputs(s);
  const Results bad = run_with_lengths(s, inputs, {4, 4, 3});
  EXPECT_THAT(row_of(bad.at("h_final"), 3, s.hidden, 2), Each(IsNan()));
  EXPECT_EQ(row_of(bad.at("y"), 3, s.hidden, 0), row_of(run(s, inputs).at("y"), 3, s.hidden, 0));

  Rig rig(context(), variant(), s, inputs);
  const std::vector<int64_t> wild{-2, 9, INT64_MAX, INT64_MIN};
  const Guarded starts(context(), std::as_bytes(std::span(wild)));
  rig.forward.packing.step_starts = rig.backward.packing.step_starts =
      reinterpret_cast<const int64_t*>(starts.data());
  EXPECT_THAT(rig.run().at("h_final"), Each(IsNan()));
}

CAULK_TEST_ON(every_rnn_variant, Edges);

}  // namespace
}  // namespace caulk::test
