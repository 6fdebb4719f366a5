#include "audit/watcher/contexts.hpp"

#include <atomic>
#include <bit>

#include "audit/watcher/loaded_file.hpp"

namespace caulk::audit {
namespace {

struct Query {
  const char* name;
  std::atomic<Word> address = 0;

  template <class Result>
  bool ask(Result* result) const {
    const Word function = address.load(std::memory_order_relaxed);
    return function != 0 && std::bit_cast<int (*)(Result*)>(function)(result) == 0;
  }
};
constinit Query cuda_context{"cuCtxGetCurrent"}, cuda_device{"cuCtxGetDevice"}, hip_device{"hipGetDevice"};

// No address is so low.
Owner primary(Library runtime, Word device) {
  return Owner{1 + 2 * Word{static_cast<std::uint8_t>(device)} + (runtime == kHip)};
}

}  // namespace

void find_context_queries(const link_map& map) {
  for (Query* query : {&cuda_context, &cuda_device, &hip_device}) {
    if (query->address == 0) query->address = LoadedFile(map).address_of(query->name);
  }
}

void forget_context_queries(const link_map& map) {
  for (Query* query : {&cuda_context, &cuda_device, &hip_device}) {
    if (query->address == LoadedFile(map).address_of(query->name)) query->address = 0;
  }
}

Current current_for(const Function& function) {
  if (is_vendor(function.library)) return {};
  Current current{function.library};
  if (function.library == kHip) return hip_device.ask(&current.device) ? current : Current{};
  // CUDA's pools and physical allocations belong to the device, and outlast its contexts.
  const std::string_view name = function.name;
  if (name.ends_with("Async") || name == "cuMemCreate") return {};
  return cuda_context.ask(&current.context) && cuda_device.ask(&current.device) ? current : Current{};
}

Owner Contexts::owner(Current current) const {
  if (current.runtime == kHost) return Owner::kNone;
  return made_.contains(current.context) ? Owner{current.context} : primary(current.runtime, current.device);
}

Owner Contexts::note(const Function& function, Word first, Word second) {
  switch (function.role) {
    case kCreateContext: made_[*std::bit_cast<const Word*>(first)] = true; return Owner::kNone;
    case kDestroyContext: return made_.erase(first) != 0 ? Owner{first} : Owner::kNone;
    // The CUDA runtime releases its context at every exit, which must excuse nothing. So a last release
    // counts only once the program has gone on to retain the context again.
    case kReleaseDevice: --retained_[static_cast<std::uint8_t>(first)]; return Owner::kNone;
    case kRetainDevice: {
      const auto [count, is_first] = retained_.try_emplace(static_cast<std::uint8_t>(second));
      return count->second++ == 0 && !is_first ? primary(kCuda, second) : Owner::kNone;
    }
    default: return primary(function.library, first);
  }
}

}  // namespace caulk::audit
