#include "audit/watcher/functions.hpp"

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
#define FUNCTION(...)
#include "audit/watcher/functions.def"
#undef TYPE
#undef FUNCTION
};

// Sorted by name.
constexpr Function kFunctions[] = {
#define TYPE(...)
#define FUNCTION(name, ...) {#name, __VA_ARGS__},
#include "audit/watcher/functions.def"
#undef TYPE
#undef FUNCTION
};

const Function* find_exactly(std::string_view name) {
  const Function* found =
      std::partition_point(std::begin(kFunctions), std::end(kFunctions),
                           [&](const Function& function) { return function.name < name; });
  return found != std::end(kFunctions) && found->name == name ? found : nullptr;
}

}  // namespace

const char* name_of(Type type) { return kTypes[static_cast<int>(type)].name; }

bool may_delay(Type type) { return kTypes[static_cast<int>(type)].destruction == kDelayed; }

const Function* find_function(std::string_view symbol) {
  if (symbol.starts_with('_')) return nullptr;
  const bool is_driver =
      symbol.starts_with("cu") && symbol.size() > 2 && symbol[2] >= 'A' && symbol[2] <= 'Z';
  return find_exactly(is_driver ? symbol.substr(0, symbol.find('_')) : symbol);
}

std::uint16_t number_of(const Function& function) { return &function - kFunctions + 1; }

const Function& function_numbered(std::uint16_t number) { return kFunctions[number - 1]; }

}  // namespace caulk::audit
