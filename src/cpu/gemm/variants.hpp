#pragma once

#include <span>

#include "ops/gemm/kernels.hpp"

namespace caulk::cpu {

std::span<const gemm::Variant> gemm_variants();

}  // namespace caulk::cpu
