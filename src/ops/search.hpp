// The explicit search, for any operation.
//
// An operation gives a `Trial`, which is made from a plan and lays out the arrays of one run. It has
// `bytes()` of scratch, the plan's `workspace_bytes()`, the `dtype()` of its data, and `run(scratch,
// stream)`.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/device.hpp"
#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "ops/regions.hpp"
#include "ops/variants.hpp"

namespace caulk {

// Numbers of either sign whose magnitudes are from 1/32 up to 1/16. Zeros would run faster than real data,
// since they draw less power.
Status fill_with_numbers(const Device& device, Dtype dtype, void* memory, int64_t bytes, caulk_stream stream);

// The median time of a run, among runs that are queued back to back.
Status measure(const Device& device, caulk_stream stream, const std::function<Status()>& run,
               double* microseconds);

template <class Plan, class Trial>
class Search {
 public:
  // Plans every candidate.
  template <class Variant, class Desc>
  Status prepare(const std::shared_ptr<const Device>& device, std::span<const Variant> variants, Desc desc) {
    const char* const asked = desc.variant;
    for (const Variant& variant : variants) {
      for (int algorithm = 0; algorithm < variant.algorithms; ++algorithm) {
        Entry entry{candidate_name(variant.name, algorithm), std::make_unique<Plan>()};
        if (asked != nullptr && entry.name != asked && std::string_view(variant.name) != asked) continue;
        desc.variant = entry.name.c_str();
        const Status status = Plan::make(device, variants, desc, entry.plan.get());
        if (status.code == CAULK_UNSUPPORTED || status.code == CAULK_INSUFFICIENT_MEMORY) continue;
        CAULK_TRY(status);
        bytes_ = std::max(bytes_, Trial(*entry.plan).bytes());
        entries_.push_back(std::move(entry));
      }
    }
    if (entries_.empty()) {
      // Planning has the words for why.
      Plan refused;
      desc.variant = asked;
      CAULK_TRY(Plan::make(device, variants, desc, &refused));
      return unsupported("no variant takes the problem");
    }
    return bytes_ != kOverflow ? Status{} : invalid("the scratch for a search overflows a 64-bit size");
  }

  [[nodiscard]] int64_t bytes() const { return bytes_; }

  Status run(const caulk_search_args& args, int64_t* count) const {
    CAULK_TRY(Regions().buffer("scratch", args.scratch, args.scratch_bytes, bytes_));
    CAULK_TRY(check_not_null("candidates", args.candidates));
    CAULK_TRY(check_range("capacity", args.capacity, 1, kOverflow));
    const Plan& first = *entries_.front().plan;
    std::vector<caulk_candidate> timed(entries_.size());
    CAULK_TRY(on_device(*first.device, [&]() -> Status {
      CAULK_TRY(fill_with_numbers(*first.device, Trial(first).dtype(), args.scratch, bytes_, args.stream));
      for (std::size_t i = 0; i < timed.size(); ++i) CAULK_TRY(time(entries_[i], args, &timed[i]));
      return {};
    }));
    std::ranges::stable_sort(timed, {}, &caulk_candidate::microseconds);
    *count = std::min(std::ssize(timed), args.capacity);
    std::copy_n(timed.begin(), *count, args.candidates);
    return {};
  }

 private:
  struct Entry {
    std::string name;
    std::unique_ptr<Plan> plan;
  };

  static Status time(const Entry& entry, const caulk_search_args& args, caulk_candidate* candidate) {
    const Trial trial(*entry.plan);
    entry.name.copy(candidate->variant, sizeof(candidate->variant) - 1);
    candidate->workspace_bytes = trial.workspace_bytes();
    const auto run = [&] { return trial.run(Scratch(args.scratch), args.stream); };
    return measure(*entry.plan->device, args.stream, run, &candidate->microseconds);
  }

  std::vector<Entry> entries_;
  int64_t bytes_ = 0;
};

}  // namespace caulk
