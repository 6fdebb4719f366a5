// `caulk bench`: times each variant on one problem.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "caulk/caulk.h"

namespace caulk::command {

struct BenchOptions {
  std::variant<caulk_rnn_desc, caulk_gemm_desc, caulk_cholesky_desc> problem;
  std::string device;  // such as "cuda" or "cuda:1"; empty for the first GPU, or else the CPU
  std::int64_t threads = 1;
  std::vector<std::string> variants;  // empty for all
  bool as_json = false;
};

// Returns whether any variant took the problem. Throws if the problem or the device is at fault.
bool bench(const BenchOptions& options);

}  // namespace caulk::command
