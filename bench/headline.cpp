// The headline suite: caulk beside cuDNN's fastest algorithm, both replayed as graphs on the same inputs, and
// both checked against cuDNN in double. docs/performance.md has the method and the current results.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "cudnn_rnn.hpp"
#include "timing.hpp"
#include "workload.hpp"

namespace caulk::bench {
namespace {

using Json = nlohmann::ordered_json;
using Sizes = std::array<int64_t, 3>;  // H, B, T

constexpr int64_t kLargestTuned = 512;
constexpr double kMostErrorRatio = 1.5;
constexpr double kMostStrictError = 1e-5;
// Past this an algorithm's answer is wrong, and its time does not count.
constexpr double kMostPeerError = 0.1;

struct Options {
  std::vector<Sizes> sizes{{64, 1, 1000},    {64, 64, 256},   {128, 1, 1000},  {128, 32, 256},
                           {128, 1024, 128}, {256, 16, 150},  {256, 64, 150},  {256, 256, 365},
                           {384, 512, 500},  {512, 1, 256},   {512, 32, 256},  {512, 128, 25},
                           {768, 16, 1024},  {1024, 32, 256}, {1024, 128, 25}, {2048, 32, 25}};
  std::vector<std::string> types{"fp16", "bf16"};
  std::string cell = "lstm";
  std::string json;
};

const std::map<std::string, caulk_dtype> kTypes{
    {"fp16", CAULK_F16}, {"bf16", CAULK_BF16}, {"fp32", CAULK_F32}, {"tf32", CAULK_F32}};
const std::map<std::string, caulk_rnn_cell> kCells{
    {"lstm", CAULK_RNN_LSTM}, {"gru", CAULK_RNN_GRU}, {"tanh", CAULK_RNN_TANH}};
const std::map<std::string, cudnnRNNAlgo_t> kAlgorithms{{"standard", CUDNN_RNN_ALGO_STANDARD},
                                                        {"static", CUDNN_RNN_ALGO_PERSIST_STATIC},
                                                        {"small_h", CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H}};

bool all_within(const Errors& errors, double limit) {
  return std::ranges::all_of(errors, [limit](const auto& entry) { return entry.second <= limit; });
}

class Suite {
 public:
  [[nodiscard]] std::string device_name() const { return context_.device_name(); }

  // A row for inference, and one for training.
  std::vector<Json> measure(const Shape& shape) {
    const Inputs inputs(context_, shape);
    const Outputs expected = in_double(shape, inputs);
    std::vector<Json> rows;
    for (const bool trains : {false, true}) {
      Json row{{"hidden", shape.hidden},
               {"batch", shape.batch},
               {"steps", shape.steps},
               {"mode", trains ? "training" : "inference"}};
      row["caulk"] = measure_caulk(shape, trains, inputs, expected);
      row["cudnn"] = measure_cudnn(shape, trains, inputs, expected);
      compare(shape, row);
      rows.push_back(row);
    }
    return rows;
  }

 private:
  Outputs in_double(Shape shape, const Inputs& inputs) {
    shape.dtype = CAULK_F64;
    Inputs wide(context_, shape);
    wide.assign(inputs);
    Outputs outputs(context_, shape);
    const CudnnRnn rnn(cudnn_, context_, shape, CUDNN_RNN_ALGO_STANDARD, true, wide, outputs);
    timer_.run([&](cudaStream_t stream) { rnn.run(stream); });
    rnn.collect_weight_gradients();
    return outputs;
  }

  Json measure_caulk(const Shape& shape, bool trains, const Inputs& inputs, const Outputs& expected) {
    const Outputs outputs(context_, shape);
    CaulkRnn rnn(context_, shape, shape.desc(trains ? CAULK_RNN_TRAINING : CAULK_RNN_INFERENCE), inputs,
                 outputs);
    const double time = timer_.microseconds([&](cudaStream_t stream) { rnn.run(stream); });
    return {{"name", rnn.variant()},
            {"microseconds", time},
            {"bytes", rnn.bytes()},
            {"errors", outputs.errors(context_, expected, trains)}};
  }

  // Every algorithm that gives a right answer, fastest first.
  std::vector<Json> measure_cudnn(const Shape& shape, bool trains, const Inputs& inputs,
                                  const Outputs& expected) {
    std::vector<Json> results;
    for (const auto& [name, algorithm] : kAlgorithms) {
      try {
        const Outputs outputs(context_, shape);
        const CudnnRnn rnn(cudnn_, context_, shape, algorithm, trains, inputs, outputs);
        const double time = timer_.microseconds([&](cudaStream_t stream) { rnn.run(stream); });
        if (trains) rnn.collect_weight_gradients();
        const Errors errors = outputs.errors(context_, expected, trains);
        if (all_within(errors, kMostPeerError)) {
          results.push_back(
              {{"name", name}, {"microseconds", time}, {"bytes", rnn.bytes()}, {"errors", errors}});
        } else {
          std::printf("cuDNN's %s algorithm gave a wrong answer in %.0f us\n", name.c_str(), time);
        }
      } catch (const CudnnRefusal&) {
        continue;
      }
    }
    std::sort(results.begin(), results.end(),
              [](const Json& a, const Json& b) { return a.at("microseconds") < b.at("microseconds"); });
    return results;
  }

