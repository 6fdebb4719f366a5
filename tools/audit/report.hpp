// What an audit found, and its two printed forms.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace caulk::audit {

// What is not known is empty or 0. Python's frames have no binary.
struct Frame {
  std::string function, file;
  std::uint32_t line = 0;
  std::string binary;
  std::uint32_t offset = 0;
};

// One call of a watched function. Frames run from the inside out.
struct Event {
  std::string call;
  std::vector<Frame> stack, python_stack;
};

enum class Kind { kGrowth, kUseAfterDestroy, kDoubleDestroy, kVendorAllocation, kKept };
inline constexpr std::string_view kKindNames[] = {"growth", "use-after-destroy", "double-destroy",
                                                  "vendor-allocation", "kept"};
inline std::string_view name_of(Kind kind) { return kKindNames[static_cast<int>(kind)]; }
inline bool is_misuse(Kind kind) { return kind == Kind::kUseAfterDestroy || kind == Kind::kDoubleDestroy; }

struct Entry {
  Kind kind;
  int pid;
  std::string type, library;
  std::string inside;  // the function that the program called, if a library made the object
  Event created, destroyed, misused;
  std::string holder;
  std::uint64_t count, bytes;  // objects alive, misuses, or requests granted
  std::uint64_t failed_count, failed_bytes;
  double per_step;     // objects gained, if the program marks its steps
  std::string advice;  // what run would settle an undecided growth
};

struct ProcessSeen {
  int pid;
  std::string executable;
  std::uint64_t steps;
};

struct LibrarySeen {
  std::string name, path;
  std::uint64_t calls;
};

// One of the two is 0.
struct Ending {
  int exit_code, signal;
};

struct Verdict {
  std::string_view name, summary;
  int exit_code;
};

struct Report {
  std::vector<std::string> command;
  Ending ending;
  std::vector<ProcessSeen> processes;
  std::vector<LibrarySeen> libraries;
  std::vector<Entry> findings, undecided, suppressed, vendor_allocations, kept;
  std::vector<std::string> gaps;  // why part of the run was not watched
  std::vector<std::string> unused_suppressions;
  Verdict verdict;
};

std::string as_text(const Report& report);
std::string as_json(const Report& report);

}  // namespace caulk::audit
