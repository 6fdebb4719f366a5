// The file in which the watcher keeps its counts for one process. It is mapped shared, so it outlives any
// kind of death, and the command reads it afterwards. The format is private to one build.
#pragma once

#include <cstdint>
#include <iterator>

#include "audit/timeline.hpp"

namespace caulk::audit {

// How the command tells the watcher where to write, and whether to watch the heap.
inline constexpr const char* kFolderVariable = "CAULK_AUDIT_FOLDER";
inline constexpr const char* kHostVariable = "CAULK_AUDIT_HOST";

enum Library : std::uint8_t {
  kCudnn,
  kCublas,
  kCublasLt,
  kCusolver,
  kMiopen,
  kHipblasLt,
  kRocblas,
  kCuda,
  kHip,
  kHost,
  kLibraryCount
};

// A file that defines `function` is that library.
struct LibraryName {
  const char *name, *function;
};
inline constexpr LibraryName kLibraries[] = {
    {"cuDNN", "cudnnGetVersion"},         {"cuBLAS", "cublasCreate_v2"},
    {"cuBLASLt", "cublasLtCreate"},       {"cuSOLVER", "cusolverDnCreate"},
    {"MIOpen", "miopenCreate"},           {"hipBLASLt", "hipblasLtCreate"},
    {"rocBLAS", "rocblas_create_handle"}, {"CUDA driver", "cuInit"},
    {"HIP runtime", "hipInit"},           {"host heap", "malloc"}};
static_assert(std::size(kLibraries) == kLibraryCount);

// A vendor library, as opposed to the runtimes and the heap that it builds on.
constexpr bool is_vendor(Library library) { return library < kCuda; }

namespace record {

inline constexpr std::uint32_t kFormat = 1;
inline constexpr std::uint32_t kMostBytes = 256 << 20;

// An offset in the file, or 0 for none. Text ends in a null byte, and a list of frames in one with no file.
using Ref = std::uint32_t;

// Native code has an address in its file and no function; Python has a function and a line.
struct Frame {
  Ref file, function;
  std::uint32_t position;
};

struct Stack {
  Ref native, python;
};

// Destroying is no tick, so that tidying up at exit takes no time.
struct Clocks {
  std::uint64_t calls, calls_and_mallocs, steps;
};

struct Moment {
  std::uint64_t call, step;
};

struct History {
  Timeline by_call, by_step;

  // Must precede every change of the count.
  void advance(Moment now, std::uint32_t live) {
    by_call.advance(now.call, live);
    by_step.advance(now.step, live);
  }
};

// One kind of request from one stack.
struct Site {
  Ref next;
  Ref type, call;
  Ref inside;       // the vendor's function that made the request, if the program did not
  Library library;  // of `inside`, or else of `call`
  bool is_heap;
  Stack stack;
  std::uint32_t live;
  std::uint64_t live_bytes, made, made_bytes, failed, failed_bytes;
  // Most sites never have two objects alive. Until then, their history is when they last had none.
  Ref history;
  Moment last_empty;

  [[nodiscard]] Moment now(const Clocks& clocks) const {
    return {is_heap ? clocks.calls_and_mallocs : clocks.calls, clocks.steps};
  }
  [[nodiscard]] History first_history() const {
    History first;
    first.advance(last_empty, 0);
    return first;
  }
};

struct Misuse {
  Ref next;
  Ref site;
  Ref call, destroy_call;
  Ref holder;  // the type of the object that the use went through, if any
  bool is_destroy;
  Stack stack, destroy_stack;
  std::uint64_t count;
};

struct Header {
  std::uint32_t format;
  std::int32_t pid;
  Ref executable;
  Ref sites, misuses;  // the newest of each
  bool ran_out;        // of room, and counting stopped there
  bool missed_calls;
  Clocks clocks;
  struct {
    Ref path;
    std::uint64_t calls;
  } libraries[kLibraryCount];
};

}  // namespace record
}  // namespace caulk::audit
