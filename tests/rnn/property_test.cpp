// Seeded draws from the whole space of options, on every variant, against the reference.
#include <algorithm>
#include <functional>
#include <initializer_list>
#include <random>

#include "support/rnn_test.hpp"

namespace caulk::test {
namespace {

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : random_(seed) {}

  std::uint64_t bits() { return random_(); }
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  bool one_in(int64_t odds) { return below(odds) == 0; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  // Below, at or above one of the tiles.
  int64_t near(std::initializer_list<int64_t> tiles) { return pick(tiles) + below(3) - 1; }

 private:
  std::mt19937_64 random_;
};

// A deep network is long enough for a GPU to run its layers at once.
enum class Size : std::uint8_t { kSmall, kLarge, kDeep };

void draw_network(Dice& dice, Size size, Scenario& s) {
  const bool is_large = size == Size::kLarge;
  s.cell = kCells[dice.below(5) % 4];
  s.dtype = kDtypes[dice.below(4)];
  s.hidden = is_large ? dice.near({96, 128, 192, 256, 384, 511}) : dice.near({2, 4, 8, 16, 32, 64});
  s.skips_input = dice.one_in(6);
  s.input = s.skips_input ? s.hidden : dice.near({2, 8, 16, 32});
  s.projection = s.cell == CAULK_RNN_LSTM && dice.one_in(3) ? 1 + dice.below(s.hidden) : 0;
  s.layers = 1 + dice.below(is_large ? 2 : 4);
  s.direction = dice.pick({CAULK_RNN_FORWARD, CAULK_RNN_REVERSE, CAULK_RNN_BIDIRECTIONAL});
  s.mode = dice.pick({CAULK_RNN_INFERENCE, CAULK_RNN_TRAINING, CAULK_RNN_TRAINING, CAULK_RNN_TRAINING_LEAN});
  s.biased = !dice.one_in(4);
  s.wide_states = dice.one_in(3);
  s.allows_tf32 = dice.one_in(4);
  if (size != Size::kDeep) return;
  s.hidden = dice.near({4, 8, 16});
  if (s.skips_input) s.input = s.hidden;
  s.projection = 0;
  s.layers = 2 + dice.below(5);
  s.direction = dice.pick({CAULK_RNN_FORWARD, CAULK_RNN_REVERSE});
}

void draw_batch(Dice& dice, Size size, int64_t most_deep_rows, Scenario& s) {
  s.steps = dice.one_in(25) ? 0 : dice.near({2, 4, 8});
  s.batch = dice.one_in(25) ? 0 : dice.near({2, 4, 8, size == Size::kLarge ? 4 : 16});
  if (size == Size::kDeep) {
    s.steps = 150 + dice.below(200);
    s.batch = 1 + dice.below(most_deep_rows);
  }
  s.batch *= s.members;
  s.arrangement = dice.pick({Arrangement::kTimeMajor, Arrangement::kBatchMajor, Arrangement::kGapped,
                             s.members > 1 ? Arrangement::kBatchMajor : Arrangement::kPacked});
  if (s.arrangement == Arrangement::kPacked || dice.one_in(2)) {
    for (int64_t row = 0; row < s.batch; ++row)
      s.lengths.push_back(static_cast<int>(std::clamp<int64_t>(dice.below(s.steps + 4) - 1, 0, s.steps)));
  }
  if (s.arrangement == Arrangement::kPacked) std::ranges::sort(s.lengths, std::greater());
  if (dice.one_in(3)) {
    for (int64_t i = 0; i < s.steps * s.batch; ++i)
      s.resets.push_back(dice.one_in(4) ? dice.pick<std::uint8_t>({1, 2, 255}) : 0);
  }
  if (dice.one_in(2)) {
    s.dropout = {.probability = dice.pick({0.1, 0.3, 0.5, 1.0}),
                 .seed = dice.bits(),
                 .offset = dice.bits(),
                 .first_step = dice.pick<int64_t>({0, 3, (int64_t{1} << 32) - 2}),
                 .first_row = dice.below(3)};
    s.seed_on_device = dice.one_in(2);
  }
}

void draw_forms(Dice& dice, Scenario& s) {
  for (int64_t i = 0, has_mask = dice.below(2); i < has_mask * s.steps * s.batch; ++i)
    s.mask.push_back(dice.one_in(3) ? 0 : dice.pick<std::uint8_t>({1, 2, 255}));
  if (dice.one_in(2)) {
    s.recurrent_dropout = dice.pick({0.1, 0.3, 0.5, 1.0});
    s.dropout.seed = dice.bits();
  }
  if (s.cell != CAULK_RNN_LSTM) return;
  s.gives_cells = dice.one_in(2);
  // The deviation of just a few units is at the mercy of rounding.
  const bool can_be_normed = s.projection == 0 && !s.skips_input && s.mode != CAULK_RNN_TRAINING_LEAN &&
                             s.members == 1 && (s.hidden > 8 || s.dtype == CAULK_F64);
  if (can_be_normed && !dice.one_in(3)) {
    s.norm = dice.pick({CAULK_RNN_NORM_SUM, CAULK_RNN_NORM_APART});
    s.norm_epsilon = dice.pick({0.0, 0.1});
  }
  if (dice.one_in(2)) return;
  if (s.biased && s.norm == CAULK_RNN_NO_NORM) s.cell_clip = kClearClip;
  if (s.dtype == CAULK_F64 || s.mode == CAULK_RNN_INFERENCE) s.cell_clip = dice.pick({0.1, 0.4, 1.0});
}

void draw_call(Dice& dice, Scenario& s) {
  s.has_initial_states = !dice.one_in(3);
  s.has_final_gradients = !dice.one_in(3);
  s.has_dy = !dice.one_in(6);
  s.spare_steps = dice.pick({0, 0, 1, 40});
  s.spare_batch = dice.pick({0, 0, 1, 9});
  s.prepares_weights = s.seed % 4 == 0 && s.members == 1;
  s.stacks_flat = s.members > 1 && dice.one_in(2);
  s.accumulates = dice.one_in(3);
  s.defers_weights = dice.one_in(4) && s.members == 1;
  s.unwanted = dice.one_in(3) ? static_cast<std::uint32_t>(dice.bits()) : 0;
}

class Property : public RnnTest {
 protected:
  void check_draws(std::uint64_t first_seed, int count, Size size, int most_members = 1) {
    constexpr double kTypicalMagnitude = 0.25;
    for (std::uint64_t seed = first_seed; count > 0 && !HasFailure(); ++seed) {
      Dice dice(seed);
      Scenario s{.seed = seed};
      if (most_members > 1) s.members = 2 + static_cast<int>(dice.below(most_members - 1));
      draw_network(dice, size, s);
      draw_batch(dice, size, is_slow() ? 2 : 11, s);
      draw_call(dice, s);
      if (seed % 3 == 1) draw_forms(dice, s);
      if (!accepts(s)) continue;
      const int64_t step_bytes = s.batch * s.hidden * (size == Size::kDeep ? 8000 : 24);
      if (dice.one_in(3)) s.max_scratch_bytes = least_scratch(s) + dice.below(4) * step_bytes;
      check(s, kTypicalMagnitude);
      --count;
    }
  }
};

TEST_P(Property, SmallNetworksMatchTheReference) {
  check_draws(1000 * GetParam().device, is_slow() ? 100 : 300, Size::kSmall);
}

TEST_P(Property, LargeNetworksMatchTheReference) {
  check_draws(5000 + 1000 * GetParam().device, is_slow() ? 2 : 20, Size::kLarge);
}

TEST_P(Property, DeepNetworksMatchTheReference) {
  check_draws(20'000 + 1000 * GetParam().device, is_slow() ? 8 : 60, Size::kDeep);
}

TEST_P(Property, EnsemblesMatchTheReference) {
  check_draws(10'000 + 1000 * GetParam().device, is_slow() ? 25 : 80, Size::kSmall, is_slow() ? 3 : 5);
  check_draws(15'000 + 1000 * GetParam().device, is_slow() ? 0 : 6, Size::kLarge, 3);
}

CAULK_TEST_ON(every_rnn_variant, Property);

}  // namespace
}  // namespace caulk::test
