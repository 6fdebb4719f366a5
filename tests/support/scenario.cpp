#include "support/scenario.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "support/numbers.hpp"

namespace caulk::test {
namespace {

class Draw {
 public:
  explicit Draw(const Scenario& scenario) : s_(scenario), random_(scenario.seed) {}

  // [outer, B, width]
  Values rows(int64_t outer, int64_t width, caulk_dtype dtype, bool is_gradient) {
    const int64_t distinct = s_.distinct_rows != 0 ? s_.distinct_rows : s_.batch;
    Values values(outer * s_.batch * width);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const bool repeats = i / width % s_.batch >= distinct;
      values[i] = repeats ? values[i - distinct * width]
                          : rounded(dtype, avoids_kinks() && !is_gradient ? positive() : any());
    }
    return values;
  }

  Values sequence(int64_t width, bool is_gradient) {
    Values values = rows(s_.steps, width, s_.dtype, is_gradient);
    for (int64_t row = 0; row < s_.batch; ++row) {
      for (int64_t step = 0; step < s_.steps && width > 0; ++step) {
        if (step < s_.length(row) && !s_.is_skipped(step, row)) continue;
        std::fill_n(&values[(step * s_.batch + row) * width], width,
                    std::numeric_limits<double>::quiet_NaN());
      }
    }
    return values;
  }

  Tensors tensors(int64_t layer) {
    Tensors all;
    for (int t = 0; t < kTensorCount; ++t) {
      const int64_t columns = s_.columns(layer, static_cast<Tensor>(t));
      const double terms = static_cast<double>(std::max<int64_t>(columns, 2));
      const int64_t elements = s_.elements(layer, static_cast<Tensor>(t));
      all[t].resize(s_.members * elements);
      for (int64_t i = 0; i < std::ssize(all[t]); ++i) {
        const bool is_off = i % elements / columns % 3 == 1 && !(s_.skips_input && layer == 0);
        double value = avoids_kinks() ? (is_off ? -1 : 1) * positive() / terms : any() / std::sqrt(terms);
        if (t == kGateGain || t == kRecurrentGain || t == kCellGain) value = 0.75 + value / 2;
        if (clips_clearly()) value = value / 4 + (t == kInputBias ? decisive_bias(i % elements) : 0);
        all[t][i] = rounded(s_.dtype, value);
      }
    }
    return all;
  }

  Values first_c() {
    Values c = rows(s_.entries(), s_.c_width(), s_.state_dtype(), false);
    for (double& value : c) value = rounded(s_.state_dtype(), value / (clips_clearly() ? 8 : 1));
    return c;
  }

 private:
  [[nodiscard]] bool clips_clearly() const { return s_.cell_clip == kClearClip; }

  // Of three units, one's c is always clipped from above, one's from below, and one's never.
  [[nodiscard]] double decisive_bias(int64_t row) const {
    constexpr double kByGate[3][4] = {{2, 0, 2.5, 0}, {2, 0, -2.5, 0}, {-3.5, -1.5, 0, 0}};
    return kByGate[row % s_.hidden % 3][row / s_.hidden];
  }

  // Near zero, coarse rounding flips a ReLU and with it a whole gradient. So there, each unit's terms get one
  // sign.
  [[nodiscard]] bool avoids_kinks() const { return s_.cell == CAULK_RNN_RELU && s_.dtype != CAULK_F64; }

  double any() { return std::ldexp(static_cast<double>(random_() >> 11), -52) - 1; }
  double positive() { return 0.6 + 0.4 * any(); }

  const Scenario& s_;
  std::mt19937_64 random_;
};

double norm(const Values& values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return std::sqrt(sum);
}

double distance(const Values& a, const Values& b) {
  if (a.size() != b.size()) return std::numeric_limits<double>::quiet_NaN();
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return std::sqrt(sum);
}

}  // namespace

int64_t Scenario::gates() const {
  if (cell == CAULK_RNN_LSTM) return 4;
  return cell == CAULK_RNN_GRU ? 3 : 1;
}

int64_t Scenario::columns(int64_t layer, Tensor tensor) const {
  if (tensor == kInputMatrix) return layer == 0 ? input : output_width();
  if (tensor == kRecurrentMatrix) return output();
  return tensor == kProjection ? hidden : 1;
}

int64_t Scenario::elements(int64_t layer, Tensor tensor) const {
  if (tensor == kInputMatrix && skips_input && layer == 0) return 0;
  if ((tensor == kInputBias || tensor == kRecurrentBias) && !biased) return 0;
  if (tensor >= kGateGain && norm == CAULK_RNN_NO_NORM) return 0;
  if (tensor == kRecurrentGain && norm != CAULK_RNN_NORM_APART) return 0;
  if (tensor >= kCellGain) return hidden;
  return (tensor == kProjection ? projection : gates() * hidden) * columns(layer, tensor);
}

int64_t Scenario::length(int64_t row) const { return lengths.empty() ? steps : lengths[row]; }

