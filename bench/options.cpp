// What lengths, resets and dropout add to the time of three layers, and how the time grows with the steps.
#include <cstdio>
#include <functional>
#include <random>
#include <vector>

#include "timing.hpp"
#include "workload.hpp"

namespace caulk::bench {
namespace {

using Option = std::function<void(caulk_rnn_forward_args&)>;

double time_with(const Context& context, const Shape& shape, caulk_rnn_mode mode, const Option& option) {
  const Inputs inputs(context, shape);
  const Outputs outputs(context, shape);
  CaulkRnn rnn(context, shape, shape.desc(mode), inputs, outputs);
  if (option) option(rnn.forward);
  return Timer().microseconds([&](cudaStream_t stream) { rnn.run(stream); });
}

void measure(const Context& context, const Shape& shape, caulk_rnn_mode mode) {
  std::mt19937 random(1);
  std::vector<std::int32_t> lengths(shape.batch);
  std::vector<std::uint8_t> resets(shape.steps * shape.batch);
  for (auto& length : lengths) length = static_cast<std::int32_t>(1 + random() % shape.steps);
  for (auto& reset : resets) reset = random() % 20 == 0 ? 1 : 0;
  const Buffer device_lengths = upload(context, lengths);
  const Buffer device_resets = upload(context, resets);

  const double plain = time_with(context, shape, mode, nullptr);
  std::printf("%4ld %4ld %5ld %2ld  %-4s %-4s %-9s %9.1f", shape.hidden, shape.batch, shape.steps,
              shape.layers, shape.cell == CAULK_RNN_LSTM ? "LSTM" : "GRU",
              shape.dtype == CAULK_F16 ? "fp16" : "fp32",
              mode == CAULK_RNN_INFERENCE ? "inference" : "training", plain);
  for (const Option& option : std::vector<Option>{
           [&](auto& args) { args.lengths = static_cast<const std::int32_t*>(device_lengths.data()); },
           [&](auto& args) { args.resets = {device_resets.data(), shape.batch, 1}; },
           [](auto& args) { args.dropout = {.probability = 0.2, .seed = 1}; }}) {
    std::printf(" %+7.1f%%", 100 * (time_with(context, shape, mode, option) / plain - 1));
  }
  Shape longer = shape;
  longer.steps *= 10;
  std::printf(" %7.2fx\n", time_with(context, longer, mode, nullptr) / plain);
}

}  // namespace
}  // namespace caulk::bench

int main() try {
  using namespace caulk::bench;
  const caulk::Context context(CAULK_BACKEND_CUDA);
  std::printf("%s\n   H    B     T  L  cell type mode       plain us  lengths   resets  dropout   10 x T\n",
              context.device_name().c_str());
  for (const Shape& shape : {Shape{128, 32, 256, 3}, Shape{256, 64, 150, 3}, Shape{64, 16, 1000, 1},
                             Shape{128, 32, 256, 3, CAULK_RNN_GRU}, Shape{256, 64, 150, 3, CAULK_RNN_GRU},
                             Shape{128, 32, 256, 3, CAULK_RNN_LSTM, CAULK_F32},
                             Shape{256, 64, 150, 3, CAULK_RNN_LSTM, CAULK_F32}}) {
    for (const caulk_rnn_mode mode : {CAULK_RNN_INFERENCE, CAULK_RNN_TRAINING}) measure(context, shape, mode);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