  static void compare(const Shape& shape, Json& row) {
    const Json ours = row["caulk"];
    const Json peer = row["cudnn"].at(0);
    const auto errors = ours["errors"].get<Errors>();
    Errors ratios;
    for (const auto& [name, error] : errors) ratios[name] = error / peer["errors"][name].get<double>();
    const bool is_strict = shape.dtype == CAULK_F32 && shape.math == CAULK_MATH_STRICT;
    row["speedup"] = peer["microseconds"].get<double>() / ours["microseconds"].get<double>();
    row["error"] = std::ranges::max_element(errors, {}, &Errors::value_type::second)->second;
    row["error_ratio"] = std::ranges::max_element(ratios, {}, &Errors::value_type::second)->second;
    row["accurate"] = bytes_of(shape.dtype) == 2 ? all_within(ratios, kMostErrorRatio)
                                                 : all_within(errors, is_strict ? kMostStrictError : 0x1p-8);
  }

  Context context_{CAULK_BACKEND_CUDA};
  Cudnn cudnn_;
  Timer timer_;
};

void print_row(const Json& row) {
  const auto text = [](const Json& value) { return value.get<std::string>(); };
  const Json& peer = row["cudnn"][0];
  std::printf("%4d %5d %5d  %-4s %-9s %9.1f %-19s %9.1f %-8s %6.2fx  %7.1e %5.2f %s\n",
              row["hidden"].get<int>(), row["batch"].get<int>(), row["steps"].get<int>(),
              text(row["type"]).c_str(), text(row["mode"]).c_str(),
              row["caulk"]["microseconds"].get<double>(), text(row["caulk"]["name"]).c_str(),
              peer["microseconds"].get<double>(), text(peer["name"]).c_str(), row["speedup"].get<double>(),
              row["error"].get<double>(), row["error_ratio"].get<double>(),
              row["accurate"].get<bool>() ? "" : "INACCURATE");
  std::fflush(stdout);
}

double mean_speedup(const Json& rows, const std::string& type, const char* mode, int64_t most_hidden) {
  double logs = 0;
  int count = 0;
  for (const Json& row : rows) {
    if (row["type"] != type || row["mode"] != mode || row["hidden"] > most_hidden) continue;
    logs += std::log(row["speedup"].get<double>());
    ++count;
  }
  return std::exp(logs / count);
}

int run(const Options& options) {
  Suite suite;
  Json report{{"device", suite.device_name()},
              {"caulk", caulk_version()},
              {"cudnn", cudnnGetVersion()},
              {"cell", options.cell}};
  std::printf(
      "%s, cuDNN %zu. Error is the largest normwise error of any result; ratio the largest to cuDNN's.\n",
      suite.device_name().c_str(), cudnnGetVersion());
  std::printf(
      "   H     B     T  type mode       caulk us variant              cuDNN us          speedup    error "
      "ratio\n");
  bool is_accurate = true;
  for (const std::string& type : options.types) {
    for (const auto& [hidden, batch, steps] : options.sizes) {
      const caulk_math math = type == "tf32" ? CAULK_MATH_ALLOW_TF32 : CAULK_MATH_STRICT;
      for (Json& row :
           suite.measure({hidden, batch, steps, 1, kCells.at(options.cell), kTypes.at(type), math})) {
        row["type"] = type;
        print_row(row);
        is_accurate = is_accurate && row["accurate"].get<bool>();
        report["rows"].push_back(row);
      }
    }
  }
  for (const std::string& type : options.types) {
    for (const char* mode : {"inference", "training"}) {
      const double tuned = mean_speedup(report["rows"], type, mode, kLargestTuned);
      const double all = mean_speedup(report["rows"], type, mode, INT32_MAX);
      std::printf("geometric mean, %s %-9s: %.2fx with H up to %ld, %.2fx over all\n", type.c_str(), mode,
                  tuned, kLargestTuned, all);
      report["geometric_means"].push_back(
          {{"type", type}, {"mode", mode}, {"hidden_up_to_512", tuned}, {"all", all}});
    }
  }
  if (!options.json.empty() && !(std::ofstream(options.json) << report.dump(1) << '\n' << std::flush)) {
    throw std::runtime_error("cannot write " + options.json);
  }
  return is_accurate ? 0 : 1;
}

}  // namespace
}  // namespace caulk::bench

int main(int argc, char** argv) try {
  using namespace caulk::bench;
  Options options;
  CLI::App app(
      "Times caulk beside cuDNN's fastest algorithm, and fails if it is less accurate than it should be.");
  app.add_option("--shape", options.sizes, "H B T, in place of the headline suite; may be repeated");
  app.add_option("--type", options.types, "By default fp16 and bf16")->check(CLI::IsMember(kTypes));
  app.add_option("--cell", options.cell, "By default lstm")->check(CLI::IsMember(kCells));
  app.add_option("--json", options.json, "A file for the full results");
  CLI11_PARSE(app, argc, argv);
  return run(options);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
