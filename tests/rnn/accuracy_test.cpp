// Every variant, forced by name, against the reference and against finite differences.
#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "support/numbers.hpp"
#include "support/rnn_test.hpp"

namespace caulk::test {
namespace {

class Accuracy : public RnnTest {};

TEST_P(Accuracy, EveryCellAndType) {
  for (const caulk_rnn_cell cell : kCells) {
    for (const caulk_dtype dtype : kDtypes) {
      for (const caulk_rnn_mode mode : {CAULK_RNN_INFERENCE, CAULK_RNN_TRAINING, CAULK_RNN_TRAINING_LEAN}) {
        const Scenario s{
            .cell = cell, .dtype = dtype, .input = 19, .hidden = 37, .steps = 11, .batch = 5, .mode = mode};
        if (accepts(s)) check(s);
      }
    }
  }
}

// Past the smallest kernel of any variant, with one row and with several.
TEST_P(Accuracy, EveryCellAndTypeWithMoreUnits) {
  int64_t turn = 0;
  for (const caulk_rnn_cell cell : kCells) {
    for (const caulk_dtype dtype : {CAULK_F32, CAULK_F16, CAULK_BF16}) {
      const int64_t hidden = cell == CAULK_RNN_LSTM || cell == CAULK_RNN_GRU ? 70 : 130;
      const Scenario s{
          .cell = cell, .dtype = dtype, .hidden = hidden, .steps = 3, .batch = ++turn % 2 * 4 + 1};
      if (accepts(s)) check(s);
    }
  }
}

// A row's sums take from part of one vector or wave to several passes of a block.
TEST_P(Accuracy, LayerNormsOfEachTypeAndWidth) {
  if (!takes({.norm = CAULK_RNN_NORM_SUM})) GTEST_SKIP() << caulk_last_error();
  int64_t turn = 0;
  for (const caulk_rnn_norm norm : {CAULK_RNN_NORM_SUM, CAULK_RNN_NORM_APART}) {
    for (const int64_t hidden : {13, 64, 150, is_slow() ? 37 : 1100}) {
      for (const int64_t batch : {1, 3}) {
        const Scenario s{.dtype = kDtypes[(++turn + norm) % 4],
                         .hidden = hidden,
                         .steps = 3,
                         .batch = batch,
                         .norm = norm};
        if (accepts(s)) check(s);
      }
    }
  }
}

TEST_P(Accuracy, HiddenSizesAroundEachTile) {
  for (const int64_t tile : {16, 32, 64, 96, 128, 192, 256, 320, 384, 448, 512}) {
    for (const int64_t hidden : {tile - 1, tile, tile + 1}) {
      Scenario s{.dtype = best_dtype(), .input = 16, .hidden = hidden, .steps = 3, .batch = 3};
      if ((tile > 128 && is_slow()) || !accepts(s)) continue;
      check(s);
    }
  }
}

TEST_P(Accuracy, BatchSizesAroundEachTile) {
  for (const int64_t tile : {2, 4, 8, 16, 96}) {
    for (const int64_t batch : {tile - 1, tile, tile + 1})
      check({.dtype = best_dtype(), .hidden = 20, .batch = batch});
  }
}

// Weights that need no padding may be multiplied where they lie, and their gradients summed there.
TEST_P(Accuracy, WeightsOfWholeTiles) {
  std::uint64_t turn = 0;
  for (const caulk_rnn_cell cell : kCells) {
    for (const caulk_dtype dtype : {CAULK_F16, CAULK_F32}) {
      for (const Arrangement arrangement : {Arrangement::kTimeMajor, Arrangement::kGapped}) {
        for (const bool is_chunked : {false, true}) {
          ++turn;
          Scenario s{.cell = cell,
                     .dtype = dtype,
                     .input = turn % 5 == 0 ? 9 : 32,
                     .hidden = 16,
                     .layers = 2,
                     .steps = 9,
                     .direction = CAULK_RNN_BIDIRECTIONAL,
                     .mode = turn % 3 == 0 ? CAULK_RNN_TRAINING_LEAN : CAULK_RNN_TRAINING,
                     .arrangement = arrangement,
                     .accumulates = turn % 7 < 3,
                     .defers_weights = turn % 11 < 3};
          s.skips_input = turn % 5 == 1;
          if (s.skips_input) s.input = s.hidden;
          if (!accepts(s)) continue;
          if (is_chunked) s.max_scratch_bytes = least_scratch(s);
          check(s);
        }
      }
    }
  }
}

// Their gradients' sums take turns in one place.
TEST_P(Accuracy, WeightsThatOutweighTheSequence) {
  const Scenario s{.dtype = best_dtype(),
                   .hidden = 363,
                   .steps = 2,
                   .batch = 1,
                   .direction = CAULK_RNN_BIDIRECTIONAL,
                   .accumulates = true};
  if (!accepts(s)) GTEST_SKIP() << caulk_last_error();
  check(s);
}

TEST_P(Accuracy, LongSequencesDoNotDrift) {
  check({.dtype = best_dtype(),
         .hidden = 16,
         .steps = is_slow() ? 200 : 4200,
         .batch = 2,
         .direction = CAULK_RNN_BIDIRECTIONAL});
}

// Rounded as it is, a gate of 0.999 would be saved as 1: no gradient for itself, and no decay for the rest.
TEST_P(Accuracy, GradientsSurviveAMemoryGateNearOne) {
  for (const caulk_rnn_cell cell : {CAULK_RNN_LSTM, CAULK_RNN_GRU}) {
    for (const caulk_rnn_mode mode : {CAULK_RNN_TRAINING, CAULK_RNN_TRAINING_LEAN}) {
      const Scenario s{.cell = cell, .dtype = CAULK_BF16, .steps = 400, .mode = mode, .has_dy = false};
      Inputs inputs = draw_inputs(s);
      std::fill_n(inputs.weights[0][kInputBias].begin() + s.hidden, s.hidden, 7);
      expect_close(run(s, inputs), run_reference(s, inputs), 2 * s.tolerance());
    }
  }
}

TEST_P(Accuracy, ANullBiasIsZero) {
  const Scenario s{.cell = CAULK_RNN_GRU, .dtype = best_dtype()};
  Inputs inputs = draw_inputs(s);
  Rig rig(context(), variant(), s, inputs);
  rig.weights[0].recurrent_bias = nullptr;
  std::ranges::fill(inputs.weights[0][kRecurrentBias], 0);
  EXPECT_EQ(rig.run(), run(s, inputs));
}

TEST_P(Accuracy, SaturatedGatesStayFinite) {
  for (const caulk_rnn_cell cell : {CAULK_RNN_LSTM, CAULK_RNN_GRU, CAULK_RNN_TANH}) {
    const Scenario s{.cell = cell, .dtype = best_dtype(), .input = 1, .mode = CAULK_RNN_INFERENCE};
    if (!accepts(s)) continue;
    Inputs inputs = draw_inputs(s);
    inputs.x[0] = 60000;
    inputs.x[4] = -60000;
    inputs.x[8] = INFINITY;
    expect_close(run(s, inputs), run_reference(s, inputs), s.tolerance());
  }
}

TEST_P(Accuracy, ANanStaysInItsRow) {
  for (const caulk_rnn_cell cell : kCells) {
    const Scenario s{.cell = cell, .dtype = best_dtype(), .batch = 6};
    if (!accepts(s)) continue;
    Inputs inputs = draw_inputs(s);
    const Results clean = run(s, inputs);
    inputs.x[(1 * s.batch + 2) * s.input] = NAN;  // step 1 of row 2
    const Results dirty = run(s, inputs);
    for (int64_t i = 0; i < s.steps * s.batch * s.hidden; ++i) {
      const bool is_reached = i / s.hidden % s.batch == 2 && i / s.hidden / s.batch >= 1;
      EXPECT_TRUE(is_reached ? std::isnan(dirty.at("y")[i]) : dirty.at("y")[i] == clean.at("y")[i])
          << cell << " " << i;
    }
    for (int64_t i = 0; i < s.steps * s.batch * s.input; ++i) {
      EXPECT_TRUE(i / s.input % s.batch == 2 || dirty.at("dx")[i] == clean.at("dx")[i]) << cell << " " << i;
    }
  }
}

// A ReLU with no weights but x's passes each value through a conversion to fp32 and back.
TEST_P(Accuracy, SixteenBitValuesConvertAndRoundExactly) {
  for (const caulk_dtype dtype : {CAULK_F16, CAULK_BF16}) {
    const Format16 format = dtype == CAULK_F16 ? kHalfFormat : kBFloat16Format;
    const int64_t count = format.infinity() / (is_slow() ? 8 : 1);
    Scenario s{.cell = CAULK_RNN_RELU,
               .dtype = dtype,
               .input = 16,
               .hidden = 16,
               .steps = 1,
               .batch = count / 16,
               .mode = CAULK_RNN_INFERENCE,
               .skips_input = true,
               .has_initial_states = false};
    if (!accepts(s)) continue;
    Inputs inputs = draw_inputs(s);
    for (int64_t i = 0; i < count; ++i)
      inputs.x[i] = decode16(format, static_cast<std::uint16_t>(is_slow() ? 8 * i + i % 8 : i));
    for (const double bias : {0.0, 0x1p-8, 0.375}) {
      inputs.weights[0][kInputBias] = Values(16, bias);
      inputs.weights[0][kRecurrentBias] = Values(16);
      Values expected = inputs.x;
      for (double& value : expected) {
        // The CPU counts what is subnormal in fp32 as zero.
        if (GetParam().backend == CAULK_BACKEND_CPU && value < 0x1p-126) value = 0;
        value = rounded(dtype, rounded(CAULK_F32, value + bias));
      }
      const Values y = run(s, inputs).at("y");
      // Tensor cores may flush what is subnormal in fp32.
      const int64_t first = dtype == CAULK_BF16 && is_real_gpu() ? 128 : 0;
      EXPECT_TRUE(std::equal(y.begin() + first, y.end(), expected.begin() + first)) << dtype << " " << bias;
    }
  }
}

using Runner = std::function<Results(const Inputs&)>;

double dot(const Values& a, const Values& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus(),
                            [](double x, double y) { return std::isnan(x) ? 0 : x * y; });
}

// Moves each input a little along the sign of its gradient, and compares the change of the sum of each result
// times its gradient.
void expect_gradients_match_differences(const Scenario& s, const Runner& run, double step, double tolerance) {
  SCOPED_TRACE(s);
  Inputs inputs = draw_inputs(s);
  const Results gradients = run(inputs);
  const auto loss = [&] {
    Results r = run(inputs);
    return dot(inputs.dy, r["y"]) + dot(inputs.d_cells, r["cells"]) + dot(inputs.dh_final, r["h_final"]) +
           dot(inputs.dc_final, r["c_final"]);
  };
  const auto check_input = [&](const std::string& name, Values& values) {
    if (values.empty()) return;
    const Values original = values;
    double measured = 0;
    double predicted = 0;
    for (const double sign : {1.0, -1.0}) {
      for (std::size_t i = 0; i < values.size(); ++i) {
        values[i] = rounded(s.dtype, original[i] + sign * std::copysign(step, gradients.at(name)[i]));
      }
      measured += sign * loss();
      predicted += sign * dot(values, gradients.at(name));
    }
    values = original;
    EXPECT_GT(predicted, 0) << name;
    EXPECT_NEAR(measured, predicted, tolerance * predicted) << name;
  };
  check_input("dx", inputs.x);
  check_input("dh_initial", inputs.h_initial);
  check_input("dc_initial", inputs.c_initial);
  for (int64_t entry = 0; entry < s.entries(); ++entry) {
    for (int t = 0; t < kTensorCount; ++t)
      check_input(gradient_name(entry, static_cast<Tensor>(t)), inputs.weights[entry][t]);
  }
}

Scenario with_every_option(caulk_rnn_cell cell, caulk_dtype dtype) {
  return {.cell = cell,
          .dtype = dtype,
          .projection = cell == CAULK_RNN_LSTM ? 4 : 0,
          .layers = 2,
          .direction = CAULK_RNN_BIDIRECTIONAL,
          .lengths = {4, 2, 3},
          .resets = {0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0},
          .dropout = {.probability = 0.25, .seed = 7}};
}

Scenario with_every_form(caulk_rnn_cell cell, caulk_rnn_norm norm) {
  Scenario s = with_every_option(cell, CAULK_F64);
  s.mask = {0, 1, 1, 1, 0, 1, 0, 1, 1, 1, 1, 1};
  s.recurrent_dropout = 0.25;
  s.gives_cells = cell == CAULK_RNN_LSTM;
  s.cell_clip = cell == CAULK_RNN_LSTM ? 0.4 : 0;
  s.norm = norm;
  s.norm_epsilon = 0.01;
  if (norm != CAULK_RNN_NO_NORM) s.projection = 0;
  return s;
}

std::vector<Scenario> every_form() {
  std::vector<Scenario> all{with_every_form(CAULK_RNN_LSTM, CAULK_RNN_NORM_SUM),
                            with_every_form(CAULK_RNN_LSTM, CAULK_RNN_NORM_APART)};
  for (const caulk_rnn_cell cell : kCells) all.push_back(with_every_form(cell, CAULK_RNN_NO_NORM));
  return all;
}

// The step balances the type's rounding against the curvature, and the tolerance is what that leaves.
TEST_P(Accuracy, GradientsMatchFiniteDifferences) {
  const auto check_type = [&](const Scenario& s, double step, double tolerance) {
    if (accepts(s))
      expect_gradients_match_differences(
          s, [&](const Inputs& inputs) { return run(s, inputs); }, step, tolerance);
  };
  for (const caulk_rnn_cell cell : kCells) check_type(with_every_option(cell, CAULK_F64), 1e-6, 1e-7);
  for (const Scenario& s : is_slow() ? std::vector<Scenario>{} : every_form()) check_type(s, 1e-6, 1e-7);
  for (const caulk_rnn_cell cell : {CAULK_RNN_LSTM, CAULK_RNN_GRU, CAULK_RNN_TANH}) {
    check_type({.cell = cell, .dtype = CAULK_F32}, 0x1p-10, 1e-3);
    check_type({.cell = cell, .dtype = CAULK_F16}, 0x1p-6, 2e-2);
    check_type({.cell = cell, .dtype = CAULK_BF16}, 0x1p-4, 1e-1);
  }
}

CAULK_TEST_ON(every_rnn_variant, Accuracy);

TEST(Reference, GradientsMatchFiniteDifferences) {
  for (const caulk_rnn_cell cell : kCells) {
    for (const bool skips_input : {false, true}) {
      Scenario s = with_every_option(cell, CAULK_F64);
      s.input = s.hidden;
      s.skips_input = skips_input;
      expect_gradients_match_differences(
          s, [&](const Inputs& inputs) { return run_reference(s, inputs); }, 1e-6, 1e-7);
    }
  }
  for (const Scenario& s : every_form())
    expect_gradients_match_differences(
        s, [&](const Inputs& inputs) { return run_reference(s, inputs); }, 1e-6, 1e-7);
}

TEST(Reference, PhiloxGivesThePublishedWords) {
  EXPECT_THAT(reference_philox({}, {}), testing::ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(reference_philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, {0xa4093822, 0x299f31d0}),
              testing::ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

}  // namespace
}  // namespace caulk::test
