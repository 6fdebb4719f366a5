// Stand-ins for the watched functions.
#pragma once

#include <string_view>

#include "audit/watcher/functions.hpp"

namespace caulk::audit {

// Null if the symbol is not watched in this run.
const Function* watched(std::string_view symbol);

// An address that, called, tells the ledger and calls `real`. A stand-in is its own stand-in.
Word stand_in_for(const Function& function, Word real);

}  // namespace caulk::audit
