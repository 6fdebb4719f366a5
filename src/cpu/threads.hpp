// A context's threads: the caller's alone, those of a pool of ours, or those of the caller's pool.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>

#include "caulk/caulk.h"
#include "cpu/float_mode.hpp"
#include "cpu/pool.hpp"
#include "cpu/tasks.hpp"

namespace caulk::cpu {

class Threads {
 public:
  explicit Threads(const caulk_context_desc& desc);
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads();

  [[nodiscard]] int64_t count() const { return count_; }

  // Calls `body(Task)` for each of up to count() tasks, and waits for them. Each runs in `mode`, and leaves
  // its thread's mode as it was.
  template <class Body>
  void run(int64_t tasks, FloatMode mode, const Body& body) const {
    dispatch({tasks, mode, &body,
              [](const void* erased, Task task) { (*static_cast<const Body*>(erased))(task); }});
  }

 private:
  struct Work {
    int64_t tasks;
    FloatMode mode;
    const void* body;
    void (*call)(const void* body, Task task);
  };

  void dispatch(Work work) const;
  // A child has none of its parent's other threads.
  [[nodiscard]] bool is_forked() const;

  int64_t count_;
  pid_t process_;
  caulk_parallel_for parallel_for_;
  void* pool_;
  std::unique_ptr<Pool> own_pool_;
};

}  // namespace caulk::cpu
