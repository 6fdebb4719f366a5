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
};

// Calls `attempt(variant)` for the one named or, if none is, for each in turn until one does not refuse.
template <class Variant, class Attempt>
Status choose_variant(std::span<const Variant> variants, const char* forced, Attempt attempt) {
  Status status;
  std::string known;
  for (const Variant& variant : variants) {
    known += known.empty() ? variant.name : std::string(", ") + variant.name;
    if (forced != nullptr && std::string_view(forced) != variant.name) continue;
    status = attempt(variant);
    if (status.code != CAULK_UNSUPPORTED) return status;
    status = unsupported("variant ", variant.name, " refuses the problem: ", last_error().c_str());
  }
  if (!status.ok()) return status;
  return invalid("variant is \"", std::string_view(forced).substr(0, 100), "\", but this back end has ",
                 known);
}

}  // namespace caulk
