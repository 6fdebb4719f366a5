#include "block.hpp"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#endif
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <utility>
#include <vector>

namespace caulk::sim {
namespace {

// A stack to wait on. Threads that never wait all run on the first, one after another.
struct Fiber {
  void (*body)() = nullptr;  // until it has started
  const void* stack = nullptr;
  std::size_t stack_bytes = 0;
  void* registers[5] = {};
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

// ucontext only starts a fiber: its switches are system calls, and ASan's swapcontext forgets the stack.
[[noreturn, gnu::noinline, gnu::no_sanitize_address]] void resume(Fiber& fiber) {
  if (fiber.body == nullptr) __builtin_longjmp(fiber.registers, 1);
  ucontext_t context{};
  getcontext(&context);
  context.uc_stack = {.ss_sp = const_cast<void*>(fiber.stack), .ss_size = fiber.stack_bytes};
  makecontext(&context, std::exchange(fiber.body, nullptr), 0);
  setcontext(&context);
  std::abort();
}

[[gnu::noinline, gnu::no_sanitize_address]] void switch_fiber(Fiber& from, Fiber& to) {
  void* memo = nullptr;
  if (__builtin_setjmp(from.registers) == 0) {
    announce_switch(&memo, to);
    resume(to);
  }
  confirm_switch(memo, to);
}

struct Barrier {
  std::vector<Fiber*> waiting;
  int passes = 0;
};

class Scheduler {
 public:
  bool run(const BlockLaunch& launch) {
    launch_ = launch;
    started_ = finished_ = 0;
    shared_ = std::vector<std::byte>(launch.shared_bytes, std::byte{0xFF});
    offered_.resize(2 * launch.threads);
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

  // Two sets of offers, so that a lane may make its next while others still read the last.
  std::span<const std::uint64_t> gather(std::uint64_t bits) {
    const auto thread = static_cast<int>(threadIdx.x);
    const int first = thread / wave_size() * wave_size();
    const int lanes = std::min(wave_size(), launch_.threads - first);
    Barrier& wave = waves_[thread / wave_size()];
    const std::span offers = std::span(offered_).subspan(wave.passes % 2 * launch_.threads + first, lanes);
    offers[thread - first] = bits;
    wait(wave, lanes);
    return offers;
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
      ++barrier.passes;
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
    return &fibers_.emplace_back(Fiber{serve_threads, stacks_.emplace_back(kStackBytes).data(), kStackBytes});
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
std::span<const std::uint64_t> gather(std::uint64_t bits) { return Scheduler::mine().gather(bits); }
void* shared_memory() { return Scheduler::mine().shared_memory(); }

}  // namespace caulk::sim
