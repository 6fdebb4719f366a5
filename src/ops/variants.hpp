// How any operation picks a row from its back end's table.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/device.hpp"
#include "base/status.hpp"

namespace caulk {

// `prepare` refuses a problem with CAULK_UNSUPPORTED and the reason. The device is of the table's back end,
// is current, and outlives the kernels.
template <class Problem, class Kernels>
struct BasicVariant {
  const char* name;
  Status (*prepare)(const Device& device, const Problem& problem, std::unique_ptr<Kernels>* kernels);
  int algorithms = 1;  // how many of the vendor's proposals a caller can choose among
};

// What the caller asked of the variant that is shown a problem.
struct Selection {
  bool is_forced = false;  // so it must not refuse only because another would be faster
  int algorithm = 0;       // a rank among the vendor's proposals, the best first
};

// The first algorithm goes by its variant's name, and the rest by "name:rank".
inline std::string candidate_name(std::string_view variant, int algorithm) {
  std::string name(variant);
  if (algorithm > 0) name.append(":").append(std::to_string(algorithm));
  return name;
}

// Calls `attempt(variant, selection)` for the one named or, if none is, for each in turn until one does not
// refuse.
template <class Variant, class Attempt>
Status choose_variant(std::span<const Variant> variants, const char* forced, Attempt attempt) {
  Status status;
  std::string known;
  for (const Variant& variant : variants) {
    known.append(known.empty() ? "" : ", ").append(variant.name);
    for (int algorithm = 0; algorithm < variant.algorithms; ++algorithm) {
      if (forced != nullptr ? candidate_name(variant.name, algorithm) != forced : algorithm > 0) continue;
      status = attempt(variant, Selection{forced != nullptr, algorithm});
      if (status.code != CAULK_UNSUPPORTED) return status;
      status = unsupported("variant ", variant.name, " refuses the problem: ", last_error().c_str());
    }
    if (variant.algorithms > 1)
      known.append(" up to ").append(candidate_name(variant.name, variant.algorithms - 1));
  }
  if (!status.ok() || forced == nullptr) return status;
  return invalid("variant is \"", std::string_view(forced).substr(0, 100), "\", but this back end has ",
                 known);
}

}  // namespace caulk
