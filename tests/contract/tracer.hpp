#pragma once

#include <memory>

namespace caulk::test {

// While the result lives, `device_ledger` follows the real driver's calls. The result is null if a profiler
// is tracing them already, and the function itself is null in a program built without CUPTI.
[[gnu::weak]] std::shared_ptr<void> trace_driver();

}  // namespace caulk::test
