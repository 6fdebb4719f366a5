// What each option adds to the time of a network, and how the time grows with the steps.
#include <cstdio>
#include <functional>
#include <random>
#include <vector>

#include "timing.hpp"
#include "workload.hpp"

namespace caulk::bench {
namespace {

struct Option {
  std::function<void(CaulkRnn&)> of_run = [](CaulkRnn&) {};
  double recurrent_dropout = 0, cell_clip = 0;
  bool gives_cells = false;
};

double time_with(const Context& context, const Shape& shape, caulk_rnn_mode mode, const Option& option) {
  const Inputs inputs(context, shape);
  const Outputs outputs(context, shape);
  caulk_rnn_desc desc = shape.desc(mode);
  desc.recurrent_dropout = option.recurrent_dropout;
  desc.cell_clip = option.cell_clip;
  desc.cell_states = option.gives_cells ? 1 : 0;
  CaulkRnn rnn(context, shape, desc, inputs, outputs);
  option.of_run(rnn);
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

  for (auto& flag : resets) flag ^= 1;
  const Buffer device_mask = upload(context, resets);
  const Inputs spare_inputs(context, shape);
  const Outputs spare_outputs(context, shape);
  const auto with_cells = [&](CaulkRnn& rnn) {
    rnn.forward.cell_states = {spare_outputs.y.data(), shape.batch * shape.hidden, shape.hidden};
    rnn.d_cell_states = {spare_inputs.dy.data(), shape.batch * shape.hidden, shape.hidden};
  };

  const double plain = time_with(context, shape, mode, {});
  std::printf("%4ld %4ld %5ld %2ld  %-4s %-4s %-9s %9.1f", shape.hidden, shape.batch, shape.steps,
              shape.layers, shape.cell == CAULK_RNN_LSTM ? "LSTM" : "GRU",
              shape.dtype == CAULK_F16 ? "fp16" : "fp32",
              mode == CAULK_RNN_INFERENCE ? "inference" : "training", plain);
  for (const Option& option :
       std::vector<Option>{{[&](auto& rnn) {
                             rnn.forward.lengths = static_cast<const std::int32_t*>(device_lengths.data());
                           }},
                           {[&](auto& rnn) { rnn.forward.resets = {device_resets.data(), shape.batch, 1}; }},
                           {[&](auto& rnn) { rnn.forward.mask = {device_mask.data(), shape.batch, 1}; }},
                           {[](auto& rnn) { rnn.forward.dropout = {.probability = 0.2, .seed = 1}; }},
                           {.recurrent_dropout = 0.2},
                           {.cell_clip = 1},
                           {.of_run = with_cells, .gives_cells = true}}) {
    if (shape.cell != CAULK_RNN_LSTM && (option.cell_clip != 0 || option.gives_cells)) {
      std::printf(" %8s", "");
    } else {
      std::printf(" %+7.1f%%", 100 * (time_with(context, shape, mode, option) / plain - 1));
    }
  }
  Shape longer = shape;
  longer.steps *= 10;
  std::printf(" %7.2fx\n", time_with(context, longer, mode, {}) / plain);
}

}  // namespace
}  // namespace caulk::bench

int main() try {
  using namespace caulk::bench;
  const caulk::Context context(CAULK_BACKEND_CUDA);
  std::printf(
      "%s\n   H    B     T  L  cell type mode       plain us  lengths   resets     mask  dropout"
      " rec.drop     clip    all c   10 x T\n",
      context.device_name().c_str());
  for (const Shape& shape :
       {Shape{128, 32, 256, 3}, Shape{256, 64, 150, 3}, Shape{64, 16, 1000, 1}, Shape{1024, 32, 100, 1},
        Shape{384, 448, 100, 1}, Shape{1024, 256, 50, 1}, Shape{128, 32, 256, 3, CAULK_RNN_GRU},
        Shape{256, 64, 150, 3, CAULK_RNN_GRU}, Shape{128, 32, 256, 3, CAULK_RNN_LSTM, CAULK_F32},
        Shape{256, 64, 150, 3, CAULK_RNN_LSTM, CAULK_F32}}) {
    for (const caulk_rnn_mode mode : {CAULK_RNN_INFERENCE, CAULK_RNN_TRAINING}) measure(context, shape, mode);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
