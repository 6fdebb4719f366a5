// Recurrent networks in double, one row at a time, written from the equations and sharing no code with the
// library.
#pragma once

#include <array>
#include <cstdint>

#include "support/scenario.hpp"

namespace caulk::test {

Results run_reference(const Scenario& scenario, const Inputs& inputs);

std::array<std::uint32_t, 4> reference_philox(std::array<std::uint32_t, 4> counter,
                                              std::array<std::uint32_t, 2> key);

}  // namespace caulk::test
