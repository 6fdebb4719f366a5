// Trains a character-level LSTM on a text, on the best device present, and prints what it then writes.
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "caulk/caulk.hpp"
#include "learning.hpp"
#include "lstm.hpp"
#include "text.hpp"

namespace example {
namespace {

constexpr std::int64_t kHidden = 128;
constexpr std::int64_t kSteps = 64;
constexpr std::int64_t kBatch = 32;
constexpr std::size_t kMostSymbols = 160;
constexpr int kDefaultUpdates = 500;
constexpr std::chrono::seconds kTimeLimit{45};

class Model {
 public:
  Model(const caulk::Context& context, caulk_dtype dtype, const Text& text)
      : context_(context),
        text_(text),
        dtype_(dtype),
        lstm_(context, describe(CAULK_RNN_TRAINING, kSteps, kBatch)),
        weights_(lstm_.weight_count(), 1 / std::sqrt(static_cast<float>(kHidden)), random_),
        readout_(kHidden, text.alphabet.size(), random_) {}

  // Each row of the batch reads on through its own part of the text.
  double learn(std::int64_t update, float rate) {
    std::vector<int> inputs;
    std::vector<int> targets;
    const std::int64_t length = std::ssize(text_.symbols);
    for (std::int64_t i = 0; i < kSteps * kBatch; ++i) {
      const std::int64_t position = i % kBatch * length / kBatch + update * kSteps + i / kBatch;
      inputs.push_back(text_.symbols[position % length]);
      targets.push_back(text_.symbols[(position + 1) % length]);
    }
    lstm_.set_weights(weights_.values());
    Floats dy;
    const double loss = readout_.learn(lstm_.forward(one_hot(inputs)), targets, rate, dy);
    weights_.descend(lstm_.backward(dy), rate);
    return loss;
  }

  std::string write(int characters) {
    Lstm lstm(context_, describe(CAULK_RNN_INFERENCE, 1, 1));
    lstm.set_weights(weights_.values());
    std::string sample;
    int symbol = text_.symbols[0];
    for (int i = 0; i < characters; ++i) {
      sample += text_.alphabet[symbol];
      const Floats chances = readout_.probabilities(lstm.forward(one_hot({symbol})), 0.6F);
      symbol = std::discrete_distribution(chances.begin(), chances.end())(random_);
    }
    return sample;
  }

  [[nodiscard]] const Lstm& lstm() const { return lstm_; }

 private:
  [[nodiscard]] caulk_rnn_desc describe(caulk_rnn_mode mode, std::int64_t steps, std::int64_t batch) const {
    return {.cell = CAULK_RNN_LSTM,
            .dtype = dtype_,
            .mode = mode,
            .input_size = std::ssize(text_.alphabet),
            .hidden_size = kHidden,
            .layers = 1,
            .max_steps = steps,
            .max_batch = batch};
  }

  [[nodiscard]] Floats one_hot(const std::vector<int>& symbols) const {
    Floats x(symbols.size() * text_.alphabet.size());
    for (std::size_t i = 0; i < symbols.size(); ++i) x[i * text_.alphabet.size() + symbols[i]] = 1;
    return x;
  }

  const caulk::Context& context_;
  const Text& text_;
  caulk_dtype dtype_;
  std::mt19937 random_{1};
  Lstm lstm_;
  Parameters weights_;
  Readout readout_;
};

caulk_backend choose_backend() {
  std::string reasons;
  for (const caulk_backend backend : {CAULK_BACKEND_CUDA, CAULK_BACKEND_HIP}) {
    if (caulk::device_count(backend) > 0) return backend;
    reasons.append("\n  ").append(caulk_last_error());
  }
  std::printf("No GPU:%s\n", reasons.c_str());
  return CAULK_BACKEND_CPU;
}

void run(const std::string& path, int updates) {
  const Text text = read_text(path, kMostSymbols);
  if (std::ssize(text.symbols) <= kSteps) {
    throw std::runtime_error(path + " has " + std::to_string(text.symbols.size()) +
                             " characters, and training needs more than " + std::to_string(kSteps));
  }
  const caulk_backend backend = choose_backend();
  const bool has_gpu = backend != CAULK_BACKEND_CPU;
  const caulk::Context context(backend);
  std::printf("Training an LSTM of %ld units in %s on the %s: %zu characters, %zu symbols.\n\n", kHidden,
              has_gpu ? "bf16" : "fp32", context.device_name().c_str(), text.symbols.size(),
              text.alphabet.size());

  Model model(context, has_gpu ? CAULK_BF16 : CAULK_F32, text);
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [start] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start);
  };
  std::vector<double> losses;
  for (int update = 1; update <= updates && elapsed() < kTimeLimit; ++update) {
    const float rate =
        0.01F * std::min(1.0F, 3 * (1.01F - static_cast<float>(update) / static_cast<float>(updates)));
    losses.push_back(model.learn(update - 1, rate));
    if (update != 1 && update % std::max(updates / 10, 1) != 0) continue;
    std::printf("update %4d of %d   loss %.3f   %5.1f s\n", update, updates, losses.back(),
                elapsed().count());
    std::fflush(stdout);
  }
  const double seconds = elapsed().count();
  const auto characters = static_cast<double>(std::ssize(losses) * kSteps * kBatch);

  std::printf("\n--- sample ---\n%s\n--------------\n\n", model.write(400).c_str());
  const Lstm& lstm = model.lstm();
  std::printf("loss:   from %.3f to %.3f in %zu updates\n", losses.front(), losses.back(), losses.size());
  std::printf("speed:  %.0f characters a second through the LSTM, forward and backward; %.0f with the rest\n",
              characters / lstm.seconds_running(), characters / seconds);
  std::printf("kernel: %s\n", lstm.variant());
  std::printf("bytes:  %ld of workspace and %ld saved for backward, both allocated by this program\n",
              lstm.workspace_bytes(), lstm.saved_bytes());
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  int updates = example::kDefaultUpdates;
  if (words.size() == 2) {
    const char* end = words[1].data() + words[1].size();
    const auto [stop, error] = std::from_chars(words[1].data(), end, updates);
    if (stop != end || error != std::errc()) updates = 0;
  }
  if (words.empty() || words.size() > 2 || updates < 1)
    throw std::runtime_error("usage: char_lstm TEXT_FILE [UPDATES]");
  example::run(words[0], updates);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "char_lstm: %s\n", error.what());
  return 1;
}
