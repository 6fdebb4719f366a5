// The objects of one process, living and lately destroyed, and the counts that they leave in its record.
#pragma once

#include <deque>

#include "audit/watcher/census.hpp"
#include "audit/watcher/contexts.hpp"
#include "audit/watcher/functions.hpp"
#include "audit/watcher/record_writer.hpp"
#include "audit/watcher/stacks.hpp"

namespace caulk::audit {

struct Call {
  const Function* function;
  const Function* inside;  // the outermost watched call on this thread, if this is not it
  Caller caller;           // of that outermost call
};

// A destroy that has been put off, so that the object's address is not used again yet.
struct Release {
  Word function = 0, object = 0;
  bool is_last = false;  // of those that are overdue
};

// Not thread-safe. Any method may throw std::bad_alloc, after which the ledger is of no more use.
class Ledger {
 public:
  enum class State { kUnknown, kLive, kDestroyed };

  // A child of fork is given its copy of its parent's, unless that was in the middle of a change.
  Ledger(const char* folder, Ledger* parent, bool has_lost_parent)
      : record_(folder, &memory_), parent_(parent), has_lost_parent_(has_lost_parent) {}

  Contexts& contexts() { return contexts_; }
  RecordWriter& record() { return record_; }
  void count(const Call& call);
  void on_unload(bool is_vendor);

  void create(const Call& call, Word address, std::uint64_t bytes, Owner context);
  // Forgets all that a context owned.
  void end(Owner context);
  void fail(const Call& call, std::uint64_t bytes);
  void use(const Call& call, Type type, Word address);
  void hold(Word holder, const Word (&held)[2]);

  // Returns the state that the object was in. One with several owners is unknown until the last.
  State destroy(const Call& call, Word address);
  void report_double_destroy(const Call& call, Word address);
  void delay(Word address, Release release);
  // Forgets the oldest destroyed objects of a type beyond a limit. Call it until it gives the last, or no
  // function.
  Release take_overdue(Type type);

  // For what a vendor's library makes and destroys for itself, or has failed to destroy.
  void forget(Word address, State only_if);

  void allocate(const Call& call, Word address, std::uint64_t bytes);
  Block free(Word address);
  void restore(Word address, Block block);

 private:
  // Tells an object from a later one at the same address.
  struct Identity {
    Word address;
    std::uint64_t serial;
  };
  struct Object {
    Block block;
    Type type;
    Owner context;
    std::uint64_t serial;
    unsigned owners, holders;
    Identity held[2];
    bool is_overdue;  // and remembered only for its holders
    const Function* destroyer;
    record::Stack destroy_stack;
    Release release;
  };

  // A stack gets a site at its second request to the heap. Loading PyTorch has a million that make only one.
  struct HeapStack {
    Word first;
    std::uint64_t first_bytes;
    record::Ref site;
  };

  record::Ref site_of(const Call& call, Type type);
  Object* find(Word address);
  Object* inherit(Word address);
  void retire(Object& object);
  void let_go(Object& holder);
  Object* find(Identity identity);
  void report(const Call& call, const Object& object, Type holder);

  Pages pages_;
  std::pmr::unsynchronized_pool_resource memory_{&pages_};
  RecordWriter record_;
  Stacks stacks_{record_, &memory_};
  Census census_{record_, &memory_};
  Contexts contexts_{&memory_};
  Ledger* parent_;
  bool has_lost_parent_;
  Table<record::Ref> inherited_sites_{&memory_};
  Table<record::Ref> sites_{&memory_}, misuses_{&memory_};
  Table<Object> objects_{&memory_};
  Table<Block> heap_{&memory_};
  Table<HeapStack> heap_stacks_{&memory_};
  Table<std::uint64_t> siteless_{&memory_};  // for each living block that is a stack's only one, that stack
  Table<std::pmr::deque<Identity>> destroyed_{&memory_};  // by type, oldest first
  std::uint64_t serials_ = parent_ != nullptr ? parent_->serials_ : 0;
};

}  // namespace caulk::audit
