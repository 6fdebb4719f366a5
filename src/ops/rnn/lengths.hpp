// Checks lengths and packed positions that lie in the host's memory. BadLengths is the same for a GPU.
#pragma once

#include <cstdint>

#include "base/status.hpp"
#include "caulk/caulk.h"

namespace caulk::rnn {

// Null lengths pass.
Status check_lengths(const std::int32_t* lengths, std::int64_t steps, std::int64_t batch,
                     caulk_packing packing);

}  // namespace caulk::rnn
