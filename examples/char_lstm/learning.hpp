// The rest of the model, in plain loops on the host: a softmax over the alphabet, and Adam.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <random>
#include <span>
#include <vector>

namespace example {

class Parameters {
 public:
  Parameters(std::size_t count, float bound, std::mt19937& random)
      : values_(count), mean_(count), square_(count) {
    std::uniform_real_distribution<float> uniform(-bound, bound);
    for (float& value : values_) value = uniform(random);
  }

  [[nodiscard]] const std::vector<float>& values() const { return values_; }

  void descend(const std::vector<float>& gradient, float rate) {
    constexpr float kMeanDecay = 0.9F;
    constexpr float kSquareDecay = 0.99F;
    ++updates_;
    const float size =
        rate * std::sqrt(1 - std::pow(kSquareDecay, updates_)) / (1 - std::pow(kMeanDecay, updates_));
    for (std::size_t i = 0; i < values_.size(); ++i) {
      mean_[i] += (1 - kMeanDecay) * (gradient[i] - mean_[i]);
      square_[i] += (1 - kSquareDecay) * (gradient[i] * gradient[i] - square_[i]);
      values_[i] -= size * mean_[i] / (std::sqrt(square_[i]) + 1e-8F);
    }
  }

 private:
  std::vector<float> values_, mean_, square_;
  float updates_ = 0;
};

// A [hidden, symbols] matrix and a row of biases.
class Readout {
 public:
  Readout(std::size_t hidden, std::size_t symbols, std::mt19937& random)
      : hidden_(hidden), symbols_(symbols), weights_((hidden + 1) * symbols, 0.05F, random) {}

  [[nodiscard]] std::vector<float> probabilities(std::span<const float> h, float temperature = 1) const {
    const float* weights = weights_.values().data();
    std::vector<float> p(weights + hidden_ * symbols_, weights + (hidden_ + 1) * symbols_);
    for (std::size_t unit = 0; unit < hidden_; ++unit) add_scaled(h[unit], weights + unit * symbols_, p);
    const float largest = std::ranges::max(p);
    float sum = 0;
    for (float& value : p) sum += value = std::exp((value - largest) / temperature);
    for (float& value : p) value /= sum;
    return p;
  }

  // Takes one step on the mean cross-entropy of the rows of `h`, which it returns, and gives that of `h` in
  // `dh`.
  double learn(const std::vector<float>& h, const std::vector<int>& targets, float rate,
               std::vector<float>& dh) {
    const auto rows = static_cast<float>(targets.size());
    std::vector<float> by_symbol(hidden_ * symbols_);
    for (std::size_t i = 0; i < by_symbol.size(); ++i)
      by_symbol[i] = weights_.values()[i % hidden_ * symbols_ + i / hidden_];
    std::vector<float> gradient(weights_.values().size());
    dh.assign(h.size(), 0);
    double loss = 0;
    for (std::size_t row = 0; row < targets.size(); ++row) {
      const std::span<const float> state = std::span(h).subspan(row * hidden_, hidden_);
      std::vector<float> error = probabilities(state);
      loss -= std::log(error[targets[row]]) / rows;
      error[targets[row]] -= 1;
      for (std::size_t unit = 0; unit <= hidden_; ++unit) {
        add_scaled((unit < hidden_ ? state[unit] : 1) / rows, error.data(),
                   std::span(gradient).subspan(unit * symbols_, symbols_));
      }
      for (std::size_t symbol = 0; symbol < symbols_; ++symbol) {
        add_scaled(error[symbol] / rows, &by_symbol[symbol * hidden_],
                   std::span(dh).subspan(row * hidden_, hidden_));
      }
    }
    weights_.descend(gradient, rate);
    return loss;
  }

 private:
  static void add_scaled(float scale, const float* from, std::span<float> to) {
    for (float& value : to) value += scale * *from++;
  }

  std::size_t hidden_, symbols_;
  Parameters weights_;
};

}  // namespace example
