// Plans for the Python classes and the XLA handlers alike, from descriptions given as named fields.
// caulk/_plans.py lists the names.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "caulk/caulk.hpp"

namespace caulk::python {

struct Site {
  caulk_backend backend;
  int device;
  Threads threads{};  // on the CPU
};

class Fields {
 public:
  Fields() = default;
  Fields(const Fields&) = delete;
  Fields& operator=(const Fields&) = delete;
  virtual ~Fields() = default;

  [[nodiscard]] virtual std::int64_t integer(const char* name) const = 0;
  [[nodiscard]] virtual std::string text(const char* name) const = 0;
};

caulk_rnn_desc rnn_desc(const Fields& fields);

// Each keeps the plans most recently asked for, and one context for each site. Safe from any thread.
// A `cap` that is not 0 replaces the field max_scratch_bytes.
std::shared_ptr<const RnnPlan> rnn_plan(Site site, const Fields& fields, std::int64_t cap = 0);
std::shared_ptr<const GemmPlan> gemm_plan(Site site, const Fields& fields, std::int64_t cap = 0);
std::shared_ptr<const CholeskyPlan> cholesky_plan(Site site, const Fields& fields);

}  // namespace caulk::python
