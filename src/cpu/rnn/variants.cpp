#include "cpu/rnn/variants.hpp"

#include <memory>

// Only the targets in the table below. Those with vectors of unknown size could not hold a cell's slots.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))

// Highway includes this file again for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/rnn/variants.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cpu/rnn/kernels-inl.hpp"

#if HWY_ONCE
namespace caulk::cpu {
namespace {

template <int64_t kTarget, auto kMake>
Status prepare(const Device& /*device*/, const rnn::Problem& problem,
               std::unique_ptr<rnn::Kernels>* kernels) {
  if (kTarget != HWY_STATIC_TARGET && (hwy::SupportedTargets() & kTarget) == 0) {
    return unsupported("this processor lacks its instructions");
  }
  *kernels = kMake(problem);
  return {};
}

constexpr rnn::Variant kVariants[] = {
#if HWY_TARGETS & HWY_AVX3
    {"avx512", prepare<HWY_AVX3, N_AVX3::make_rnn_kernels>},
#endif
#if HWY_TARGETS & HWY_AVX2
    {"avx2", prepare<HWY_AVX2, N_AVX2::make_rnn_kernels>},
#endif
#if HWY_TARGETS & HWY_SSE4
    {"sse4", prepare<HWY_SSE4, N_SSE4::make_rnn_kernels>},
#endif
    {"baseline", prepare<HWY_STATIC_TARGET, HWY_STATIC_DISPATCH(make_rnn_kernels)>},
};

}  // namespace

std::span<const rnn::Variant> rnn_variants() { return kVariants; }

}  // namespace caulk::cpu
#endif
