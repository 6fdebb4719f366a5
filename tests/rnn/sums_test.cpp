// A network's sums keep their accuracy however many steps, rows or inputs they run over.
#include <algorithm>

#include "support/numbers.hpp"
#include "support/rnn_test.hpp"

namespace caulk::test {
namespace {

class LongSums : public RnnTest {
 protected:
  // With the loss a mean and x positive, the terms of a gradient share their sign and nothing cancels.
  void check_mean(Scenario s) const {
    s.distinct_rows = std::min<int64_t>(s.batch, 2);
    s.has_initial_states = s.has_final_gradients = false;
    if (!accepts(s)) GTEST_SKIP() << caulk_last_error();
    SCOPED_TRACE(s);
    Inputs inputs = draw_inputs(s);
    std::ranges::fill(inputs.dy, rounded(s.dtype, 0.1 / static_cast<double>(s.steps)));
    for (double& x : inputs.x) x = std::abs(x);
    expect_close(run(s, inputs), run_reference(s, inputs), s.tolerance());
  }
};

TEST_P(LongSums, OverAMillionStepsOfRows) {
  if (is_slow()) GTEST_SKIP() << "too long for this device";
  check_mean({.cell = CAULK_RNN_GRU, .input = 4, .hidden = 8, .steps = 2000, .batch = 512});
}

TEST_P(LongSums, OverTheStepsOfOneRow) {
  if (is_slow() || GetParam().variant == "stepwise") GTEST_SKIP() << "too long for this device or variant";
  check_mean({.cell = CAULK_RNN_TANH, .input = 2, .hidden = 3, .steps = 600000, .batch = 1});
}

TEST_P(LongSums, OverTheRowsOfOneStep) {
  if (is_slow()) GTEST_SKIP() << "too large for this device";
  check_mean({.cell = CAULK_RNN_TANH, .input = 2, .hidden = 3, .steps = 2, .batch = 600000});
  check_mean(
      {.cell = CAULK_RNN_TANH, .dtype = CAULK_BF16, .input = 16, .hidden = 16, .steps = 2, .batch = 100000});
}

// A tight cap makes many chunks, and so carries, of a sequence that any device can afford.
TEST_P(LongSums, CarriesLoseNothing) {
  if (hardware() == Hardware::kSimulated && GetParam().variant != "persistent")
    GTEST_SKIP() << "too long for this device";
  Scenario s{.cell = CAULK_RNN_TANH,
             .input = 16,
             .hidden = 16,
             .steps = 1100,
             .batch = 1,
             .direction = CAULK_RNN_BIDIRECTIONAL};
  for (const bool defers : {false, true}) {
    s.defers_weights = s.accumulates = defers;
    if (!accepts(s)) GTEST_SKIP() << caulk_last_error();
    s.max_scratch_bytes = least_scratch(s) + 7000;
    check(s);
    if (hardware() == Hardware::kSimulated) break;
  }
}

TEST_P(LongSums, OverAVeryWideInput) {
  for (const int64_t steps : {1, 5}) {
    const Scenario s{.cell = CAULK_RNN_RELU,
                     .input = is_slow() ? 33000 : 1 << 20,
                     .hidden = 2,
                     .steps = steps,
                     .batch = 1,
                     .mode = CAULK_RNN_INFERENCE};
    if (!accepts(s)) GTEST_SKIP() << caulk_last_error();
    check(s);
  }
}

CAULK_TEST_ON(every_rnn_variant, LongSums);

}  // namespace
}  // namespace caulk::test
