// The file in which the watcher keeps its counts for one process. It is mapped shared, so it outlives any
// kind of death, and the command reads it afterwards. The format is private to one build.
#pragma once

#include <array>
#include <cstdint>
#include <iterator>
#include <string_view>

namespace caulk::audit {

// How the command tells the watcher where to write, and whether to watch the heap.
inline constexpr const char* kFolderVariable = "CAULK_AUDIT_FOLDER";
inline constexpr const char* kHostVariable = "CAULK_AUDIT_HOST";
// All the auditor's variables begin with the first. One that begins with the second holds an item for the
// list that the rest of its name names. A child that lacks any of them is given them again.
inline constexpr std::string_view kOwnVariables = "CAULK_AUDIT_", kItemVariables = "CAULK_AUDIT_IN_";

enum Library : std::uint8_t {
  kCudnn,
  kCublas,
  kCublasLt,
  kCusolver,
  kCusparse,
  kCufft,
  kCurand,
  kNccl,
  kMiopen,
  kHipblasLt,
  kHipblas,
  kRocblas,
  kHipsolver,
  kRocsolver,
  kHipsparse,
  kRocsparse,
  kHipfft,
  kRocfft,
  kHiprand,
  kRocrand,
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
                                             {"cuSPARSE", "cusparseCreate", "libcusparse."},
                                             {"cuFFT", "cufftCreate", "libcufft."},
                                             {"cuRAND", "curandCreateGenerator", "libcurand."},
                                             {"NCCL", "ncclGetVersion", "libnccl."},
                                             {"MIOpen", "miopenCreate", "libMIOpen."},
                                             {"hipBLASLt", "hipblasLtCreate", "libhipblaslt."},
                                             {"hipBLAS", "hipblasCreate", "libhipblas."},
                                             {"rocBLAS", "rocblas_create_handle", "librocblas."},
                                             {"hipSOLVER", "hipsolverCreate", "libhipsolver."},
                                             {"rocSOLVER", "rocsolver_get_version_string", "librocsolver."},
                                             {"hipSPARSE", "hipsparseCreate", "libhipsparse."},
                                             {"rocSPARSE", "rocsparse_create_handle", "librocsparse."},
                                             {"hipFFT", "hipfftCreate", "libhipfft."},
                                             {"rocFFT", "rocfft_setup", "librocfft."},
                                             {"hipRAND", "hiprandCreateGenerator", "libhiprand."},
                                             {"rocRAND", "rocrand_create_generator", "librocrand."},
                                             {"CUDA driver", "cuInit"},
                                             {"HIP runtime", "hipInit"},
                                             {"host heap", "malloc"}};
static_assert(std::size(kLibraries) == kLibraryCount);

// A vendor library, as opposed to the runtimes and the heap that it builds on.
constexpr bool is_vendor(Library library) { return library < kCuda; }

// Vendors' libraries that have objects of their own but no table, and how their functions' names begin.
struct UntabledLibrary {
  const char *name, *prefix;
};
inline constexpr UntabledLibrary kUntabled[] = {
    {"cuBLASMp", "cublasMp"},       {"cuDSS", "cudss"},
    {"cuFile", "cuFile"},           {"cuSOLVERMg", "cusolverMg"},
    {"cuSOLVERMp", "cusolverMp"},   {"cuSPARSELt", "cusparseLt"},
    {"cuStateVec", "custatevec"},   {"cuTENSOR", "cutensor"},
    {"cuTensorNet", "cutensornet"}, {"NPP", "nppi"},
    {"nvCOMP", "nvcomp"},           {"NVDEC", "cuvid"},
    {"nvJPEG", "nvjpeg"},           {"NVSHMEM", "nvshmem"},
    {"TensorRT", "createInfer"},    {"hipSPARSELt", "hipsparseLt"},
    {"hipTensor", "hiptensor"},     {"MIGraphX", "migraphx"},
    {"rocDecode", "rocDec"},        {"rocJPEG", "rocJpeg"}};

// What can be told of the use of a type's objects.
enum class Nature : std::uint8_t {
  kDescribing,  // A vendor's handles and descriptors. Each use is a watched call.
  kPooled,      // Streams and events. So is each of theirs, but pools of them often lie idle.
  kOpaque,      // Memory, and whatever else is used unseen.
  kHeap
};

namespace record {

inline constexpr std::uint32_t kFormat = 2;
inline constexpr std::uint32_t kMostBytes = 512 << 20;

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

// One kind of request from one stack.
struct Site {
  Ref next;
  Ref type, call;
  Ref inside;       // the vendor's function that made the request, if the program did not
  Library library;  // of `inside`, or else of `call`
  Nature nature;
  Stack stack;
  Ref place;    // Stacks that differ only in their recursion have the same.
  Ref of_type;  // This and that lead to the census's own notes.
  std::uint32_t live;
  std::uint64_t live_bytes, made, made_bytes, failed, failed_bytes;
};

struct Date {
  Moment moment;
  std::uint32_t most_alive;  // The place had never had more objects than this.
  bool follows_eviction;     // The place had already destroyed an old one.
};

// An object that is alive, if it has a site. One that replaces another takes that one's date.
struct Life {
  Ref site;
  Date date;
  std::uint64_t last_use;  // by kCalls
};

struct Lives {
  Ref next;
  std::array<Life, 128> at;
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
  Ref sites, misuses, lives;  // the newest of each
  bool ran_out;               // of room, and counting stopped there
  bool missed_calls;
  bool missed_inheritance;
  bool called_untabled[std::size(kUntabled)];
  Moment now, last_call;
  struct {
    Ref path;
    std::uint64_t calls;
  } libraries[kLibraryCount];
};

}  // namespace record
}  // namespace caulk::audit
