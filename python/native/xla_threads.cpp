#include <algorithm>
#include <atomic>
#include <latch>
#include <memory>

#include "threads.hpp"
#include "xla/ffi/api/ffi.h"

namespace caulk::python {
namespace {

thread_local xla::ffi::ThreadPool* lent = nullptr;

// Shared, since a thread may come to help after the run has ended.
class SharedTasks {
 public:
  SharedTasks(std::int64_t count, caulk_task task, void* work)
      : count_(count), task_(task), work_(work), unfinished_(count) {}

  void take_all() {
    for (std::int64_t index = next_++; index < count_; index = next_++) {
      task_(work_, index);
      unfinished_.count_down();
    }
  }
  void wait() const { unfinished_.wait(); }

 private:
  std::int64_t count_;
  caulk_task task_;
  void* work_;
  std::atomic<std::int64_t> next_ = 0;
  std::latch unfinished_;
};

// All of XLA's threads may be callers at once. So a caller takes tasks itself until none is left, and waits
// only for those that have started.
void share_out(void* /*pool*/, std::int64_t count, caulk_task task, void* work) {
  const auto tasks = std::make_shared<SharedTasks>(count, task, work);
  const std::int64_t threads = lent != nullptr ? std::min(count, lent->num_threads()) : 1;
  for (std::int64_t i = 1; i < threads; ++i) lent->Schedule([tasks] { tasks->take_all(); });
  tasks->take_all();
  tasks->wait();
}

}  // namespace

Threads xla_threads(std::int64_t count) { return {count, share_out}; }

void lend_to_this_thread(xla::ffi::ThreadPool* pool) { lent = pool; }

}  // namespace caulk::python
