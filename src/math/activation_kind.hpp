#pragma once

#include "caulk/caulk.h"

namespace caulk {

enum class Activation : caulk_activation {
  kNone = CAULK_ACTIVATION_NONE,
  kRelu = CAULK_ACTIVATION_RELU,
  kGeluTanh = CAULK_ACTIVATION_GELU_TANH,
  kSilu = CAULK_ACTIVATION_SILU,
  kSigmoid = CAULK_ACTIVATION_SIGMOID,
  kTanh = CAULK_ACTIVATION_TANH,
};

}  // namespace caulk
