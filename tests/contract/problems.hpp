// Problems of any operation, drawn from a seed, for tests of what a call does besides compute.
#pragma once

#include <cstdint>
#include <memory>

#include "caulk/caulk.hpp"
#include "support/operation.hpp"

namespace caulk::test {

// Room for any problem. All of its inputs are the same finite values.
struct Arena {
  explicit Arena(const Context& context);

  Buffer inputs, lengths, outputs;
};

// Once it is drawn, only caulk allocates or calls the vendor.
class Problem {
 public:
  virtual ~Problem() = default;

  virtual caulk_status plan(const caulk_context* context) = 0;
  [[nodiscard]] virtual bool has_plan() const = 0;
  virtual void destroy_plan() = 0;
  // Each of the operation's run functions.
  [[nodiscard]] virtual caulk_status run(const Arena& arena) const = 0;
};

// `size` bounds a matrix's side, and a network's units and batch. The variant may refuse the result.
std::unique_ptr<Problem> draw_problem(Operation operation, const char* variant, std::uint32_t seed,
                                      std::int64_t size);

}  // namespace caulk::test
