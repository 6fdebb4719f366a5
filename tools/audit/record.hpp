// The file in which the watcher keeps its counts for one process. It is mapped shared, so it outlives any
// kind of death, and the command reads it afterwards. The format is private to one build.
#pragma once

#include <array>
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

// A file that defines `function` is that library. The names of a vendor's own files begin with `file`.
struct LibraryName {
  const char *name, *function, *file;
};
inline constexpr LibraryName kLibraries[] = {{"cuDNN", "cudnnGetVersion", "libcudnn"},
                                             {"cuBLAS", "cublasCreate_v2", "libcublas."},
                                             {"cuBLASLt", "cublasLtCreate", "libcublasLt."},
                                             {"cuSOLVER", "cusolverDnCreate", "libcusolver"},
                                             {"MIOpen", "miopenCreate", "libMIOpen."},
                                             {"hipBLASLt", "hipblasLtCreate", "libhipblaslt."},
                                             {"rocBLAS", "rocblas_create_handle", "librocblas."},
                                             {"CUDA driver", "cuInit"},
                                             {"HIP runtime", "hipInit"},
                                             {"host heap", "malloc"}};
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

// Three ways to tell how far the program has come: by its marks, by its calls of watched libraries, and by
// those and its requests to the heap. Destroying is no tick, so that tidying up at exit takes no time.
enum Clock : std::uint8_t { kSteps, kCalls, kCallsAndMallocs, kClockCount };
using Moment = std::array<std::uint64_t, kClockCount>;

struct History {
  Timeline by[kClockCount];

  // Must precede every change of the count.
  void advance(const Moment& now, std::uint32_t live) {
    for (int clock = 0; clock < kClockCount; ++clock) by[clock].advance(now[clock], live);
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
  Moment now, last_call;
  struct {
    Ref path;
    std::uint64_t calls;
  } libraries[kLibraryCount];
};

}  // namespace record
}  // namespace caulk::audit
