// Tells a leak from a cache by the objects that one place in the program left alive. docs/audit.md states the
// rule for users.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "audit/record.hpp"

namespace caulk::audit {

struct Survivor {
  std::uint64_t date;  // by the clock that the place is judged on
  std::uint64_t date_in_calls, last_use;
  std::uint32_t most_alive;  // record::Date has these two
  bool follows_eviction;
};

struct Remains {
  Nature nature;
  std::vector<Survivor> survivors;
  std::uint64_t end;  // of the run, by that clock
};

struct Judgement {
  enum Outcome : std::uint8_t { kKept, kUndecided, kLeak } outcome = kKept;
  std::string_view advice{};  // what would settle one that is undecided
  double per_tick = 0;        // objects gained while a leak went on
  bool is_reused = false;
};

Judgement judge(Remains remains);

}  // namespace caulk::audit
