// docs/command.md describes the JSON. Fields may be added; anything else needs a new version.
#include "command/info.hpp"

#include <cstdio>
#include <string>
#include <vector>

#include "caulk/caulk.hpp"
#include "command/json.hpp"
#include "command/names.hpp"

namespace caulk::command {
namespace {

// The types are those in which a small problem can be planned.
Json describe_operation(const std::vector<std::string>& variants, auto check_in) {
  Json operation{{"dtypes", Json::array()}, {"variants", variants}, {"error", nullptr}};
  for (const auto& [name, dtype] : kDtypes) {
    const caulk_status status = check_in(dtype);
    if (status == CAULK_OK) {
      operation["dtypes"].push_back(name);
    } else if (status != CAULK_UNSUPPORTED) {
      operation["error"] = caulk_last_error();
    }
  }
  return operation;
}

Json describe_operations(const Context& context) {
  constexpr int kSize = 8;
  const auto rnn = [&](caulk_dtype dtype) {
    const caulk_rnn_desc desc{.struct_size = sizeof(desc),
                              .dtype = dtype,
                              .input_size = kSize,
                              .hidden_size = kSize,
                              .layers = 1,
                              .max_steps = 1,
                              .max_batch = 1};
    return caulk_rnn_check(context.get(), &desc);
  };
  const auto gemm = [&](caulk_dtype dtype) {
    const caulk_gemm_matrix matrix{.leading_dimension = kSize, .dtype = dtype};
    const caulk_gemm_desc desc{.struct_size = sizeof(desc),
                               .m = kSize,
                               .n = kSize,
                               .k = kSize,
                               .batch = 1,
                               .a = matrix,
                               .b = matrix,
                               .d = matrix};
    return caulk_gemm_check(context.get(), &desc);
  };
  const auto cholesky = [&](caulk_dtype dtype) {
    const caulk_cholesky_desc desc{.struct_size = sizeof(desc), .dtype = dtype, .n = kSize, .max_batch = 1};
    return caulk_cholesky_check(context.get(), &desc);
  };
  return {{"rnn", describe_operation(context.rnn_variants(), rnn)},
          {"gemm", describe_operation(context.gemm_variants(), gemm)},
          {"cholesky", describe_operation(context.cholesky_variants(), cholesky)}};
}

Json describe_device(caulk_backend backend, int index) {
  Json device{{"index", index}, {"name", nullptr}, {"operations", Json::object()}, {"error", nullptr}};
  try {
    const Context context(backend, index);
    device["name"] = context.device_name();
    device["operations"] = describe_operations(context);
  } catch (const Error& error) {
    device["error"] = error.what();
  }
  return device;
}

Json describe_backend(const std::string& name, caulk_backend id) {
  Json backend{{"name", name}, {"devices", Json::array()}, {"error", nullptr}};
  std::int32_t count = 0;
  if (caulk_device_count(id, &count) != CAULK_OK) backend["error"] = caulk_last_error();
  for (int index = 0; index < count; ++index) backend["devices"].push_back(describe_device(id, index));
  return backend;
}

std::string joined(const Json& names) {
  std::string list;
  for (const Json& name : names) list += (list.empty() ? "" : ", ") + text_of(name);
  return list;
}

void print_device(const std::string& backend, const Json& device) {
  const bool has_failed = !device["error"].is_null();
  std::printf("\n%s:%d  %s%s\n", backend.c_str(), device["index"].get<int>(),
              has_failed ? "not available: " : "", text_of(device[has_failed ? "error" : "name"]).c_str());
  for (const auto& [name, operation] : device["operations"].items()) {
    const std::string dtypes = operation["error"].is_null() ? joined(operation["dtypes"])
                                                            : "not available: " + text_of(operation["error"]);
    std::printf("  %-9s %s\n  %-9s variants: %s\n", name.c_str(), dtypes.c_str(), "",
                joined(operation["variants"]).c_str());
  }
}

}  // namespace

void print_info(bool as_json) {
  Json report = new_report("caulk-info");
  for (const auto& [name, id] : kBackends) report["backends"].push_back(describe_backend(name, id));
  if (as_json) return print_json(report);

  std::printf("caulk %s\n", caulk_version());
  for (const Json& backend : report["backends"]) {
    const std::string name = backend["name"];
    if (!backend["error"].is_null())
      std::printf("\n%s  not available: %s\n", name.c_str(), text_of(backend["error"]).c_str());
    for (const Json& device : backend["devices"]) print_device(name, device);
  }
}

}  // namespace caulk::command
