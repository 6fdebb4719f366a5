// A product's five arrays as the caller described them, for checking and for sizing.
#pragma once

#include <array>
#include <cstdint>

#include "base/status.hpp"
#include "caulk/caulk.h"
#include "ops/gemm/job.hpp"
#include "ops/regions.hpp"

namespace caulk::gemm {

// A line is a row, or in column-major a column.
struct Array {
  const char* name;
  Dtype dtype;
  int64_t batch, lines, width;
  Strides strides;

  [[nodiscard]] bool is_empty() const { return batch == 0 || lines == 0 || width == 0; }
  [[nodiscard]] std::array<Axis, 3> axes() const {
    return {{strides.has_pointers() ? Axis{"", 1, 0} : Axis{"batch_stride", batch, strides.batch},
             {"leading_dimension", lines, strides.pitch},
             {"", width, 1}}};
  }
  [[nodiscard]] int64_t bytes() const { return extent_bytes(axes(), size_of(dtype)); }
};

struct Arrays {
  Array a, b, c, d, bias;
  bool is_column_major;

  // Checks the types and strides of a description whose sizes and options are in range.
  static Status from(const caulk_gemm_desc& desc, Arrays* arrays);

  // Checks the pointers that a job will use. The host can check those in an array too.
  Status check(const Operands& given, bool multiplies, const Regions& regions, bool is_host) const;
};

}  // namespace caulk::gemm
