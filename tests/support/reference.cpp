#include "support/reference.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

namespace caulk::test {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// Either may be absent.
void add(Values& to, const Values& values, double factor = 1) {
  for (std::size_t i = 0; i < std::min(to.size(), values.size()); ++i) to[i] += factor * values[i];
}

Values product(const Values& matrix, const Values& x) {
  Values result(matrix.size() / x.size());
  const double* weight = matrix.data();
  for (double& sum : result) {
    for (const double value : x) sum += *weight++ * value;
  }
  return result;
}

// Returns the gradient of x, and adds `copies` times that of the matrix. With no matrix, x went to every
// gate.
Values product_backward(const Values& matrix, const Values& x, const Values& gradient, double copies,
                        Values& d_matrix) {
  Values dx(x.size());
  for (std::size_t i = 0; i < gradient.size(); ++i) {
    const double g = gradient[i];
    if (matrix.empty()) {
      dx[i % x.size()] += g;
      continue;
    }
    const double* row = &matrix[i * x.size()];
    double* d_row = &d_matrix[i * x.size()];
    for (std::size_t j = 0; j < x.size(); ++j) dx[j] += g * row[j];
    for (std::size_t j = 0; j < x.size(); ++j) d_row[j] += copies * g * x[j];
  }
  return dx;
}

Values times(Values values, const Values& factors) {
  std::ranges::transform(values, factors, values.begin(), std::multiplies());
  return values;
}

double mean(const Values& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

// gain (x - mean) / deviation, or x itself if there is no gain.
class LayerNorm {
 public:
  Values forward(Values x, const Values& gain, double epsilon) {
    if (gain.empty()) return x;
    const double centre = mean(x);
    for (double& value : x) value -= centre;
    deviation_ = std::sqrt(mean(times(x, x)) + (epsilon != 0 ? epsilon : 1e-5));
    for (double& value : x) value /= deviation_;
    normal_ = x;
    return times(x, gain);
  }

  Values backward(const Values& gradient, const Values& gain, double copies, Values& d_gain) const {
    if (gain.empty()) return gradient;
    Values dx = times(gradient, gain);
    const double shift = mean(dx);
    const double stretch = mean(times(dx, normal_));
    for (std::size_t i = 0; i < dx.size(); ++i) {
      d_gain[i] += copies * gradient[i] * normal_[i];
      dx[i] = (dx[i] - shift - stretch * normal_[i]) / deviation_;
    }
    return dx;
  }

 private:
  Values normal_;
  double deviation_ = 0;
};

struct State {
  Values h, c;
  void clear() { *this = {Values(h.size()), Values(c.size())}; }
};

// One step of one layer and direction, remembered for backward.
class Step {
 public:
  // `factors` are recurrent dropout's.
  Step(const Scenario& s, const Tensors& w, Values x, const Values& factors, State& state)
      : s_(s), w_(w), x_(std::move(x)), factors_(factors), before_(state) {
    find_sums();
    if (s.cell == CAULK_RNN_LSTM) {
      for (int64_t u = 0; u < s.hidden; ++u)
        state.c[u] = sigmoid(sum(1, u)) * before_.c[u] + sigmoid(sum(0, u)) * std::tanh(sum(2, u));
      state.c = norm_of_c_.forward(state.c, w[kCellGain], s.norm_epsilon);
      add(state.c, w[kCellBias]);
      unclipped_ = state.c;
      for (double& c : state.c) c = s.cell_clip != 0 ? std::clamp(c, -s.cell_clip, s.cell_clip) : c;
    }
    for (int64_t u = 0; u < s.hidden; ++u) {
      if (s.cell == CAULK_RNN_LSTM) {
        out_.push_back(sigmoid(sum(3, u)) * std::tanh(state.c[u]));
      } else if (s.cell == CAULK_RNN_GRU) {
        out_.push_back((1 - sigmoid(sum(1, u))) * new_gate(u) + sigmoid(sum(1, u)) * before_.h[u]);
      } else {
        out_.push_back(s.cell == CAULK_RNN_TANH ? std::tanh(sum(0, u)) : std::max(sum(0, u), 0.0));
      }
    }
    c_ = state.c;
    state.h = s.projection != 0 ? product(w[kProjection], out_) : out_;
  }

  // Takes `d` back over this step, and returns the gradient of x.
  Values backward(State& d, double copies, Tensors& dw) const {
    const Values d_out =
        s_.projection != 0 ? product_backward(w_[kProjection], out_, d.h, copies, dw[kProjection]) : d.h;
    const int64_t n = s_.hidden;
    Values d_from_x(from_x_.size());
    d.h.assign(d.h.size(), 0);
    for (int64_t u = 0; u < std::ssize(d.c); ++u) {
      const double dc = d.c[u] + d_out[u] * sigmoid(sum(3, u)) / std::pow(std::cosh(c_[u]), 2);
      d.c[u] = c_[u] == unclipped_[u] || std::isnan(c_[u]) ? dc : 0;
    }
    add(dw[kCellBias], d.c, copies);
    d.c = norm_of_c_.backward(d.c, w_[kCellGain], copies, dw[kCellGain]);
    for (int64_t u = 0; u < n; ++u) {
      if (s_.cell == CAULK_RNN_LSTM) {
        const double i = sigmoid(sum(0, u));
        const double f = sigmoid(sum(1, u));
        const double o = sigmoid(sum(3, u));
        const double dc = d.c[u];
        d_from_x[u] = dc * std::tanh(sum(2, u)) * i * (1 - i);
        d_from_x[n + u] = dc * before_.c[u] * f * (1 - f);
        d_from_x[2 * n + u] = dc * i / std::pow(std::cosh(sum(2, u)), 2);
        d_from_x[3 * n + u] = d_out[u] * std::tanh(c_[u]) * o * (1 - o);
        d.c[u] = dc * f;
      } else if (s_.cell == CAULK_RNN_GRU) {
        const double r = sigmoid(sum(0, u));
        const double z = sigmoid(sum(1, u));
        d_from_x[2 * n + u] = d_out[u] * (1 - z) * (1 - new_gate(u) * new_gate(u));
        d_from_x[u] = d_from_x[2 * n + u] * from_h_[2 * n + u] * r * (1 - r);
        d_from_x[n + u] = d_out[u] * (before_.h[u] - new_gate(u)) * z * (1 - z);
        d.h[u] = d_out[u] * z;
      } else if (s_.cell == CAULK_RNN_TANH) {
        d_from_x[u] = d_out[u] / std::pow(std::cosh(sum(0, u)), 2);
      } else {
        d_from_x[u] = sum(0, u) > 0 ? d_out[u] : 0;
      }
    }
    Values d_from_h = d_from_x;
    for (int64_t u = 0; u < n && s_.cell == CAULK_RNN_GRU; ++u) d_from_h[2 * n + u] *= sigmoid(sum(0, u));
    return sums_backward(d_from_x, d_from_h, d.h, copies, dw);
  }

 private:
  void find_sums() {
    from_h_ = product(w_[kRecurrentMatrix], times(before_.h, factors_));
    from_x_ = product(w_[kInputMatrix], x_);
    while (from_x_.size() < from_h_.size()) from_x_.insert(from_x_.end(), x_.begin(), x_.end());
    if (s_.norm == CAULK_RNN_NORM_SUM) add(from_x_, std::exchange(from_h_, Values(from_h_.size())));
    from_x_ = norm_of_x_.forward(from_x_, w_[kGateGain], s_.norm_epsilon);
    from_h_ = norm_of_h_.forward(from_h_, w_[kRecurrentGain], s_.norm_epsilon);
    add(from_x_, w_[kInputBias]);
    add(from_h_, w_[kRecurrentBias]);
  }

  // Adds to `dh`, and returns the gradient of x.
  Values sums_backward(Values d_from_x, Values d_from_h, Values& dh, double copies, Tensors& dw) const {
    add(dw[kInputBias], d_from_x, copies);
    add(dw[kRecurrentBias], d_from_h, copies);
    d_from_x = norm_of_x_.backward(d_from_x, w_[kGateGain], copies, dw[kGateGain]);
    d_from_h = s_.norm == CAULK_RNN_NORM_SUM
                   ? d_from_x
                   : norm_of_h_.backward(d_from_h, w_[kRecurrentGain], copies, dw[kRecurrentGain]);
    add(dh, times(product_backward(w_[kRecurrentMatrix], times(before_.h, factors_), d_from_h, copies,
                                   dw[kRecurrentMatrix]),
                  factors_));
    return product_backward(w_[kInputMatrix], x_, d_from_x, copies, dw[kInputMatrix]);
  }

  [[nodiscard]] double sum(int64_t gate, int64_t u) const {
    return from_x_[gate * s_.hidden + u] + from_h_[gate * s_.hidden + u];
  }
  [[nodiscard]] double new_gate(int64_t u) const {
    return std::tanh(from_x_[2 * s_.hidden + u] + sigmoid(sum(0, u)) * from_h_[2 * s_.hidden + u]);
  }

  const Scenario& s_;
  const Tensors& w_;
  Values x_, factors_;
  State before_;
  Values from_h_, from_x_, out_, unclipped_, c_;
  LayerNorm norm_of_x_, norm_of_h_, norm_of_c_;
};

// One row of the batch, as if it were run alone, and stored for every row that repeats it.
class Row {
  using Sequence = std::vector<Values>;
  static constexpr int64_t kFirstRecurrentMask = 65536;

 public:
  Row(const Scenario& s, const Inputs& in, int64_t row, int64_t period, Results& results)
      : s_(s),
        in_(in),
        row_(row),
        period_(period),
        length_(s.length(row)),
        results_(results),
        tape_(s.entries()) {}

  void forward() {
    Sequence x = sequence(in_.x, s_.input);
    Sequence cells;
    for (int64_t layer = 0; layer < s_.layers; ++layer) {
      Sequence y(length_);
      cells.assign(length_, {});
      for (int64_t entry = layer * s_.directions(); entry < (layer + 1) * s_.directions(); ++entry) {
        State state{get(in_.h_initial, entry, s_.output()), get(in_.c_initial, entry, s_.c_width())};
        const Values kept = factors(s_.recurrent_dropout, kFirstRecurrentMask + entry, 0, s_.output());
        for (int64_t i = 0; i < length_; ++i) {
          const int64_t t = time_of(entry, i);
          if (resets(t) && !is_reversed(entry)) state.clear();
          State output = state;
          output.clear();
          if (!s_.is_skipped(t, row_)) {
            const Step step(s_, in_.weights[entry], x[t], kept, state);
            if (s_.mode != CAULK_RNN_INFERENCE) tape_[entry].push_back(step);
            output = state;
          }
          y[t].insert(y[t].end(), output.h.begin(), output.h.end());
          cells[t].insert(cells[t].end(), output.c.begin(), output.c.end());
          if (resets(t) && is_reversed(entry)) state.clear();
        }
        put("h_final", entry, state.h);
        put("c_final", entry, state.c);
      }
      x = layer + 1 < s_.layers ? dropped(layer, y) : y;
    }
    for (int64_t t = 0; t < length_; ++t) put("y", t, x[t]);
    for (int64_t t = 0; t < length_ && s_.gives_cells; ++t) put("cells", t, cells[t]);
  }

  void backward(std::vector<Tensors>& dw) {
    const int64_t copies = (s_.batch - row_ + period_ - 1) / period_;
    Sequence dy = sequence(in_.dy, s_.output_width());
    const Sequence dc = sequence(in_.d_cells, s_.cells_width());
    for (int64_t layer = s_.layers - 1; layer >= 0; --layer) {
      Sequence dx(length_, Values(s_.columns(layer, kInputMatrix)));
      for (int64_t entry = layer * s_.directions(); entry < (layer + 1) * s_.directions(); ++entry) {
        State d{get(in_.dh_final, entry, s_.output()), get(in_.dc_final, entry, s_.c_width())};
        for (int64_t i = length_ - 1; i >= 0; --i) {
          const int64_t t = time_of(entry, i);
          if (resets(t) && is_reversed(entry)) d.clear();
          if (!s_.is_skipped(t, row_)) {
            const int64_t direction = entry % s_.directions();
            add(d.h, Values(dy[t].begin() + direction * s_.output(), dy[t].end()));
            if (s_.gives_cells && layer + 1 == s_.layers)
              add(d.c, Values(dc[t].begin() + direction * s_.hidden, dc[t].end()));
            add(dx[t], tape_[entry].back().backward(d, static_cast<double>(copies), dw[entry]));
            tape_[entry].pop_back();
          }
          if (resets(t) && !is_reversed(entry)) d.clear();
        }
        put("dh_initial", entry, d.h);
        put("dc_initial", entry, d.c);
      }
      dy = layer > 0 ? dropped(layer - 1, dx) : dx;
    }
    for (int64_t t = 0; t < length_; ++t) put("dx", t, dy[t]);
  }

 private:
  [[nodiscard]] bool is_reversed(int64_t entry) const {
    return s_.direction == CAULK_RNN_REVERSE || entry % s_.directions() == 1;
  }
  [[nodiscard]] int64_t time_of(int64_t entry, int64_t i) const {
    return is_reversed(entry) ? length_ - 1 - i : i;
  }
  [[nodiscard]] bool resets(int64_t t) const {
    return !s_.resets.empty() && s_.resets[t * s_.batch + row_] != 0;
  }

  [[nodiscard]] Values get(const Values& array, int64_t outer, int64_t width) const {
    if (array.empty()) return Values(width);
    const auto first = array.begin() + (outer * s_.batch + row_) * width;
    return {first, first + width};
  }

  [[nodiscard]] Sequence sequence(const Values& array, int64_t width) const {
    Sequence steps;
    for (int64_t t = 0; t < length_; ++t) steps.push_back(get(array, t, width));
    return steps;
  }

  void put(const char* name, int64_t outer, const Values& values) {
    for (int64_t row = row_; row < s_.batch; row += period_) {
      std::ranges::copy(values, results_[name].begin() + (outer * s_.batch + row) * std::ssize(values));
    }
  }

  // By the rule in docs/rnn.md.
  [[nodiscard]] Values factors(double probability, int64_t layer, int64_t time, int64_t width) const {
    Values all(width, 1);
    if (probability == 0) return all;
    const caulk_dropout& d = s_.dropout;
    const auto word = [](std::uint64_t value, int index = 0) {
      return static_cast<std::uint32_t>(value >> (32 * index));
    };
    const auto key = reference_philox({word(d.offset), word(d.offset, 1), word(layer), 0},
                                      {word(d.seed), word(d.seed, 1)});
    for (int64_t j = 0; j < width; ++j) {
      const auto draw = reference_philox({word(j / 4), word(d.first_row + row_), word(time), word(time, 1)},
                                         {key[0], key[1]});
      all[j] = draw[j % 4] >= std::floor(std::ldexp(probability, 32)) ? 1 / (1 - probability) : 0;
    }
    return all;
  }

  [[nodiscard]] Sequence dropped(int64_t layer, Sequence steps) const {
    for (int64_t t = 0; t < length_; ++t)
      steps[t] = times(
          steps[t], factors(s_.dropout.probability, layer, s_.dropout.first_step + t, std::ssize(steps[t])));
    return steps;
  }

  const Scenario& s_;
  const Inputs& in_;
  int64_t row_, period_, length_;
  Results& results_;
  std::vector<std::vector<Step>> tape_;
};

std::vector<Tensors> share_of(std::vector<Tensors> entries, int64_t member, int64_t members) {
  for (Tensors& tensors : entries) {
    for (Values& values : tensors) {
      const int64_t size = std::ssize(values) / members;
      values = Values(values.begin() + member * size, values.begin() + (member + 1) * size);
    }
  }
  return entries;
}

}  // namespace

std::array<std::uint32_t, 4> reference_philox(std::array<std::uint32_t, 4> counter,
                                              std::array<std::uint32_t, 2> key) {
  for (std::uint32_t round = 0; round < 10; ++round) {
    const auto [a, b, c, d] = counter;
    const auto high = [](std::uint64_t x, std::uint64_t y) {
      return static_cast<std::uint32_t>(x * y >> 32);
    };
    counter = {high(c, 3449720151U) ^ b ^ (key[0] + round * 2654435769U), c * 3449720151U,
               high(a, 3528531795U) ^ d ^ (key[1] + round * 3144134277U), a * 3528531795U};
  }
  return counter;
}

Results run_reference(const Scenario& s, const Inputs& inputs) {
  const bool trains = s.mode != CAULK_RNN_INFERENCE;
  Results results;
  results["y"].resize(s.steps * s.batch * s.output_width());
  results["cells"].resize(s.steps * s.batch * s.cells_width());
  results["dx"].resize(trains ? s.steps * s.batch * s.input : 0);
  for (const char* name : {"h_final", "dh_initial"}) results[name].resize(s.entries() * s.batch * s.output());
  for (const char* name : {"c_final", "dc_initial"})
    results[name].resize(s.entries() * s.batch * s.c_width());

  const int64_t period = s.distinct_rows != 0 ? std::min(s.distinct_rows, s.batch) : s.batch;
  const int64_t rows = period / s.members;
  Inputs own = inputs;
  for (int64_t member = 0; member < s.members; ++member) {
    own.weights = share_of(inputs.weights, member, s.members);
    std::vector<Tensors> dw = share_of(inputs.old_gradients, member, s.members);
    dw.resize(s.entries());
    for (int64_t entry = 0; entry < s.entries(); ++entry) {
      for (int t = 0; t < kTensorCount; ++t) dw[entry][t].resize(own.weights[entry][t].size());
    }
    for (int64_t index = member * rows; index < (member + 1) * rows; ++index) {
      Row row(s, own, index, period, results);
      row.forward();
      if (trains) row.backward(dw);
    }
    for (int64_t entry = 0; entry < s.entries(); ++entry) {
      for (int t = 0; t < kTensorCount; ++t) {
        Values& all = results[gradient_name(entry, static_cast<Tensor>(t))];
        all.insert(all.end(), dw[entry][t].begin(), dw[entry][t].end());
      }
    }
  }
  return results;
}

}  // namespace caulk::test