caulk_rnn_desc Scenario::desc(const char* variant) const {
  return {.struct_size = sizeof(caulk_rnn_desc),
          .cell = cell,
          .dtype = dtype,
          .mode = mode,
          .direction = direction,
          .input_size = input,
          .hidden_size = hidden,
          .projection_size = projection,
          .layers = layers,
          .max_steps = std::max<int64_t>(steps + spare_steps, 1),
          .max_batch = std::max<int64_t>(batch / members + spare_batch, 1) * members,
          .bias = biased ? CAULK_RNN_WITH_BIAS : CAULK_RNN_NO_BIAS,
          .input = skips_input ? CAULK_RNN_SKIP_INPUT : CAULK_RNN_LINEAR_INPUT,
          .state_dtype = wide_states ? state_dtype() : CAULK_DTYPE_DEFAULT,
          .math = allows_tf32 ? CAULK_MATH_ALLOW_TF32 : CAULK_MATH_STRICT,
          .max_scratch_bytes = max_scratch_bytes,
          .variant = variant,
          .members = members,
          .recurrent_dropout = recurrent_dropout,
          .cell_clip = cell_clip,
          .norm_epsilon = norm_epsilon,
          .norm = norm,
          .cell_states = gives_cells ? 1 : 0};
}

// A result has been through a handful of roundings in each layer, each of at most half an epsilon.
double Scenario::tolerance() const {
  const auto roundings = static_cast<double>(4 + 2 * layers);
  if (dtype == CAULK_F64) return 1e-12;
  if (dtype == CAULK_F32 && !allows_tf32) return 1e-5;
  return roundings * (dtype == CAULK_BF16 ? 0x1p-8 : 0x1p-11);
}

std::ostream& operator<<(std::ostream& out, const Scenario& s) {
  return out << "cell " << s.cell << " dtype " << s.dtype << " I " << s.input << " H " << s.hidden << " P "
             << s.projection << " L " << s.layers << " T " << s.steps << " B " << s.batch << " members "
             << s.members << " direction " << s.direction << " mode " << s.mode << " arrangement "
             << static_cast<int>(s.arrangement) << (s.skips_input ? " skip" : "")
             << (s.lengths.empty() ? "" : " lengths") << (s.resets.empty() ? "" : " resets")
             << (s.defers_weights ? " deferred" : "") << (s.prepares_weights ? " prepared" : "")
             << (s.mask.empty() ? "" : " mask") << (s.gives_cells ? " cells" : "") << " norm " << s.norm
             << " clip " << s.cell_clip << " recurrent dropout " << s.recurrent_dropout << " dropout "
             << s.dropout.probability << " cap " << s.max_scratch_bytes << " seed " << s.seed;
}

Inputs draw_inputs(const Scenario& s) {
  Draw draw(s);
  Inputs inputs;
  for (int64_t entry = 0; entry < s.entries(); ++entry)
    inputs.weights.push_back(draw.tensors(entry / s.directions()));
  inputs.x = draw.sequence(s.input, false);
  if (s.has_initial_states) {
    inputs.h_initial = draw.rows(s.entries(), s.output(), s.state_dtype(), false);
    inputs.c_initial = draw.first_c();
  }
  if (s.mode == CAULK_RNN_INFERENCE) return inputs;
  if (s.has_dy) inputs.dy = draw.sequence(s.output_width(), true);
  inputs.d_cells = draw.sequence(s.cells_width(), true);
  if (s.has_final_gradients) {
    inputs.dh_final = draw.rows(s.entries(), s.output(), s.state_dtype(), true);
    inputs.dc_final = draw.rows(s.entries(), s.c_width(), s.state_dtype(), true);
  }
  for (int64_t entry = 0; entry < s.entries() && s.accumulates; ++entry) {
    inputs.old_gradients.push_back(draw.tensors(entry / s.directions()));
  }
  return inputs;
}

std::string gradient_name(int64_t entry, Tensor tensor) {
  constexpr std::array kNames{"input",     "recurrent",      "input_bias", "recurrent_bias", "projection",
                              "gate_gain", "recurrent_gain", "cell_gain",  "cell_bias"};
  return "d_" + std::string(kNames[tensor]) + "_" + std::to_string(entry);
}

double relative_error(const Values& got, const Values& expected) {
  return distance(got, expected) / norm(expected);
}

void expect_close(const Results& got, const Results& expected, double tolerance, double floor) {
  ASSERT_TRUE(got.contains("y"));
  for (const auto& [name, values] : got) {
    ASSERT_TRUE(expected.contains(name)) << name;
    const double scale =
        std::max(norm(expected.at(name)), floor * std::sqrt(static_cast<double>(values.size())));
    EXPECT_LE(distance(values, expected.at(name)), tolerance * scale)
        << name << " has relative error " << relative_error(values, expected.at(name));
  }
}

}  // namespace caulk::test
