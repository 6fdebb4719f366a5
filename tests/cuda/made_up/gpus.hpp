// GPUs that exist only as their facts. They run nothing, but refuse what the real ones would.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace caulk::test {

enum MadeUpGpu : std::uint8_t { kT4, kA100, kA10, kL4, kH100, kH100Slice, kB200, kRtx5090 };

struct GpuFacts {
  const char* name;
  int architecture;
  int multiprocessors;
  std::size_t max_shared_bytes;
};

inline constexpr std::array<GpuFacts, 8> kMadeUpGpus{{{"T4", 75, 40, 65536},
                                                      {"A100", 80, 108, 166912},
                                                      {"A10", 86, 72, 101376},
                                                      {"L4", 89, 58, 101376},
                                                      {"H100", 90, 132, 232448},
                                                      {"A seventh of an H100", 90, 14, 232448},
                                                      {"B200", 100, 148, 232448},
                                                      {"RTX 5090", 120, 170, 101376}}};

inline constexpr int kNoGpu = -1;

// What the calling thread has done to the made-up driver, and what it wants of it.
struct MadeUpDriver {
  struct Context {
    int gpu = kNoGpu;
    int multiprocessors = 0;  // of a green context
  };

  std::array<Context, kMadeUpGpus.size()> primary_contexts;  // each has its GPU once it is made
  Context* current = nullptr;
  Context* of_last_launch = nullptr;
  int launches = 0;  // The vendor's products are not counted.
  int gpu_without_code = kNoGpu;
};

inline thread_local MadeUpDriver made_up_driver;

}  // namespace caulk::test
