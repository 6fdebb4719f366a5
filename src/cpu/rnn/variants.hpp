#pragma once

#include <span>

#include "ops/rnn/kernels.hpp"

namespace caulk::cpu {

// The same kernels for each instruction set in this build, widest first.
std::span<const rnn::Variant> rnn_variants();

}  // namespace caulk::cpu
