// A suite of networks: caulk beside cuDNN's fastest algorithm, both replayed as graphs on the same inputs,
// and both checked against cuDNN in double. docs/performance.md has the method and the current results.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "cudnn_rnn.hpp"
#include "suites.hpp"
#include "timing.hpp"
#include "workload.hpp"

namespace caulk::bench {
namespace {

using Json = nlohmann::ordered_json;

constexpr double kMostErrorRatio = 1.5;
// The error of a state with fewer elements is too much a matter of chance for that.
constexpr int64_t kFewElements = 256;
constexpr double kMostErrorRatioOfFew = 2.5;
constexpr double kMostStrictError = 1e-5;
// Past this an algorithm's answer is wrong, and its time does not count.
constexpr double kMostPeerError = 0.1;

struct Options {
  std::string suite = "headline";
  std::uint32_t seed = 1;
  std::vector<std::array<int64_t, 3>> sizes;  // H, B, T
  std::vector<std::string> types{"fp16", "bf16"};
  std::vector<std::string> cells{"lstm"};
  std::vector<std::string> variants, algorithms;
  std::string json;

  [[nodiscard]] std::vector<Shape> shapes() const {
    std::vector<Shape> given;
    given.reserve(sizes.size());
    for (const auto& [hidden, batch, steps] : sizes) given.push_back({hidden, batch, steps});
    if (!given.empty()) return given;
    if (suite == "random") return random_suite(seed);
    if (suite == "large") return large_batch_suite();
    if (suite == "random-large") return random_large_suite(seed);
    if (suite == "deep") return deep_suite();
    if (suite == "projection") return projection_suite();
    if (suite == "model") return model_suite();
    return suite == "deepbench" ? deepbench_suite() : headline_suite();
  }
};

const std::map<std::string, cudnnRNNAlgo_t> kAlgorithms{{"standard", CUDNN_RNN_ALGO_STANDARD},
                                                        {"static", CUDNN_RNN_ALGO_PERSIST_STATIC},
                                                        {"small_h", CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H}};

bool all_within(const Errors& errors, double limit) {
  return std::ranges::all_of(errors, [limit](const auto& entry) { return entry.second <= limit; });
}

class Suite {
 public:
  explicit Suite(Options options) : options_(std::move(options)) {}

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
               {"input", shape.input},
               {"layers", shape.layers},
               {"projection", shape.projection},
               {"directions", shape.directions},
               {"name", shape.name},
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

  // With the first of the variants named that takes the shape.
  [[nodiscard]] caulk_rnn_desc describe(const Shape& shape, caulk_rnn_mode mode) const {
    caulk_rnn_desc desc = shape.desc(mode);
    for (const std::string& variant : options_.variants) {
      desc.variant = variant.c_str();
      if (caulk_rnn_check(context_.get(), &desc) != CAULK_UNSUPPORTED) break;
    }
    return desc;
  }

  Json measure_caulk(const Shape& shape, bool trains, const Inputs& inputs, const Outputs& expected) {
    const Outputs outputs(context_, shape);
    CaulkRnn rnn(context_, shape, describe(shape, trains ? CAULK_RNN_TRAINING : CAULK_RNN_INFERENCE), inputs,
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
      if (!options_.algorithms.empty() && std::ranges::count(options_.algorithms, name) == 0) continue;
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
    const auto is_near_peer = [&](const Errors::value_type& entry) {
      const bool is_state = entry.first.ends_with("_initial") || entry.first.ends_with("_final");
      return entry.second <=
             (is_state && shape.h_elements() < kFewElements ? kMostErrorRatioOfFew : kMostErrorRatio);
    };
    row["accurate"] = bytes_of(shape.dtype) == 2 ? std::ranges::all_of(ratios, is_near_peer)
                                                 : all_within(errors, is_strict ? kMostStrictError : 0x1p-8);
  }

  Options options_;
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

void print_means(const std::vector<Json>& rows, const std::string& label) {
  for (const char* mode : {"inference", "training"}) {
    double logs = 0;
    int count = 0;
    for (const Json& row : rows) {
      if (row["mode"] != mode) continue;
      logs += std::log(row["speedup"].get<double>());
      ++count;
    }
    std::printf("geometric mean, %s %-9s: %.2fx\n", label.c_str(), mode, std::exp(logs / count));
  }
}

// A model keeps the cell that it has, unless that is the usual one.
std::vector<Json> measure_all(Suite& suite, const Options& options, const std::string& cell,
                              const std::string& type) {
  std::vector<Json> rows;
  for (Shape shape : options.shapes()) {
    if (shape.cell == CAULK_RNN_LSTM) shape.cell = kCells.at(cell);
    for (Json& row : suite.measure(shape.in_type(type))) {
      row["cell"] = cell;
      row["type"] = type;
      print_row(row);
      rows.push_back(row);
    }
  }
  print_means(rows, cell + " " + type);
  return rows;
}

int run(const Options& options) {
  Suite suite(options);
  Json report{{"device", suite.device_name()},
              {"caulk", caulk_version()},
              {"cudnn", cudnnGetVersion()},
              {"suite", options.sizes.empty() ? options.suite : "given"}};
  std::printf(
      "%s, cuDNN %zu. Error is the largest normwise error of any result; ratio the largest to cuDNN's.\n",
      suite.device_name().c_str(), cudnnGetVersion());
  std::printf(
      "   H     B     T  type mode       caulk us variant              cuDNN us          speedup    error "
      "ratio\n");
  bool is_accurate = true;
  for (const std::string& cell : options.cells) {
    for (const std::string& type : options.types) {
      for (const Json& row : measure_all(suite, options, cell, type)) {
        is_accurate = is_accurate && row["accurate"].get<bool>();
        report["rows"].push_back(row);
      }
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
  app.add_option("--suite", options.suite, "By default headline")
      ->check(CLI::IsMember(
          {"headline", "random", "large", "random-large", "deep", "projection", "model", "deepbench"}));
  app.add_option("--seed", options.seed, "Of the random suites");
  app.add_option("--shape", options.sizes, "H B T, in place of a suite; may be repeated");
  app.add_option("--type", options.types, "By default fp16 and bf16")->check(CLI::IsMember(kTypes));
  app.add_option("--cell", options.cells, "By default lstm")->check(CLI::IsMember(kCells));
  app.add_option("--variant", options.variants, "Force the first of these that takes each shape");
  app.add_option("--algorithm", options.algorithms, "cuDNN's, by default all")
      ->check(CLI::IsMember(kAlgorithms));
  app.add_option("--json", options.json, "A file for the full results");
  CLI11_PARSE(app, argc, argv);
  return run(options);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
