#include "cpu/threads.hpp"

#include <unistd.h>

#include <algorithm>
#include <tuple>

namespace caulk::cpu {

Threads::Threads(const caulk_context_desc& desc)
    : count_(std::max<int64_t>(desc.threads, 1)),
      process_(getpid()),
      parallel_for_(desc.parallel_for),
      pool_(desc.pool) {
  if (count_ == 1 || parallel_for_ != nullptr) return;
  own_pool_ = std::make_unique<Pool>(count_ - 1);
  parallel_for_ = Pool::parallel_for;
  pool_ = own_pool_.get();
}

Threads::~Threads() {
  if (is_forked()) std::ignore = own_pool_.release();  // its workers would never stop
}

bool Threads::is_forked() const { return getpid() != process_; }

void Threads::dispatch(Work work) const {
  const caulk_task task = [](void* erased, int64_t index) {
    const Work& shared = *static_cast<const Work*>(erased);
    const FloatMode own = FloatMode::current();
    shared.mode.install();
    shared.call(shared.body, {index, shared.tasks});
    own.install();
  };
  if (work.tasks > 1 && !is_forked()) return parallel_for_(pool_, work.tasks, task, &work);
  for (int64_t index = 0; index < work.tasks; ++index) task(&work, index);
}

}  // namespace caulk::cpu
