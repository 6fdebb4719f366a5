// Each variant's time in a graph, which `caulk bench` cannot give: what selection is tuned from.
#include <CLI/CLI.hpp>
#include <array>
#include <cstdio>
#include <string>
#include <vector>

#include "timing.hpp"
#include "workload.hpp"

int main(int argc, char** argv) try {
  using namespace caulk::bench;
  std::vector<std::array<int64_t, 3>> sizes;
  std::vector<std::string> variants;
  std::string type = "fp16";
  std::string cell = "lstm";
  bool once = false;
  CLI::App app("Times each variant of a network on the GPU.");
  app.add_option("--shape", sizes, "H B T; may be repeated")->required();
  app.add_option("--variant", variants, "By default all");
  app.add_option("--type", type, "By default fp16")->check(CLI::IsMember(kTypes));
  app.add_option("--cell", cell, "By default lstm")->check(CLI::IsMember(kCells));
  app.add_flag("--once", once, "Run each once and time nothing, for a profiler");
  CLI11_PARSE(app, argc, argv);

  const caulk::Context context(CAULK_BACKEND_CUDA);
  const Timer timer;
  if (variants.empty()) variants = context.rnn_variants();
  std::printf(
      "   H     B     T  variant             inference us      MB  training us      MB      lean us      "
      "MB\n");
  for (const auto& [hidden, batch, steps] : sizes) {
    const Shape shape = Shape{hidden, batch, steps, 1, kCells.at(cell)}.in_type(type);
    const Inputs inputs(context, shape);
    const Outputs outputs(context, shape);
    for (const std::string& variant : variants) {
      std::printf("%4ld %5ld %5ld  %-19s", hidden, batch, steps, variant.c_str());
      for (const caulk_rnn_mode mode : {CAULK_RNN_INFERENCE, CAULK_RNN_TRAINING, CAULK_RNN_TRAINING_LEAN}) {
        const caulk_rnn_desc desc = shape.desc(mode, variant.c_str());
        if (caulk_rnn_check(context.get(), &desc) == CAULK_UNSUPPORTED) {
          std::printf(" %s", caulk_last_error());
          break;
        }
        CaulkRnn rnn(context, shape, desc, inputs, outputs);
        const Work work = [&](cudaStream_t stream) { rnn.run(stream); };
        if (once) timer.run(work);
        std::printf(" %12.1f %7.1f", once ? 0 : timer.microseconds(work),
                    static_cast<double>(rnn.bytes()) / 1e6);
      }
      std::printf("\n");
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
