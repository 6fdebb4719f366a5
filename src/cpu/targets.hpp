// The instruction sets that each CPU operation is compiled for. Include this before Highway.
#pragma once

// Those with vectors of unknown size could not hold a cell's slots.
#undef HWY_DISABLED_TARGETS
// The highest Arm bit is plain NEON, which older releases of Highway have no name for.
#define HWY_DISABLED_TARGETS                                                                        \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | (1LL << HWY_HIGHEST_TARGET_BIT_ARM) | HWY_EMU128 | \
     HWY_SCALAR))

// Every such processor has NEON, so there is nothing to choose at run time.
#if defined(__aarch64__)
#define HWY_COMPILE_ONLY_STATIC
#endif

#include <hwy/targets.h>

#if defined(__aarch64__) && (HWY_STATIC_TARGET & (HWY_EMU128 | HWY_SCALAR))
#error "These settings of Highway would give scalar kernels where NEON is to be had."
#endif

#include <cstdint>
#include <memory>

#include "cpu/device.hpp"
#include "ops/variants.hpp"

namespace caulk::cpu {

template <std::int64_t kTarget, auto kMake, class Problem, class Kernels>
Status prepare_for_target(const Device& device, const Problem& problem, std::unique_ptr<Kernels>* kernels) {
  if (kTarget != HWY_STATIC_TARGET && (hwy::SupportedTargets() & kTarget) == 0) {
    return unsupported("this processor lacks its instructions");
  }
  *kernels = kMake(problem, threads_of(device));
  return {};
}

}  // namespace caulk::cpu

#if HWY_TARGETS & HWY_AVX3
#define CAULK_AVX512_ROW(make) {"avx512", prepare_for_target<HWY_AVX3, N_AVX3::make>},
#else
#define CAULK_AVX512_ROW(make)
#endif
#if HWY_TARGETS & HWY_AVX2
#define CAULK_AVX2_ROW(make) {"avx2", prepare_for_target<HWY_AVX2, N_AVX2::make>},
#else
#define CAULK_AVX2_ROW(make)
#endif
#if HWY_TARGETS & HWY_SSE4
#define CAULK_SSE4_ROW(make) {"sse4", prepare_for_target<HWY_SSE4, N_SSE4::make>},
#else
#define CAULK_SSE4_ROW(make)
#endif

// A variant table, widest first, from a function in each target's namespace that makes kernels for a problem.
#define CAULK_CPU_VARIANTS(make)                                                   \
  {                                                                                \
    CAULK_AVX512_ROW(make) CAULK_AVX2_ROW(make) CAULK_SSE4_ROW(make) {             \
      "baseline", prepare_for_target<HWY_STATIC_TARGET, HWY_STATIC_DISPATCH(make)> \
    }                                                                              \
  }
