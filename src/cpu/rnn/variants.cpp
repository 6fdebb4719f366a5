#include "cpu/rnn/variants.hpp"

#include "cpu/targets.hpp"

// Highway includes this file again for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/rnn/variants.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cpu/rnn/kernels-inl.hpp"

#if HWY_ONCE
namespace caulk::cpu {

std::span<const rnn::Variant> rnn_variants() {
  static constexpr rnn::Variant kVariants[] = CAULK_CPU_VARIANTS(make_rnn_kernels);
  return kVariants;
}

}  // namespace caulk::cpu
#endif
