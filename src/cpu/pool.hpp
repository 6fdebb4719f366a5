// The threads that a context starts when it is given no pool. They sleep between runs.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "caulk/caulk.h"

namespace caulk::cpu {

class Pool {
 public:
  explicit Pool(std::int64_t workers);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  // A caulk_parallel_for, for at most one task more than there are workers. The caller does the first task,
  // and any that a worker is slow to start; or all of them, while the pool serves someone else.
  static void parallel_for(void* pool, std::int64_t count, caulk_task task, void* work);

 private:
  class Worker;

  std::vector<std::unique_ptr<Worker>> workers_;
  std::atomic_flag is_taken_;
};

}  // namespace caulk::cpu
