// Unwinding takes microseconds, and programs repeat themselves. So recent stacks are kept with the places of
// their return addresses, and one whose addresses are all still in place is the present one.
#include "audit/watcher/stacks.hpp"

#include <dlfcn.h>
#include <unwind.h>

#include "audit/watcher/python.hpp"

namespace caulk::audit {
namespace {

constexpr unsigned kFrames = 32, kBriefFrames = 12, kPythonFrames = 24, kBriefPythonFrames = 2;
constexpr unsigned kSets = 1024, kWays = 8;

const link_map* file_of(Word return_address) {
  dl_find_object found;
  return _dl_find_object(std::bit_cast<void*>(return_address - 1), &found) == 0 ? found.dlfo_link_map
                                                                                : nullptr;
}

// A hash of the frames that leaves out the recursion. Of a function that is there several times, it keeps the
// innermost frame and goes on from the outermost.
std::uint64_t without_recursion(unsigned count, auto function_of, auto position_of) {
  std::uint64_t hash = 0;
  for (unsigned i = 0; i < count; ++i) {
    hash = hash_of(hash, function_of(i), position_of(i));
    for (unsigned outer = i + 1, inner = i; outer < count; ++outer) {
      if (function_of(outer) == function_of(inner)) i = outer;
    }
  }
  return hash;
}

}  // namespace

struct Stacks::Trace {
  Word stack_pointer;
  unsigned era, depth, most_frames;
  record::Ref stored;  // once it has been asked for
  bool is_checkable;   // which a signal's frame is not
  // Python's frames then take over, since the interpreter reaches one line by several native paths. The last
  // frame here is checked, but is no part of the call site.
  bool ends_in_python;
  std::uint64_t fingerprint;
  Caller frames[kFrames];
  Word functions[kFrames];

  // From the inside out, so that each match shows that the next place exists.
  [[nodiscard]] bool is_in_place() const {
    return std::all_of(frames, frames + depth, [](Caller frame) { return frame.is_in_place(); });
  }

  static _Unwind_Reason_Code add_frame(_Unwind_Context* context, void* self) {
    Trace& trace = *static_cast<Trace*>(self);
    const Word address = _Unwind_GetIP(context), stack_pointer = _Unwind_GetCFA(context);
    if (trace.depth == 1 && stack_pointer <= trace.stack_pointer) {
      trace.functions[0] = _Unwind_GetRegionStart(context);
      return _URC_NO_REASON;
    }
    if (address == 0) return _URC_END_OF_STACK;
    int follows_signal = 0;
    _Unwind_GetIPInfo(context, &follows_signal);
    if (follows_signal != 0) trace.is_checkable = false;
    trace.functions[trace.depth] = _Unwind_GetRegionStart(context);
    trace.frames[trace.depth++] = {address, stack_pointer};
    trace.ends_in_python = python.is_running_in(file_of(address));
    if (trace.ends_in_python) return _URC_END_OF_STACK;
    return trace.depth < trace.most_frames ? _URC_NO_REASON : _URC_END_OF_STACK;
  }
};

Stacks::Stacks(RecordWriter& record, std::pmr::memory_resource* memory)
    : record_(record),
      stored_(memory),
      places_(memory),
      recent_(static_cast<Trace*>(map_pages(sizeof(Trace) * kSets * kWays))) {}

record::Stack Stacks::take(Caller caller, bool brief) {
  Trace& trace = native(caller, brief);
  if (trace.stored == 0) trace.stored = store(trace);
  return {trace.stored, interpreted(brief)};
}

std::uint64_t Stacks::fingerprint(Caller caller, bool brief) {
  const Trace& trace = native(caller, brief);
  return hash_of(trace.fingerprint, places_[interpreted(brief)]);
}

Stacks::Trace& Stacks::native(Caller caller, bool brief) {
  const unsigned most_frames = brief ? kBriefFrames : kFrames;
  Trace* set = recent_ + hash_of(caller.address, caller.stack_pointer, most_frames) % kSets * kWays;
  for (Trace& trace : std::span(set, kWays)) {
    const bool is_alike = trace.stack_pointer == caller.stack_pointer && trace.most_frames == most_frames;
    if (is_alike && trace.era == era_ && trace.is_checkable && trace.is_in_place()) return trace;
  }
  Trace* trace = std::find_if(set, set + kWays, [&](const Trace& old) { return old.era != era_; });
  if (trace == set + kWays) trace = set + hash_of(++misses_) % kWays;
  *trace = {caller.stack_pointer, era_, 1, most_frames, 0, true, false, 0, {caller}};
  _Unwind_Backtrace(Trace::add_frame, trace);
  trace->fingerprint = without_recursion(
      trace->depth - trace->ends_in_python, [&](unsigned i) { return trace->functions[i]; },
      [&](unsigned i) { return trace->frames[i].address; });
  return *trace;
}

record::Ref Stacks::store(const Trace& trace) {
  const unsigned count = trace.depth - trace.ends_in_python;
  const link_map* files[kFrames];
  std::uint64_t hash = 0;
  for (unsigned i = 0; i < count; ++i) {
    files[i] = file_of(trace.frames[i].address);
    if (files[i] == nullptr) continue;
    hash = hash_of(hash, std::hash<std::string_view>()(files[i]->l_name),
                   trace.frames[i].address - files[i]->l_addr);
  }
  record::Ref& stored = stored_[hash];
  if (stored != 0) return stored;

