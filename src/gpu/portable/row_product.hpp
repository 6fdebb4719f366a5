// A vendor product whose number of rows is known only at run time, up to a limit.
#pragma once

#include <vector>

#include "gpu/vendor/blas.hpp"

namespace caulk::gpu {

class RowProduct {
 public:
  // `rows` is the extent that varies: &Product::m or &Product::k. `largest` holds its limit.
  Status plan(const Blas& blas, const Product& largest, int64_t Product::* rows, int64_t workspace_bytes);

  Status run(int64_t rows, const Operands& operands, caulk_stream stream) const;

 private:
  struct Rung {
    int64_t rows;
    Algorithm algorithm;
  };

  const Blas* blas_ = nullptr;
  Product product_{};
  int64_t Product::* rows_ = nullptr;
  std::vector<Rung> ladder_;  // descending
};

}  // namespace caulk::gpu
