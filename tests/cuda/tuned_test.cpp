// The sizes at which the tensor-core variants change kernels, or the way that they share out a batch.
#include <array>
#include <utility>
#include <vector>

#include "support/numbers.hpp"
#include "support/rnn_test.hpp"

namespace caulk::test {
namespace {

struct Precision {
  caulk_dtype dtype;
  bool allows_tf32;
};
constexpr std::array<Precision, 4> kPrecisions{{{CAULK_F16}, {CAULK_BF16}, {CAULK_F32}, {CAULK_F32, true}}};

class Tuned : public RnnTest {
 protected:
  void SetUp() override {
    RnnTest::SetUp();
    if (!IsSkipped() && !is_tuned()) GTEST_SKIP() << "not a tuned variant";
  }

  // If the variant takes it.
  void check_in(Precision precision, Scenario s) const {
    s.dtype = precision.dtype;
    s.allows_tf32 = precision.allows_tf32;
    if (accepts(s)) check(s);
  }

  // Its rows repeat, like the inputs. Recurrent dropout gives each row its own mask, and so is not among
  // these.
  static Scenario with_forms(Scenario s) {
    for (int64_t i = 0; i < s.steps * s.batch; ++i) {
      const int64_t pattern = i / s.batch + i % s.batch % s.distinct_rows;
      s.mask.push_back(pattern % 3 == 1 ? 0 : 1);
      s.resets.push_back(pattern % 5 == 4 ? 1 : 0);
    }
    s.gives_cells = s.cell == CAULK_RNN_LSTM;
    s.cell_clip = s.cell == CAULK_RNN_LSTM ? kClearClip : 0;
    return s;
  }

