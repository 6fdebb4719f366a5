// Ragged batches, resets, dropout, streaming and great lengths, in the forms that have gone wrong in other
// libraries.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/numbers.hpp"
#include "support/rnn_test.hpp"

namespace caulk::test {
namespace {

// Steps [first, last) of rows [first_row, last_row) of an [outer, B, width] array.
Values slice(const Values& array, int64_t batch, int64_t width, std::pair<int64_t, int64_t> steps,
             std::pair<int64_t, int64_t> rows) {
  Values part;
  for (int64_t t = steps.first; t < steps.second && !array.empty(); ++t) {
    part.insert(part.end(), array.begin() + (t * batch + rows.first) * width,
                array.begin() + (t * batch + rows.second) * width);
  }
  return part;
}

bool is_zero(const Values& values) {
  return std::ranges::all_of(values, [](double value) { return value == 0; });
}

class Sequences : public RnnTest {
 protected:
  // Runs forward a chunk at a time with one plan, each run updating the states where they lie.
  [[nodiscard]] Results stream(const Scenario& s, const Inputs& inputs, int64_t chunk) const {
    Rig rig(context(), variant(), s, inputs);
    const int64_t size = bytes_of(s.dtype);
    const int64_t count = (s.steps + chunk - 1) / chunk;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t first = (s.direction == CAULK_RNN_REVERSE ? count - 1 - i : i) * chunk;
      caulk_rnn_forward_args args = rig.forward;
      args.steps = std::min(chunk, s.steps - first);
      args.x.data = static_cast<const std::byte*>(args.x.data) + first * args.x.step_stride * size;
      args.y.data = static_cast<std::byte*>(args.y.data) + first * args.y.step_stride * size;
      if (!s.resets.empty())
        args.resets.data = static_cast<const std::byte*>(args.resets.data) + first * s.batch;
      args.dropout.first_step = first;
      if (i > 0) args.h_initial = args.h_final;
      if (i > 0) args.c_initial = args.c_final;
      rig.plan.forward(args);
    }
    return rig.results();
  }
};

TEST_P(Sequences, NanInThePaddingGoesNowhere) {
  const Scenario s{.dtype = best_dtype(),
                   .input = 8,
                   .hidden = 4,
                   .steps = 5,
                   .batch = 8,
                   .direction = CAULK_RNN_BIDIRECTIONAL,
                   .lengths = {4, 5, 4, 1, 1, 1, 1, 1}};
  ASSERT_TRUE(std::isnan(draw_inputs(s).x.back()));
  const Results results = check(s);
  for (int64_t row = 0; row < s.batch; ++row) {
    EXPECT_TRUE(is_zero(slice(results.at("y"), s.batch, 8, {s.lengths[row], s.steps}, {row, row + 1})));
    EXPECT_TRUE(is_zero(slice(results.at("dx"), s.batch, 8, {s.lengths[row], s.steps}, {row, row + 1})));
  }
}

TEST_P(Sequences, AnEmptyRowPassesItsStateThrough) {
  for (const std::vector<std::int32_t>& lengths : {std::vector{0, 3, 2}, std::vector{0, 0, 0}}) {
    const Scenario s{.dtype = best_dtype(), .steps = 4, .lengths = lengths};
    const Inputs inputs = draw_inputs(s);
    const Results results = check(s);
    const auto first_row = [&](const Values& state) {
      return slice(state, s.batch, s.hidden, {0, 1}, {0, 1});
    };
    EXPECT_TRUE(is_zero(slice(results.at("y"), s.batch, s.hidden, {0, 4}, {0, 1})));
    EXPECT_EQ(first_row(results.at("h_final")), first_row(inputs.h_initial));
    EXPECT_EQ(first_row(results.at("c_final")), first_row(inputs.c_initial));
    EXPECT_EQ(first_row(results.at("dh_initial")), first_row(inputs.dh_final));
    EXPECT_EQ(first_row(results.at("dc_initial")), first_row(inputs.dc_final));
  }
}

TEST_P(Sequences, LengthsMayBeUnsorted) {
  check({.dtype = best_dtype(), .steps = 3, .direction = CAULK_RNN_BIDIRECTIONAL, .lengths = {2, 1, 3}});
  check({.dtype = best_dtype(), .steps = 3, .direction = CAULK_RNN_BIDIRECTIONAL, .lengths = {0, 3, 3}});
}

TEST_P(Sequences, AResetMakesTwoRuns) {
  const Scenario s{.dtype = best_dtype(), .steps = 4, .batch = 2, .resets = {0, 0, 0, 0, 1, 0, 0, 0}};
  Inputs inputs = draw_inputs(s);
  const Results whole = check(s);
  const auto later = [&](const Values& array, int64_t width) {
    return slice(array, 2, width, {2, 4}, {0, 1});
  };

  const Scenario second{.dtype = s.dtype, .steps = 2, .batch = 1, .mode = CAULK_RNN_INFERENCE};
  const Results alone = run(second, {.x = later(inputs.x, s.input), .weights = inputs.weights});
  EXPECT_LE(relative_error(later(whole.at("y"), s.hidden), alone.at("y")), s.tolerance());

  std::fill_n(inputs.dy.begin(), 2 * s.batch * s.hidden, 0);
  const Results from_later = run(s, inputs);
  EXPECT_TRUE(is_zero(slice(from_later.at("dx"), 2, s.input, {0, 2}, {0, 1})));
  EXPECT_TRUE(is_zero(slice(from_later.at("dc_initial"), 2, s.hidden, {0, 1}, {0, 1})));
  EXPECT_FALSE(is_zero(slice(from_later.at("dx"), 2, s.input, {0, 2}, {1, 2})));
}

TEST_P(Sequences, AMaskDependsOnItsSeedAndOffsetAlone) {
  Scenario s{
      .cell = CAULK_RNN_GRU, .dtype = best_dtype(), .layers = 2, .dropout = {.probability = 0.5, .seed = 11}};
  const Results first = check(s);
  for (s.dropout.offset = 1; s.dropout.offset < 4; ++s.dropout.offset)
    EXPECT_NE(check(s).at("y"), first.at("y"));
  s.dropout.offset = 0;
  s.seed_on_device = true;
  EXPECT_EQ(check(s), first);
}

// The second layer is an identity, so y shows the mask.
TEST_P(Sequences, DropoutKeepsTheRightShareAndScalesIt) {
  const Scenario s{.cell = CAULK_RNN_RELU,
                   .dtype = best_dtype(),
                   .input = 32,
                   .hidden = 32,
                   .layers = 2,
                   .steps = 25,
                   .batch = 20,
                   .mode = CAULK_RNN_INFERENCE,
                   .biased = false,
                   .skips_input = true,
                   .dropout = {.probability = 0.75, .seed = 5}};
  if (!takes(s)) GTEST_SKIP() << caulk_last_error();
  Inputs inputs = draw_inputs(s);
  std::ranges::fill(inputs.x, 1);
  for (Tensors& layer : inputs.weights) std::ranges::fill(layer[kRecurrentMatrix], 0);
  for (int i = 0; i < 32 * 32; ++i) inputs.weights[1][kInputMatrix][i] = i % 33 == 0 ? 1 : 0;
  const Values y = run(s, inputs).at("y");
  EXPECT_EQ(y, run_reference(s, inputs).at("y"));
  EXPECT_EQ(std::ranges::count(y, 0) + std::ranges::count(y, 4), 16000);
  EXPECT_NEAR(static_cast<double>(std::ranges::count(y, 4)), 4000, 4 * std::sqrt(16000 * 0.75 * 0.25));
}

TEST_P(Sequences, AShardGetsItsRowsOfTheWholeMask) {
  Scenario s{.dtype = best_dtype(),
             .layers = 2,
             .batch = 5,
             .mode = CAULK_RNN_INFERENCE,
             .has_initial_states = false,
             .dropout = {.probability = 0.5}};
  const Inputs inputs = draw_inputs(s);
  const Values whole = slice(run(s, inputs).at("y"), 5, s.hidden, {0, s.steps}, {3, 5});
  s.batch = 2;
  s.dropout.first_row = 3;
  const Results shard =
      run(s, {.x = slice(inputs.x, 5, s.input, {0, s.steps}, {3, 5}), .weights = inputs.weights});
  EXPECT_LE(relative_error(shard.at("y"), whole), s.tolerance());
}

TEST_P(Sequences, ARowsKeyCarriesItsMaskToAnyPosition) {
  const Scenario s{.dtype = best_dtype(),
                   .hidden = 16,
                   .layers = 2,
                   .batch = 4,
                   .mode = CAULK_RNN_INFERENCE,
                   .has_initial_states = false,
                   .dropout = {.probability = 0.5, .seed = 3}};
  Inputs inputs = draw_inputs(s);
  std::ranges::fill(inputs.x, 0.5);
  const std::array<std::uint64_t, 4> keys{7, std::uint64_t{7} << 32 | 7, 7, 0};
  const Guarded row_keys(context(), std::as_bytes(std::span(keys)));
  Rig rig(context(), variant(), s, inputs);
  rig.forward.dropout.row_keys = reinterpret_cast<const std::uint64_t*>(row_keys.data());
  const Values keyed = rig.run().at("y");
  const auto row = [&](const Values& y, int64_t b) {
    return slice(y, 4, s.hidden, {0, s.steps}, {b, b + 1});
  };
  EXPECT_EQ(row(keyed, 2), row(keyed, 0));
  EXPECT_NE(row(keyed, 1), row(keyed, 0));
  EXPECT_EQ(row(keyed, 3), row(run(s, inputs).at("y"), 0));
}

TEST_P(Sequences, StreamingAgreesWithTheWholeRun) {
  for (const caulk_rnn_cell cell : kCells) {
    for (const caulk_dtype dtype : {CAULK_F32, CAULK_BF16}) {
      Scenario s{.cell = cell,
                 .dtype = dtype,
                 .hidden = 18,
                 .layers = 2,
                 .steps = 13,
                 .direction = dtype == CAULK_F32 ? CAULK_RNN_FORWARD : CAULK_RNN_REVERSE,
                 .mode = CAULK_RNN_INFERENCE,
                 .wide_states = true,
                 .dropout = {.probability = 0.2}};
      for (int i = 0; i < 13 * 3; ++i) s.resets.push_back(i % 11 == 4 ? 1 : 0);
      if (!accepts(s)) continue;
      const Inputs inputs = draw_inputs(s);
      const Results whole = run(s, inputs);
      for (const int64_t chunk : {1, 5})
        expect_close(stream(s, inputs, chunk), whole, dtype == CAULK_F32 ? 1e-6 : 0x1p-9);
    }
  }
}

TEST_P(Sequences, SixtyFiveThousandStepsAgreeWithChunks) {
  if (is_slow()) GTEST_SKIP() << "too long for this device";
  const Scenario s{.dtype = best_dtype(),
                   .input = 4,
                   .hidden = 24,
                   .steps = 65536,
                   .batch = 2,
                   .mode = CAULK_RNN_INFERENCE,
                   .wide_states = true};
  expect_close(stream(s, draw_inputs(s), 1000), check(s), s.tolerance());
}

CAULK_TEST_ON(every_rnn_variant, Sequences);

class HugeSequences : public RnnTest {
 protected:
  void check_batch(int64_t batch, caulk_dtype dtype) const {
    if (!is_real_gpu()) GTEST_SKIP() << "needs a GPU";
    check({.dtype = dtype,
           .input = 60,
           .hidden = 128,
           .layers = 4,
           .steps = 600,
           .batch = batch,
           .direction = CAULK_RNN_BIDIRECTIONAL,
           .distinct_rows = 2});
  }
};

// 65,535 rows lie between the first two, and the last saves more than 2^32 bytes.
TEST_P(HugeSequences, UnderSixteenBitsOfRows) { check_batch(109, CAULK_BF16); }
TEST_P(HugeSequences, OverSixteenBitsOfRows) { check_batch(110, CAULK_F32); }
TEST_P(HugeSequences, OverThirtyOneBitsOfElements) { check_batch(583, CAULK_BF16); }

TEST_P(HugeSequences, OverSixteenBitsOfBatch) {
  if (is_slow()) GTEST_SKIP() << "too large for this device";
  for (const caulk_dtype dtype : {CAULK_BF16, CAULK_F64})
    check({.dtype = dtype, .steps = 2, .batch = 70001, .distinct_rows = 7});
}

CAULK_TEST_ON(every_device, HugeSequences);

}  // namespace
}  // namespace caulk::test
