// The arguments of `caulk bench`, as a description of one problem.
#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cstdint>
#include <limits>
#include <string>

#include "command/bench.hpp"
#include "command/names.hpp"

namespace caulk::command {

class BenchArguments {
 public:
  // Parsing fills this object, which must stay where it is.
  explicit BenchArguments(CLI::App& bench) {
    bench.require_subcommand(0, 1);
    bench.callback([&bench] {
      if (bench.get_subcommands().empty()) throw CLI::RequiredError("rnn, gemm or cholesky");
    });
    bench.footer("For example: caulk bench rnn --hidden 256 --batch 16 --steps 150 --dtype fp16");
    add_rnn(*bench.add_subcommand("rnn", "A recurrent network"));
    add_gemm(*bench.add_subcommand("gemm", "A product of row-major matrices, [m, k] by [k, n]"));
    add_cholesky(*bench.add_subcommand("cholesky", "The factors of a batch of row-major matrices"));
  }

  [[nodiscard]] const BenchOptions& options() const { return options_; }

 private:
  // So that the product of two sizes fits.
  static constexpr std::int64_t kLargestSize = std::numeric_limits<std::int32_t>::max();

  // The parser would take a leading zero for octal, and too many digits for the largest number.
  static std::string as_decimal(std::string& word) {
    std::int64_t number = 0;
    const char* end = word.data() + word.size();
    const auto [stop, error] = std::from_chars(word.data() + (word.starts_with('+') ? 1 : 0), end, number);
    if (error != std::errc{} || stop != end) return word + " is not a whole decimal number that fits 64 bits";
    word = std::to_string(number);
    return {};
  }

  static CLI::Option* add_number(CLI::App& app, const char* name, std::int64_t& number, const char* help) {
    return app.add_option(name, number, help)->type_name("N")->transform(CLI::Validator(as_decimal, ""));
  }

  static CLI::Option* add_size(CLI::App& app, const char* name, std::int64_t& size, const char* help) {
    return add_number(app, name, size, help)
        ->check(CLI::Range(std::int64_t{1}, kLargestSize).description(""));
  }

  // The default is the value that `value` has.
  static void add_choice(CLI::App& app, const char* name, std::int32_t& value,
                         const Names<std::int32_t>& names) {
    using Entry = Names<std::int32_t>::value_type;
    const auto choose = [&](const std::string& word) {
      value = std::ranges::find(names, word, &Entry::first)->second;
    };
    app.add_option_function<std::string>(
           name, choose, "By default " + std::ranges::find(names, value, &Entry::second)->first)
        ->type_name("NAME")
        ->check(CLI::IsMember(names));
  }

  static void add_switch(CLI::App& app, const char* name, std::int32_t& value, std::int32_t on,
                         const char* help) {
    app.add_flag_callback(name, [&value, on] { value = on; }, help);
  }

  static void add_product_options(CLI::App& app, auto& desc) {
    add_switch(app, "--tf32", desc.math, CAULK_MATH_ALLOW_TF32, "Allow TF32 in fp32 products");
    add_number(app, "--max-scratch-bytes", desc.max_scratch_bytes, "A cap on the workspace");
  }

  void add_common_options(CLI::App& app) {
    add_choice(app, "--dtype", dtype_, kDtypes);
    app.add_option("--device", options_.device,
                   "cpu, cuda, hip, or such as cuda:1. By default a GPU, or else the CPU")
        ->type_name("NAME");
    add_size(app, "--threads", options_.threads, "On the CPU. By default 1");
    app.add_option("--variant", options_.variants, "Time only these")->type_name("NAME");
    app.add_flag("--json", options_.as_json, "Print JSON");
  }

  void add_rnn(CLI::App& app) {
    add_size(app, "--hidden", rnn_.hidden_size, "Hidden units")->required();
    add_size(app, "--batch", rnn_.max_batch, "Sequences")->required();
    add_size(app, "--steps", rnn_.max_steps, "Their length")->required();
    add_size(app, "--input", rnn_.input_size, "Inputs. By default as many as hidden units");
    add_size(app, "--layers", rnn_.layers, "By default 1");
    add_size(app, "--projection", rnn_.projection_size, "The size to which an LSTM projects h");
    add_choice(app, "--cell", rnn_.cell, kCells);
    add_choice(app, "--direction", rnn_.direction, kDirections);
    add_choice(app, "--mode", rnn_.mode, kModes);
    add_product_options(app, rnn_);
    add_common_options(app);
    app.callback([this] {
      if (rnn_.input_size == 0) rnn_.input_size = rnn_.hidden_size;
      rnn_.dtype = dtype_;
      options_.problem = rnn_;
    });
  }

  void add_gemm(CLI::App& app) {
    add_size(app, "-m,--m", gemm_.m, "Rows of the product")->required();
    add_size(app, "-n,--n", gemm_.n, "Its columns")->required();
    add_size(app, "-k,--k", gemm_.k, "Terms in each sum")->required();
    add_size(app, "--batch", gemm_.batch, "Products. By default 1");
    add_switch(app, "--transpose-a", gemm_.transpose_a, CAULK_TRANSPOSE, "A is stored as [k, m]");
    add_switch(app, "--transpose-b", gemm_.transpose_b, CAULK_TRANSPOSE, "B is stored as [n, k]");
    add_product_options(app, gemm_);
    add_common_options(app);
    app.callback([this] {
      gemm_.a = {gemm_.transpose_a == CAULK_TRANSPOSE ? gemm_.m : gemm_.k, gemm_.m * gemm_.k, dtype_};
      gemm_.b = {gemm_.transpose_b == CAULK_TRANSPOSE ? gemm_.k : gemm_.n, gemm_.k * gemm_.n, dtype_};
      gemm_.d = {gemm_.n, gemm_.m * gemm_.n, dtype_};
      options_.problem = gemm_;
    });
  }

  void add_cholesky(CLI::App& app) {
    add_size(app, "-n,--n", cholesky_.n, "The order of each matrix")->required();
    add_size(app, "--batch", cholesky_.max_batch, "Matrices")->required();
    add_switch(app, "--upper", cholesky_.triangle, CAULK_UPPER, "Factor the upper triangle");
    add_common_options(app);
    app.callback([this] {
      cholesky_.dtype = dtype_;
      options_.problem = cholesky_;
    });
  }

  caulk_dtype dtype_ = CAULK_F32;
  caulk_rnn_desc rnn_{.layers = 1};
  caulk_gemm_desc gemm_{.batch = 1};
  caulk_cholesky_desc cholesky_{};
  BenchOptions options_;
};

}  // namespace caulk::command