  record::Frame frames[kFrames];
  unsigned depth = 0;
  for (unsigned i = 0; i < count; ++i) {
    if (files[i] == nullptr) continue;
    const record::Ref file = record_.path(files[i]->l_name);
    frames[depth++] = {file, 0, static_cast<std::uint32_t>(trace.frames[i].address - 1 - files[i]->l_addr)};
  }
  stored = record_.add_list(frames, depth);
  places_[stored] = trace.fingerprint;
  return stored;
}

record::Ref Stacks::interpreted(bool brief) {
  Python::Frame buffer[kPythonFrames];
  const std::span walked = python.walk({buffer, brief ? kBriefPythonFrames : kPythonFrames});
  if (walked.empty()) return 0;
  std::uint64_t hash = 0;
  for (const Python::Frame& frame : walked) {
    hash = hash_of(hash, frame.code, frame.file, frame.function, frame.offset);
  }
  record::Ref& stored = stored_[hash];
  if (stored != 0) return stored;

  // Code that is compiled again has new objects, but is the same call site.
  record::Frame frames[kPythonFrames];
  record::Frame* end = frames;
  std::uint64_t contents = 1;
  for (const Python::Frame& frame : walked) {
    char text[1024];
    *end = {record_.text(python.text_of(frame.file, text)),
            record_.text(python.text_of(frame.function, text)), python.line_of(frame)};
    contents = hash_of(contents, end->file, end->function, end->position);
    ++end;
  }
  record::Ref& same = stored_[contents];
  if (same == 0) {
    same = record_.add_list(frames, end - frames);
    places_[same] = without_recursion(
        end - frames, [&](unsigned i) { return hash_of(frames[i].file, frames[i].function); },
        [&](unsigned i) { return frames[i].position; });
  }
  return stored = same;
}

record::Stack Stacks::copy_from(RecordWriter& other, record::Stack stack) {
  const auto copy = [&](record::Ref list) -> record::Ref {
    if (list == 0) return 0;
    record::Frame frames[kFrames];
    std::size_t count = 0;
    for (const auto* frame = &other.at<record::Frame>(list); frame->file != 0; ++frame)
      frames[count++] = {record_.text_from(other, frame->file), record_.text_from(other, frame->function),
                         frame->position};
    return record_.add_list(frames, count);
  };
  return {copy(stack.native), copy(stack.python)};
}

}  // namespace caulk::audit
