#include "cpu/gemm/variants.hpp"

#include "cpu/targets.hpp"

// Highway includes this file again for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/variants.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cpu/gemm/kernels-inl.hpp"

#if HWY_ONCE
namespace caulk::cpu {

std::span<const gemm::Variant> gemm_variants() {
  static constexpr gemm::Variant kVariants[] = CAULK_CPU_VARIANTS(make_gemm_kernels);
  return kVariants;
}

}  // namespace caulk::cpu
#endif