  // Short, and with none of the vendor's kernels, for compute-sanitizer.
  void check_sweeps_alone(int64_t hidden, int64_t batch) const {
    constexpr std::uint32_t kFirstWeightGradients = 0b11100;  // they follow the two final states
    Scenario s{.input = hidden, .hidden = hidden, .steps = 3, .batch = batch, .skips_input = true};
    s.distinct_rows = 1;
    s.unwanted = kFirstWeightGradients;
    for (const Precision precision : {kPrecisions[0], kPrecisions[2]}) check_in(precision, s);
    // A tall team needs the input matrix, but multiplies by it itself.
    if (!takes({.dtype = CAULK_F16, .input = 7, .skips_input = true})) {
      s.skips_input = false;
      s.unwanted = ~0U;
      check_in(kPrecisions[0], s);
    }
  }
};

// On a large GPU, these get each height of tile in each family.
std::vector<int64_t> batches_for(int64_t hidden, caulk_dtype dtype) {
  std::vector<int64_t> batches =
      hidden <= 128 ? std::vector<int64_t>{41, 541} : std::vector<int64_t>{26, 181};
  if (dtype == CAULK_F32) batches.push_back(3);
  if (dtype == CAULK_F32 && hidden <= 96) batches.push_back(141);
  return batches;
}

// Teams are compiled apart for each cell, precision, size and height of tile.
TEST_P(Tuned, EveryKernel) {
  for (const caulk_rnn_cell cell : kCells) {
    for (const Precision precision : kPrecisions) {
      for (const int64_t hidden : {31, 64, 90, 128, 190, 256, 383, 512}) {
        for (const int64_t batch : batches_for(hidden, precision.dtype))
          check_in(precision,
                   {.cell = cell, .hidden = hidden, .steps = 5, .batch = batch, .distinct_rows = 3});
      }
    }
  }
}

// Teams apply the biases and activations to the recomputed products themselves.
TEST_P(Tuned, Lean) {
  std::size_t turn = 0;
  for (const caulk_rnn_cell cell : kCells) {
    for (const int64_t hidden : {31, 90, 190, 383, 500}) {
      const Precision precision = kPrecisions[++turn % 4];
      for (const int64_t batch : batches_for(hidden, precision.dtype)) {
        Scenario s{
            .cell = cell, .hidden = hidden, .steps = 11, .batch = batch, .mode = CAULK_RNN_TRAINING_LEAN};
        s.distinct_rows = 2;
        if (batch % 2 == 0) s.direction = CAULK_RNN_BIDIRECTIONAL;
        for (int64_t row = 0; row < batch; ++row) s.lengths.push_back(static_cast<int>(11 - row % 2 * 4));
        check_in(precision, s);
      }
    }
  }
}

// From a few short tiles to more than the GPU holds at once.
TEST_P(Tuned, BatchesThatFillTheGpu) {
  std::size_t turn = 0;
  for (const int64_t hidden : {90, 256, 500}) {
    for (const int64_t batch : {33, 70, 131, 290, 523, 1201, 2050}) {
      Scenario s{.hidden = hidden, .steps = 10, .batch = batch, .distinct_rows = 5};
      s.direction = batch % 2 == 0 ? CAULK_RNN_BIDIRECTIONAL : CAULK_RNN_FORWARD;
      for (int64_t row = 0; row < batch; ++row) s.lengths.push_back(static_cast<int>(10 - row % 5 * 2));
      for (int64_t i = 0; i < s.steps * batch; ++i)
        s.resets.push_back((i / batch + i % batch % 5) % 7 == 0 ? 1 : 0);
      check_in(kPrecisions[0], s);
      check_in(kPrecisions[2 + ++turn % 2], s);
    }
  }
}

// Past the registers, past shared memory, and up to the last multiprocessor.
TEST_P(Tuned, WeightsThatFillTheGpu) {
  std::size_t turn = 0;
  for (const int64_t hidden : {769, 1041, 1290, 2070}) {
    for (const caulk_rnn_cell cell : {CAULK_RNN_LSTM, CAULK_RNN_GRU, CAULK_RNN_TANH}) {
      Scenario s{
          .cell = cell, .hidden = hidden, .steps = 5, .batch = turn % 2 == 0 ? 53 : 7, .distinct_rows = 2};
      if (turn % 5 == 3) s.direction = CAULK_RNN_BIDIRECTIONAL;
      check_in(kPrecisions[turn++ % 4], s);
    }
  }
}

// A plan's scratch must also serve the smaller batches that are shared out in another way.
TEST_P(Tuned, BatchesBelowThePlans) {
  for (const int64_t batch : {1, 250, 512, 520})
    check_in(kPrecisions[0], {.hidden = 500, .batch = batch, .spare_batch = 530 - batch, .distinct_rows = 3});
}

// A block takes from one tile to an odd number of them, of each width, with weights that stay and that do
// not. Teams take each height, with x's weights in registers and beyond.
TEST_P(Tuned, LargeBatches) {
  struct Sizes {
    int64_t input, hidden, batch;
  };
  std::size_t turn = 0;
  for (const auto& [input, hidden, batch] : {Sizes{70, 120, 1030},
                                             {200, 128, 2000},
                                             {300, 250, 330},
                                             {64, 256, 570},
                                             {333, 381, 230},
                                             {40, 384, 470},
                                             {96, 380, 590},
                                             {530, 500, 160},
                                             {64, 512, 270},
                                             {17, 380, 3400},
                                             {130, 1020, 1000},
                                             {9, 90, 20000}}) {
    for (const caulk_rnn_cell cell : {kCells[0], kCells[1], kCells[2 + turn % 2]}) {
      Scenario s{
          .cell = cell, .input = input, .hidden = hidden, .steps = 4, .batch = batch, .distinct_rows = 3};
      s.mode = std::array{CAULK_RNN_TRAINING, CAULK_RNN_INFERENCE, CAULK_RNN_TRAINING,
                          CAULK_RNN_TRAINING_LEAN}[++turn % 4];
      if (turn % 5 == 0) s.direction = CAULK_RNN_REVERSE;
      for (int64_t row = 0; row < batch && turn % 2 == 0; ++row)
        s.lengths.push_back(static_cast<int>(4 - row % 3));
      check_in(kPrecisions[turn % 7 < 2 ? 3 : turn % 2], s);
    }
  }
}

TEST_P(Tuned, FormsInEachHeightOfTile) {
  std::size_t turn = 0;
  for (const auto& [hidden, batch] : {std::pair(61, 3),
                                      {90, 141},
                                      {128, 1030},
                                      {250, 330},
                                      {384, 590},
                                      {500, 26},
                                      {770, 53},
                                      {512, 2100}}) {
    for (const Precision precision : {kPrecisions[turn % 2], kPrecisions[2 + turn / 2 % 2]}) {
      for (const caulk_rnn_cell cell : {kCells[0], kCells[1 + turn % 3]})
        check_in(
            precision,
            with_forms({.cell = cell, .hidden = hidden, .steps = 11, .batch = batch, .distinct_rows = 3}));
    }
    ++turn;
  }
}

TEST_P(Tuned, RecurrentDropoutInEachHeightOfTile) {
  std::size_t turn = 0;
  for (const auto& [hidden, batch] : {std::pair(30, 1100), {60, 9000}, {120, 150}, {250, 90}}) {
    for (const Precision precision : {kPrecisions[turn % 2], kPrecisions[3]})
      check_in(precision, {.cell = kCells[turn++ % 3],
                           .hidden = hidden,
                           .steps = 3,
                           .batch = batch,
                           .recurrent_dropout = 0.3});
  }
}

// The layers run at once, in one front or two, and the last piece is short or whole.
TEST_P(Tuned, DeepStacks) {
  struct Sizes {
    int64_t hidden, layers, batch, steps;
  };
  std::size_t turn = 0;
  for (const auto& [hidden, layers, batch, steps] :
       {Sizes{61, 5, 33, 200}, {128, 4, 16, 211}, {250, 3, 1, 150}, {384, 2, 9, 160}, {530, 3, 20, 101}}) {
    for (const Precision precision : {kPrecisions[turn % 2], kPrecisions[2 + turn / 2 % 2]}) {
      Scenario s{
          .cell = kCells[turn % 3 / 2], .hidden = hidden, .layers = layers, .steps = steps, .batch = batch};
      s.distinct_rows = 1;
      check_in(precision, turn % 2 == 0 ? s : with_forms(s));
    }
    ++turn;
  }
}

TEST_P(Tuned, Projections) {
  struct Sizes {
    int64_t hidden, projection, batch;
  };
  std::size_t turn = 0;
  for (const auto& [hidden, projection, batch] :
       {Sizes{90, 33, 141}, {256, 64, 3}, {500, 500, 26}, {768, 250, 70}, {2048, 640, 7}}) {
    for (const Precision precision : {kPrecisions[turn % 2], kPrecisions[2 + turn / 2 % 2]}) {
      Scenario s{.hidden = hidden, .projection = projection, .steps = 9, .batch = batch, .distinct_rows = 2};
      if (turn % 3 == 1) s.direction = CAULK_RNN_BIDIRECTIONAL;
      if (turn == 2) s.mode = CAULK_RNN_TRAINING_LEAN;
      check_in(precision, turn % 2 == 0 ? with_forms(s) : s);
    }
    ++turn;
  }
}

// A row's sums cross from one to over a hundred blocks, with weights in the registers and beyond.
TEST_P(Tuned, LayerNorms) {
  std::size_t turn = 0;
  for (const auto& [hidden, batch] :
       {std::pair(16, 200), {250, 100}, {512, 33}, {530, 7}, {1030, 16}, {2000, 3}}) {
    for (const Precision precision : {kPrecisions[turn % 2], kPrecisions[2 + turn / 2 % 2]}) {
      Scenario s{.hidden = hidden, .steps = 6, .batch = batch, .distinct_rows = 3};
      s.norm = turn % 3 == 0 ? CAULK_RNN_NORM_APART : CAULK_RNN_NORM_SUM;
      if (turn % 2 == 1) s = with_forms(s);
      s.cell_clip = 0;
      check_in(precision, s);
    }
    ++turn;
  }
}

TEST_P(Tuned, NormedSweepsAlone) {
  const Scenario s{.hidden = 48, .steps = 3, .batch = 9, .norm = CAULK_RNN_NORM_APART, .unwanted = ~0U};
  for (const Precision precision : {kPrecisions[0], kPrecisions[2]}) check_in(precision, s);
}

// These have the vendor's kernels too, and so are too slow for racecheck.
TEST_P(Tuned, SmallStacks) {
  check_in(kPrecisions[0],
           {.hidden = 70, .layers = 3, .steps = 130, .batch = 2, .dropout = {.probability = 0.2}});
  check_in(kPrecisions[2], {.hidden = 70, .projection = 9, .layers = 2, .lengths = {4, 0, 2}});
}

TEST_P(Tuned, SmallSweepsAlone) {
  for (const auto& [hidden, batch] : {std::pair(70, 3), {90, 140}, {300, 1}})
    check_sweeps_alone(hidden, batch);
}

TEST_P(Tuned, WideSweepsAlone) { check_sweeps_alone(200, 150); }

TEST_P(Tuned, BroadSweepsAlone) { check_sweeps_alone(500, 170); }

TEST_P(Tuned, LargeSweepsAlone) { check_sweeps_alone(1100, 20); }

// Tensor cores take fp32 with part of its mantissa at a time, but with all of its exponent.
TEST_P(Tuned, Fp32KeepsItsRange) {
  for (const bool allows_tf32 : {false, true}) {
    for (const double scale : {1e-25, 1e25}) {
      const Scenario s{.cell = CAULK_RNN_RELU, .hidden = 40, .biased = false, .allows_tf32 = allows_tf32};
      if (!accepts(s)) GTEST_SKIP() << caulk_last_error();
      Inputs inputs = draw_inputs(s);
      const auto multiply = [](Values& values, double factor) {
        for (double& value : values) value = rounded(CAULK_F32, value * factor);
      };
      for (Values* values : {&inputs.x, &inputs.h_initial}) multiply(*values, scale);
      for (Values* values : {&inputs.dy, &inputs.dh_final}) multiply(*values, 1 / scale);
      expect_close(run(s, inputs), run_reference(s, inputs), s.tolerance());
    }
  }
}

CAULK_TEST_ON(every_rnn_variant, Tuned);

}  // namespace
}  // namespace caulk::test
