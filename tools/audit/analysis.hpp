// From the watcher's records to a report's entries.
#pragma once

#include "audit/report.hpp"

namespace caulk::audit {

// Adds the processes, libraries, entries and gaps of every record in the folder.
void analyse(const std::string& folder, Report& report);

}  // namespace caulk::audit
