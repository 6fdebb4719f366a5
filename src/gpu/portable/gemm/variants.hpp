#pragma once

#include <span>

#include "ops/gemm/kernels.hpp"

namespace caulk::gpu {

// One for each of the vendor's libraries: its product, and then one kernel of ours for any bias or activation
// that it lacks. The last is our own product, which takes every problem and no workspace.
std::span<const gemm::Variant> gemm_variants();

}  // namespace caulk::gpu
