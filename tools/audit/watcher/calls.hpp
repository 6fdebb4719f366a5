// Stand-ins for the watched functions.
#pragma once

#include <string_view>

#include "audit/watcher/functions.hpp"

namespace caulk::audit {

bool is_watched(std::string_view symbol);

// An address that, called, tells the ledger and calls `real`. A stand-in is its own stand-in, and so is a
// function that is not watched in this run.
Word stand_in_for(std::string_view symbol, Word real);

}  // namespace caulk::audit
