// docs/command.md describes the JSON. Fields may be added; anything else needs a new version.
#include "command/bench.hpp"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <stdexcept>

#include "caulk/caulk.hpp"
#include "command/json.hpp"
#include "command/names.hpp"
#include "command/progress.hpp"

namespace caulk::command {
namespace {

template <class Desc>
struct Operation;
template <>
struct Operation<caulk_rnn_desc> {
  using Plan = RnnPlan;
  static constexpr auto kVariants = &Context::rnn_variants;
};
template <>
struct Operation<caulk_gemm_desc> {
  using Plan = GemmPlan;
  static constexpr auto kVariants = &Context::gemm_variants;
};
template <>
struct Operation<caulk_cholesky_desc> {
  using Plan = CholeskyPlan;
  static constexpr auto kVariants = &Context::cholesky_variants;
};

std::string best_device() {
  for (const auto& [name, backend] : kBackends) {
    if (backend != CAULK_BACKEND_CPU && device_count(backend) > 0) return name;
  }
  return "cpu";
}

Context open_device(const std::string& device, std::int64_t threads) {
  const std::size_t colon = device.find(':');
  const auto backend =
      std::ranges::find(kBackends, device.substr(0, colon), &Names<caulk_backend>::value_type::first);
  const std::string digits = colon == std::string::npos ? "0" : device.substr(colon + 1);
  int index = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), index);
  if (backend == kBackends.end() || error != std::errc() || *end != '\0') {
    throw std::runtime_error("--device is \"" + device +
                             "\", but must be cpu, cuda or hip, with an optional :INDEX");
  }
  return backend->second == CAULK_BACKEND_CPU && index == 0 ? Context(Threads{threads})
                                                            : Context(backend->second, index);
}

// What a plan says of the problem: its variant, or why there is none.
template <class Desc>
Json try_to_plan(const Context& context, const Desc& desc) {
  try {
    const typename Operation<Desc>::Plan plan(context, desc);
    Json row{{"name", plan.info().variant}, {"refusal", nullptr}, {"saved_bytes", 0}};
    if constexpr (std::is_same_v<Desc, caulk_rnn_desc>)
      row["saved_bytes"] = plan.saved_bytes(desc.max_steps, desc.max_batch);
    return row;
  } catch (const Error& error) {
    const bool is_refusal =
        error.status() == CAULK_UNSUPPORTED || error.status() == CAULK_INSUFFICIENT_MEMORY;
    if (!is_refusal) throw;
    return {{"name", nullptr}, {"refusal", error.what()}};
  }
}

template <class Desc>
void add_times(const Context& context, const Desc& desc, Json& row) {
  const Buffer scratch(context, search_bytes(context, desc));
  for (const caulk_candidate& candidate : search(context, desc, scratch.data(), scratch.bytes())) {
    const Json figures{{"name", candidate.variant},
                       {"microseconds", candidate.microseconds},
                       {"workspace_bytes", candidate.workspace_bytes}};
    if (figures["name"] == row["name"]) row.update(figures);
    row["algorithms"].push_back(figures);
  }
}

void print_row(const Json& row, bool is_chosen) {
  const std::string name = text_of(row["name"]);
  std::printf("%c %-21s", is_chosen ? '*' : ' ', name.c_str());
  if (row["refusal"].is_null()) {
    std::printf(" %12.1f %11s %11s", row["microseconds"].get<double>(),
                tools::size_of(row["workspace_bytes"]).c_str(), tools::size_of(row["saved_bytes"]).c_str());
    const Json& best = row["algorithms"][0];
    constexpr double kNoise = 1.03;
    if (best["microseconds"].get<double>() * kNoise < row["microseconds"]) {
      std::printf("  (%.1f as %s)", best["microseconds"].get<double>(), text_of(best["name"]).c_str());
    }
  } else {
    const std::string refusal = text_of(row["refusal"]);
    const std::string subject = "variant " + name + " ";
    std::printf(" %s", refusal.c_str() + (refusal.starts_with(subject) ? subject.size() : 0));
  }
  std::printf("\n");
  std::fflush(stdout);
}

template <class Desc>
bool bench_variants(const BenchOptions& options, Desc desc) {
  const Context context =
      open_device(options.device.empty() ? best_device() : options.device, options.threads);
  const std::vector<std::string> names =
      options.variants.empty() ? (context.*Operation<Desc>::kVariants)() : options.variants;
  Json report = new_report("caulk-bench");
  report["device"] = context.device_name();
  report["chosen"] = try_to_plan(context, desc)["name"];
  // All are planned first, so that a wrong name stops the command before it has timed or printed anything.
  for (const std::string& name : names) {
    desc.variant = name.c_str();
    report["variants"].push_back(try_to_plan(context, desc));
    report["variants"].back()["name"] = name;
  }

  if (!options.as_json) {
    const char* choice =
        report["chosen"].is_null() ? "No variant takes this problem" : "A plan takes the variant marked *";
    std::printf("%s. %s.\n  %-21s %12s %11s %11s\n", text_of(report["device"]).c_str(), choice, "variant",
                "microseconds", "workspace", "saved");
  }
  const Progress progress;
  bool has_timed = false;
  for (std::size_t i = 0; i < names.size(); ++i) {
    Json& row = report["variants"][i];
    desc.variant = names[i].c_str();
    if (row["refusal"].is_null()) {
      const std::string label = "timing " + names[i] + tools::formatted(" (%zu of %zu)", i + 1, names.size());
      progress.while_doing(label, [&] { add_times(context, desc, row); });
      has_timed = true;
    }
    if (!options.as_json) print_row(row, row["name"] == report["chosen"]);
  }
  if (options.as_json) print_json(report);
  return has_timed;
}

}  // namespace

bool bench(const BenchOptions& options) {
  return std::visit([&](const auto& desc) { return bench_variants(options, desc); }, options.problem);
}

}  // namespace caulk::command
