#include "block.hpp"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#endif
#include <ucontext.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <vector>

namespace caulk::sim {
namespace {

// A stack to wait on. Threads that never wait all run on the first, one after another.
struct Fiber {
  ucontext_t context{};
  const void* stack = nullptr;
  std::size_t stack_bytes = 0;
};

// ASan must be told before and after the stack changes. After, it can say what the last one was.
#if defined(__SANITIZE_ADDRESS__)
void announce_switch(void** memo, const Fiber& to) {
  __sanitizer_start_switch_fiber(memo, to.stack, to.stack_bytes);
}
void confirm_switch(void* memo, Fiber& last) {
  __sanitizer_finish_switch_fiber(memo, &last.stack, &last.stack_bytes);
}
#else
void announce_switch(void** /*memo*/, const Fiber& /*to*/) {}
void confirm_switch(void* /*memo*/, Fiber& /*last*/) {}
#endif

[[gnu::noinline]] void start_fiber(Fiber& fiber, std::vector<std::byte>& stack, void (*body)()) {
  getcontext(&fiber.context);
  fiber.stack = fiber.context.uc_stack.ss_sp = stack.data();
  fiber.stack_bytes = fiber.context.uc_stack.ss_size = stack.size();
  makecontext(&fiber.context, body, 0);
}

// By getcontext and setcontext, since ASan's swapcontext wipes what it knows of the stack.
[[gnu::noinline]] void switch_fiber(Fiber& from, Fiber& to) {
  void* memo = nullptr;
  volatile bool is_back = false;
  getcontext(&from.context);
  if (!is_back) {
    is_back = true;
    announce_switch(&memo, to);
    setcontext(&to.context);
  }
  confirm_switch(memo, to);
}

struct Barrier {
  std::vector<Fiber*> waiting;
};

class Scheduler {
 public:
  bool run(const BlockLaunch& launch) {
    launch_ = launch;
    started_ = finished_ = 0;
    shared_ = std::vector<std::byte>(launch.shared_bytes, std::byte{0xFF});
    offered_.resize(launch.threads);
    waves_.assign(launch.threads / launch.wave_size + 1, {});
    block_ = {};
    while (!ready_.empty() || started_ < launch.threads) {
      running_ = ready_.empty() ? idle_fiber() : ready_.front();
      if (!ready_.empty()) ready_.pop_front();
      switch_fiber(host_, *running_);
    }
    return finished_ == launch.threads;
  }

  [[nodiscard]] int wave_size() const { return launch_.wave_size; }
  void* shared_memory() { return shared_.data(); }
  void sync_block() { wait(block_, launch_.threads); }

  std::uint64_t exchange(std::uint64_t bits, int lane_mask) {
    const auto thread = static_cast<int>(threadIdx.x);
    Barrier& wave = waves_[thread / wave_size()];
    offered_[thread] = bits;
    wait(wave, wave_size());
    const std::uint64_t taken = lane_mask < wave_size() ? offered_[thread ^ lane_mask] : bits;
    wait(wave, wave_size());
    return taken;
  }

  static Scheduler& mine() {
    thread_local Scheduler scheduler;
    return scheduler;
  }

 private:
  // The last to arrive queues behind the rest, so that threads keep their order.
  void wait(Barrier& barrier, int threads) {
    const Index me = threadIdx;
    barrier.waiting.push_back(running_);
    if (std::ssize(barrier.waiting) == threads) {
      ready_.insert(ready_.begin(), barrier.waiting.begin(), barrier.waiting.end());
      barrier.waiting.clear();
    }
    switch_fiber(*running_, host_);
    threadIdx = me;
  }

  static void serve_threads() {
    Scheduler& self = mine();
    confirm_switch(nullptr, self.host_);
    for (;;) {
      while (self.started_ < self.launch_.threads && self.ready_.empty()) {
        const int turn = self.started_++;
        threadIdx.x = self.launch_.starts_from_last_thread ? self.launch_.threads - 1 - turn : turn;
        self.launch_.body(self.launch_.params);
        ++self.finished_;
      }
      self.idle_.push_back(self.running_);
      switch_fiber(*self.running_, self.host_);
    }
  }

  Fiber* idle_fiber() {
    constexpr std::size_t kStackBytes = std::size_t{64} << 10;
    if (!idle_.empty()) {
      Fiber* fiber = idle_.back();
      idle_.pop_back();
      return fiber;
    }
    start_fiber(fibers_.emplace_back(), stacks_.emplace_back(kStackBytes), serve_threads);
    return &fibers_.back();
  }

  BlockLaunch launch_{};
  int started_ = 0, finished_ = 0;
  std::vector<std::byte> shared_;
  std::vector<std::uint64_t> offered_;
  Barrier block_;
  std::vector<Barrier> waves_;

  Fiber host_;
  Fiber* running_ = nullptr;
  std::deque<Fiber> fibers_;
  std::vector<std::vector<std::byte>> stacks_;
  std::deque<Fiber*> ready_;
  std::vector<Fiber*> idle_;
};

}  // namespace

bool run_block(const BlockLaunch& launch) { return Scheduler::mine().run(launch); }
int wave_size() { return Scheduler::mine().wave_size(); }
void sync_block() { Scheduler::mine().sync_block(); }
std::uint64_t exchange(std::uint64_t bits, int lane_mask) {
  return Scheduler::mine().exchange(bits, lane_mask);
}
void* shared_memory() { return Scheduler::mine().shared_memory(); }

}  // namespace caulk::sim
