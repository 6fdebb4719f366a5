#include "cpu/pool.hpp"

#include <chrono>
#include <thread>

namespace caulk::cpu {

// A thread and its mailbox. Whoever moves the state on from kPosted does the task.
class alignas(128) Pool::Worker {
 public:
  Worker() = default;
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    announce(State::kStopping);
    thread_.join();
  }

  void post(caulk_task task, void* work, std::int64_t index) {
    task_ = task;
    work_ = work;
    index_ = index;
    announce(State::kPosted);
  }

  bool take_back() { return claim(State::kIdle); }
  void wait() const { wait_while(State::kRunning); }

 private:
  enum class State : std::int32_t { kIdle, kPosted, kRunning, kStopping };

  // Spans the gaps between the parts of one run, which are shorter than waking a thread takes.
  static constexpr std::chrono::microseconds kPolling{200};

  void serve() {
    for (wait_while(State::kIdle); state_ != State::kStopping; wait_while(State::kIdle)) {
      if (!claim(State::kRunning)) continue;
      task_(work_, index_);
      announce(State::kIdle);
    }
  }

  bool claim(State next) {
    State expected = State::kPosted;
    return state_.compare_exchange_strong(expected, next);
  }

  void announce(State state) {
    state_ = state;
    state_.notify_all();
  }

  // Yields as it polls, since the thread that it waits for may need this core.
  void wait_while(State state) const {
    const auto end = std::chrono::steady_clock::now() + kPolling;
    while (state_ == state && std::chrono::steady_clock::now() < end) std::this_thread::yield();
    state_.wait(state);
  }

  std::atomic<State> state_ = State::kIdle;
  caulk_task task_ = nullptr;
  void* work_ = nullptr;
  std::int64_t index_ = 0;
  std::thread thread_{&Worker::serve, this};
};

Pool::Pool(std::int64_t workers) : workers_(workers) {
  for (auto& worker : workers_) worker = std::make_unique<Worker>();
}

Pool::~Pool() = default;

void Pool::parallel_for(void* pool, std::int64_t count, caulk_task task, void* work) {
  Pool& self = *static_cast<Pool*>(pool);
  if (self.is_taken_.test_and_set()) {
    for (std::int64_t i = 0; i < count; ++i) task(work, i);
    return;
  }
  for (std::int64_t i = 1; i < count; ++i) self.workers_[i - 1]->post(task, work, i);
  task(work, 0);
  for (std::int64_t i = 1; i < count; ++i) {
    if (self.workers_[i - 1]->take_back()) task(work, i);
  }
  for (std::int64_t i = 1; i < count; ++i) self.workers_[i - 1]->wait();
  self.is_taken_.clear();
}

}  // namespace caulk::cpu
