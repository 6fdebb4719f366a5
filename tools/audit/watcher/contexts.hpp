// Which context owns a runtime's object, and when that context ends.
#pragma once

#include <link.h>

#include "audit/watcher/functions.hpp"
#include "audit/watcher/memory.hpp"

namespace caulk::audit {

// A context that the program made, or a number for a device's primary one.
enum class Owner : Word { kNone };

struct Current {
  Library runtime = kHost;
  Word context = 0;
  int device = 0;
};

// These keep track of the runtimes' own functions for asking.
void find_context_queries(const link_map& map);
void forget_context_queries(const link_map& map);

// What the calling thread has current. It has no runtime if no context would own what the function makes. It
// calls the runtime, so the ledger must not be locked.
Current current_for(const Function& function);

class Contexts {
 public:
  explicit Contexts(std::pmr::memory_resource* memory) : made_(memory), retained_(memory) {}

  [[nodiscard]] Owner owner(Current current) const;

  // Takes a successful call with its first two arguments, and gives the context that is now known to have
  // ended.
  Owner note(const Function& function, Word first, Word second);

 private:
  Table<bool> made_;
  Table<int> retained_;  // by device
};

}  // namespace caulk::audit
