// Takes the calling thread's stack, and stores each different one once.
#pragma once

#include "audit/watcher/functions.hpp"
#include "audit/watcher/record_writer.hpp"

namespace caulk::audit {

// Where the program called from: the return address, and the stack pointer that it returns with.
struct Caller {
  Word address, stack_pointer;
};

class Stacks {
 public:
  Stacks(RecordWriter& record, std::pmr::memory_resource* memory);

  // The heap has far more call sites than anything else, so it takes brief stacks.
  record::Stack take(Caller caller, bool brief);

  // For when addresses may come to mean other code.
  void forget_addresses() { ++era_; }

 private:
  struct Trace;

  record::Ref native(Caller caller, unsigned most_frames);
  record::Ref store(const Trace& trace);
  record::Ref interpreted(unsigned most_frames);

  RecordWriter& record_;
  Table<record::Ref> stored_;
  Trace* recent_;
  unsigned era_ = 1, misses_ = 0;
};

}  // namespace caulk::audit
