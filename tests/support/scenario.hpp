// One problem for a recurrent network, its random inputs, and how results are compared.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <ostream>
#include <string>
#include <vector>

#include "caulk/caulk.h"
#include "support/guarded.hpp"

namespace caulk::test {

using std::int64_t;

enum class Arrangement : std::uint8_t { kTimeMajor, kBatchMajor, kGapped, kPacked };

// In the order of caulk_rnn_tensor, and then of caulk_rnn_norms.
enum Tensor : std::uint8_t {
  kInputMatrix,
  kRecurrentMatrix,
  kInputBias,
  kRecurrentBias,
  kProjection,
  kGateGain,
  kRecurrentGain,
  kCellGain,
  kCellBias,
  kTensorCount
};

// Inputs are drawn so that no c comes near this bound, where rounding would decide a whole gradient.
inline constexpr double kClearClip = 0.25;

struct Scenario {
  caulk_rnn_cell cell = CAULK_RNN_LSTM;
  caulk_dtype dtype = CAULK_F32;
  int64_t input = 5, hidden = 7, projection = 0, layers = 1;
  int64_t steps = 4, batch = 3;
  int32_t members = 1;  // They share the batch.
  caulk_rnn_direction direction = CAULK_RNN_FORWARD;
  caulk_rnn_mode mode = CAULK_RNN_TRAINING;
  bool biased = true, skips_input = false, wide_states = false, allows_tf32 = false;

  bool has_initial_states = true, has_final_gradients = true, has_dy = true;
  std::vector<std::int32_t> lengths;
  std::vector<std::uint8_t> resets;  // [T, B]
  caulk_dropout dropout{};
  std::vector<std::uint8_t> mask;  // [T, B]
  double recurrent_dropout = 0;
  double cell_clip = 0;  // To train in anything but fp64, it must be kClearClip, with biases and no norm.
  caulk_rnn_norm norm = CAULK_RNN_NO_NORM;
  double norm_epsilon = 0;
  bool gives_cells = false;

  // How the library is called; none of it changes the answer, apart from which results there are.
  Arrangement arrangement = Arrangement::kTimeMajor;
  int64_t spare_steps = 0, spare_batch = 0;  // the plan is made for so many more
  int64_t max_scratch_bytes = 0;
  bool accumulates = false, defers_weights = false, seed_on_device = false, prepares_weights = false;
  bool stacks_flat = false;    // An ensemble's tensors then have one stride, with gaps between the members.
  std::uint32_t unwanted = 0;  // a bit for each optional result, in turn

  // If not zero, row b repeats row b modulo this, so that the reference can afford a large batch.
  int64_t distinct_rows = 0;
  std::uint64_t seed = 1;

  [[nodiscard]] int directions() const { return direction == CAULK_RNN_BIDIRECTIONAL ? 2 : 1; }
  [[nodiscard]] int64_t entries() const { return layers * directions(); }
  [[nodiscard]] int64_t gates() const;
  [[nodiscard]] int64_t output() const { return projection != 0 ? projection : hidden; }
  [[nodiscard]] int64_t output_width() const { return directions() * output(); }
  [[nodiscard]] int64_t c_width() const { return cell == CAULK_RNN_LSTM ? hidden : 0; }
  [[nodiscard]] int64_t columns(int64_t layer, Tensor tensor) const;
  [[nodiscard]] int64_t elements(int64_t layer, Tensor tensor) const;
  [[nodiscard]] int64_t cells_width() const { return gives_cells ? directions() * hidden : 0; }
  [[nodiscard]] bool is_skipped(int64_t step, int64_t row) const {
    return !mask.empty() && mask[step * batch + row] == 0;
  }
  [[nodiscard]] int64_t length(int64_t row) const;
  [[nodiscard]] caulk_dtype state_dtype() const {
    return wide_states && dtype != CAULK_F64 ? CAULK_F32 : dtype;
  }
  [[nodiscard]] caulk_rnn_desc desc(const char* variant) const;

  // On the normwise relative error of any result.
  [[nodiscard]] double tolerance() const;
};

std::ostream& operator<<(std::ostream& out, const Scenario& scenario);

using Tensors = std::array<Values, kTensorCount>;

// Dense and time-major, and exact in their types. Padding holds NaN. What is absent is empty. Each
// tensor holds one member after another.
struct Inputs {
  Values x, h_initial, c_initial;
  Values dy, d_cells, dh_final, dc_final;
  std::vector<Tensors> weights, old_gradients;
};

Inputs draw_inputs(const Scenario& scenario);

// "y", "cells", "h_final", "c_final", "dx", "dh_initial", "dc_initial", and gradient_name's.
using Results = std::map<std::string, Values>;
std::string gradient_name(int64_t entry, Tensor tensor);

// NaN if `got` holds one.
double relative_error(const Values& got, const Values& expected);

// Checks each result that `got` has. `floor` is a magnitude below which an element counts as that large, for
// arrays so small that one cancellation would decide their norm.
void expect_close(const Results& got, const Results& expected, double tolerance, double floor = 0);

}  // namespace caulk::test
