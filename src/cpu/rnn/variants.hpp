#pragma once

#include <span>

#include "ops/rnn/kernels.hpp"

namespace caulk::cpu {

std::span<const rnn::Variant> rnn_variants();

}  // namespace caulk::cpu
