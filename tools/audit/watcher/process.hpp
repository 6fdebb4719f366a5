// The watcher's settings, and the one way to this process's ledger.
#pragma once

#include <atomic>
#include <mutex>
#include <utility>

#include "audit/watcher/ledger.hpp"

namespace caulk::audit {

class Process {
 public:
  // False if the program is not being audited.
  bool start() noexcept try {
    const char* folder = std::getenv(kFolderVariable);
    if (folder == nullptr) return false;
    std::snprintf(folder_, sizeof folder_, "%s", folder);
    watches_heap_ = std::getenv(kHostVariable) != nullptr;
    own_ = new (map_pages(sizeof(Own))) Own{};
    forks_wipe_ = madvise(own_, sizeof(Own), MADV_WIPEONFORK) == 0;
    return with_ledger([](Ledger&) {});
  } catch (const std::bad_alloc&) {
    return false;
  }

  [[nodiscard]] bool watches_heap() const { return watches_heap_; }

  // Runs `work` under the lock. Returns false instead if the ledger has run out of room, or if a signal
  // handler has interrupted this thread's last call.
  template <class Work>
  bool with_ledger(Work work) noexcept {
    if (is_busy_) return false;
    is_busy_ = true;
    if (!forks_wipe_ && own_->pid != getpid()) new (own_) Own{.pid = getpid()};
    own_->lock.lock();
    try {
      Ledger* const parent = whole_.load(std::memory_order_relaxed);
      whole_.store(nullptr, std::memory_order_relaxed);
      std::atomic_thread_fence(std::memory_order_release);
      if (own_->ledger == nullptr && !own_->ran_out) {
        const bool has_lost_parent = std::exchange(has_started_, true) && parent == nullptr;
        own_->ledger = new (map_pages(sizeof(Ledger))) Ledger(folder_, parent, has_lost_parent);
      }
      if (!own_->ran_out) {
        work(*own_->ledger);
        whole_.store(own_->ledger, std::memory_order_release);
      }
    } catch (const std::bad_alloc&) {
      own_->ran_out = true;
      if (own_->ledger != nullptr) own_->ledger->record().header().ran_out = true;
    }
    const bool worked = !own_->ran_out;
    own_->lock.unlock();
    is_busy_ = false;
    return worked;
  }

 private:
  // A child of fork finds this zeroed, and so starts a ledger and a record of its own.
  struct Own {
    std::mutex lock;
    Ledger* ledger;
    bool ran_out;
    pid_t pid;
  };

  static inline constinit thread_local bool is_busy_ = false;
  Own* own_ = nullptr;
  // The ledger, while no thread is changing it. A child of fork finds its parent's here.
  std::atomic<Ledger*> whole_ = nullptr;
  bool has_started_ = false, forks_wipe_ = false, watches_heap_ = false;
  char folder_[PATH_MAX / 2] = {};
};

inline constinit Process process;

}  // namespace caulk::audit
