#pragma once

#include <cstdint>

namespace caulk::test {

enum class Operation : std::uint8_t { kRnn, kGemm, kCholesky };

}  // namespace caulk::test
