// A framework's threads as a caller's pool. They are borrowed because they spin between its operations, so
// threads of our own would compete with them.
#pragma once

#include <cstdint>

#include "caulk/caulk.hpp"

namespace xla::ffi {
class ThreadPool;
}

namespace caulk::python {

// The intra-op threads of the PyTorch that is loaded, through its stable C interface; or else our own.
Threads torch_threads(std::int64_t count);

// A plan outlives the call that lends it XLA's threads, so it finds them through the thread that runs it.
Threads xla_threads(std::int64_t count);
void lend_to_this_thread(xla::ffi::ThreadPool* pool);

}  // namespace caulk::python
