// The one cache of plans, behind every framework.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "caulk/caulk.hpp"

namespace caulk::python {

struct Site {
  caulk_backend backend;
  int device;
  Threads threads{};  // Only the CPU has them.
};

// It keeps this many plans of each operation, those last asked for, and one context for each site.
inline constexpr std::size_t kKeptPlans = 256;
std::size_t count_plans();

// Any thread may call these. An empty `variant` leaves the choice to the library.
std::shared_ptr<const RnnPlan> find_plan(Site site, const caulk_rnn_desc& desc, std::string_view variant);
std::shared_ptr<const CholeskyPlan> find_plan(Site site, const caulk_cholesky_desc& desc,
                                              std::string_view variant);
// D is dense and row-major, and is left out of the description.
std::shared_ptr<const GemmPlan> find_plan(Site site, caulk_gemm_desc desc, std::string_view variant = {});

// Rounds up to four significant bits, so that nearby sizes share a plan that is at most an eighth too large.
std::int64_t planned_size(std::int64_t size);

}  // namespace caulk::python
