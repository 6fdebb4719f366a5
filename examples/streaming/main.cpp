// Streams a signal a sample at a time through the network that train.py saved, as an audio callback would.
#include <algorithm>
#include <array>
#include <caulk/streamer.hpp>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <span>
#include <stdexcept>
#include <vector>

namespace {

constexpr int kHidden = 32;

std::vector<float> read_floats(const std::filesystem::path& path) {
  const auto bytes = static_cast<std::streamsize>(std::filesystem::file_size(path));
  std::vector<float> values(bytes / sizeof(float));
  if (bytes % sizeof(float) != 0 ||
      !std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(values.data()), bytes))
    throw std::runtime_error("cannot read " + path.string() + " as floats");
  return values;
}

void stream(const std::filesystem::path& folder) {
  const std::vector<float> weights = read_floats(folder / "weights.f32");
  const std::vector<float> signal = read_floats(folder / "signal.f32");
  const caulk_rnn_desc desc{.cell = CAULK_RNN_LSTM, .input_size = 1, .hidden_size = kHidden, .layers = 1};
  const caulk::RnnFlatLayout layout(desc);
  if (std::ssize(weights) != layout.elements() + kHidden + 1)
    throw std::runtime_error("weights.f32 is not that of an LSTM(1, 32) and a Linear(32, 1)");
  if (signal.size() < 2) throw std::runtime_error("signal.f32 has fewer than two samples");
  const std::span head = std::span(weights).subspan(layout.elements());

  // This allocates and copies. Nothing in the loop does.
  caulk::Streamer streamer(caulk::Context(), desc,
                           layout.weights(weights.data(), CAULK_RNN_FLAT_PYTORCH).data());
  std::vector<double> microseconds(signal.size() - 1);
  std::array<float, kHidden> h{};
  double squared_errors = 0;
  double squared_changes = 0;
  for (std::size_t t = 0; t < microseconds.size(); ++t) {
    const auto start = std::chrono::steady_clock::now();
    streamer.step(std::span(signal).subspan(t, 1), h);
    const float predicted = std::inner_product(h.begin(), h.end(), head.begin(), head.back());
    microseconds[t] =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();

    const double change = signal[t + 1] - signal[t];
    squared_errors += (predicted - change) * (predicted - change);
    squared_changes += change * change;
  }

  const auto count = static_cast<double>(microseconds.size());
  std::ranges::sort(microseconds);
  std::printf("Error, and that of repeating the last sample: %.4f, %.4f\n", std::sqrt(squared_errors / count),
              std::sqrt(squared_changes / count));
  std::printf("Microseconds a frame, median and worst: %.2f, %.2f\n", microseconds[microseconds.size() / 2],
              microseconds.back());
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("give the folder that train.py wrote");
  stream(argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
