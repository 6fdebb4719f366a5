// Takes the calling thread's stack, and stores each different one once.
#pragma once

#include <bit>

#include "audit/watcher/functions.hpp"
#include "audit/watcher/record_writer.hpp"

namespace caulk::audit {

// Where the program called from: the return address, and the stack pointer that it returns with.
struct Caller {
  Word address, stack_pointer;

  // Whether the return address is still where the call put it.
  [[nodiscard]] bool is_in_place() const { return std::bit_cast<const Word*>(stack_pointer)[-1] == address; }
  [[nodiscard]] bool encloses(Caller later) const {
    return later.stack_pointer < stack_pointer && is_in_place();
  }
};

class Stacks {
 public:
  Stacks(RecordWriter& record, std::pmr::memory_resource* memory);

  // The heap has far more call sites than anything else, so it takes brief stacks.
  record::Stack take(Caller caller, bool brief);

  // The same for stacks that differ only in how a function came to call itself.
  std::uint64_t place_of(record::Stack stack) {
    return hash_of(places_[stack.native], places_[stack.python]);
  }

  record::Stack copy_from(RecordWriter& other, record::Stack stack);

  // Tells places apart, without storing their native frames.
  std::uint64_t fingerprint(Caller caller, bool brief);

  // For when addresses may come to mean other code.
  void forget_addresses() { ++era_; }

 private:
  struct Trace;

  Trace& native(Caller caller, bool brief);
  record::Ref store(const Trace& trace);
  record::Ref interpreted(bool brief);

  RecordWriter& record_;
  Table<record::Ref> stored_;
  Table<std::uint64_t> places_;  // of what is stored
  Trace* recent_;
  unsigned era_ = 1, misses_ = 0;
};

}  // namespace caulk::audit
