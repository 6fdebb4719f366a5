#pragma once

#include <span>

#include "ops/cholesky/kernels.hpp"

namespace caulk::cpu {

std::span<const cholesky::Variant> cholesky_variants();

}  // namespace caulk::cpu
