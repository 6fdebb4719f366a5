#include "cpu/cholesky/variants.hpp"

#include "cpu/targets.hpp"

// Highway includes this file again for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/cholesky/variants.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cpu/cholesky/kernels-inl.hpp"

#if HWY_ONCE
namespace caulk::cpu {

std::span<const cholesky::Variant> cholesky_variants() {
  static constexpr cholesky::Variant kVariants[] = CAULK_CPU_VARIANTS(make_cholesky_kernels);
  return kVariants;
}

}  // namespace caulk::cpu
#endif
