#include "audit/watcher/functions.hpp"

#include <algorithm>
#include <cstring>
#include <span>
#include <string>
#include <vector>

namespace caulk::audit {
namespace {

using enum Type;

enum Destruction { kAtOnce, kDelayed };

constexpr struct {
  const char* name;
  Destruction destruction;
} kTypes[] = {
    {""},
    {"host memory"},
    {"device memory"},
    {"pinned memory"},
#define TYPE(name, destruction) {#name, destruction},
#define FUNCTIONS(...)
#include "audit/watcher/functions.def"
#undef TYPE
#undef FUNCTIONS
};

// Each has for its name a list, in which `{s,d}gemm` stands for two names, as in a shell.
constexpr Function kFamilies[] = {
#define TYPE(...)
#define FUNCTIONS(...) {__VA_ARGS__},
#include "audit/watcher/functions.def"
#undef TYPE
#undef FUNCTIONS
};

void for_each_part(std::string_view text, char separator, auto visit) {
  for (std::size_t start = 0, end = 0; end != text.size(); start = end + 1) {
    end = std::min(text.find(separator, start), text.size());
    visit(std::string(text.substr(start, end - start)));
  }
}

void add_names(const std::string& pattern, Function function, std::vector<Function>& functions) {
  const std::size_t open = pattern.find('{'), close = pattern.find('}');
  if (open == std::string::npos) {
    function.name = strdup(pattern.c_str());
    return functions.push_back(function);
  }
  for_each_part(pattern.substr(open + 1, close - open - 1), ',', [&](const std::string& choice) {
    add_names(pattern.substr(0, open) + choice + pattern.substr(close + 1), function, functions);
  });
}

std::string_view name_in(const Function& function) { return function.name; }

// Sorted by name. Made as the watcher loads, and never freed, since threads may call during exit.
const std::span<const Function> kFunctions = [] {
  auto& functions = *new std::vector<Function>;
  for (const Function& family : kFamilies) {
    for_each_part(family.name, ' ', [&](const std::string& names) { add_names(names, family, functions); });
  }
  std::ranges::sort(functions, {}, name_in);
  return std::span(functions);
}();

const Function* find_exactly(std::string_view name) {
  const auto found = std::ranges::lower_bound(kFunctions, name, {}, name_in);
  return found != kFunctions.end() && found->name == name ? &*found : nullptr;
}

}  // namespace

const char* name_of(Type type) { return kTypes[static_cast<int>(type)].name; }

Nature nature_of(Type type) {
  switch (type) {
    case host_memory: return Nature::kHeap;
    case device_memory:
    case pinned_memory:
    case CUarray:
    case hipArray_t:
    // These hold each other, and only the outermost is ever passed again.
    case cudnnBackendDescriptor_t:
    case miopenBackendDescriptor_t: return Nature::kOpaque;
    case CUstream:
    case CUevent:
    case hipStream_t:
    case hipEvent_t: return Nature::kPooled;
    default: return Nature::kDescribing;
  }
}

bool may_delay(Type type) { return kTypes[static_cast<int>(type)].destruction == kDelayed; }

const Function* find_function(std::string_view symbol) {
  if (symbol.starts_with('_')) return nullptr;
  const bool is_driver =
      symbol.starts_with("cu") && symbol.size() > 2 && symbol[2] >= 'A' && symbol[2] <= 'Z';
  return find_exactly(is_driver ? symbol.substr(0, symbol.find('_')) : symbol);
}

std::optional<std::uint8_t> find_untabled(std::string_view symbol) {
  for (const UntabledLibrary& library : kUntabled) {
    if (!symbol.starts_with(library.prefix)) continue;
    const std::string_view rest = symbol.substr(std::strlen(library.prefix));
    const bool is_whole_word = !rest.empty() && (rest[0] == '_' || (rest[0] >= 'A' && rest[0] <= 'Z'));
    const auto mentions = [&](std::string_view word) { return rest.find(word) != std::string_view::npos; };
    if (is_whole_word && !mentions("ersion") && !mentions("GetProperty") && !mentions("String"))
      return &library - kUntabled;
  }
  return {};
}

std::uint16_t number_of(const Function& function) { return &function - kFunctions.data() + 1; }

const Function& function_numbered(std::uint16_t number) { return kFunctions[number - 1]; }

}  // namespace caulk::audit
