#include "gpu/portable/row_product.hpp"

#include <algorithm>

namespace caulk::gpu {

// An algorithm is chosen here for every fourfold range of rows, so that a run has nothing to choose and a
// short one is not left with the tiles of a long one.
Status RowProduct::plan(const Blas& blas, const Product& largest, int64_t Product::* rows,
                        int64_t workspace_bytes) {
  constexpr int64_t kRatio = 4;
  constexpr int64_t kFewestRows = 16;
  blas_ = &blas;
  product_ = largest;
  rows_ = rows;
  Product product = largest;
  do {
    ladder_.push_back({product.*rows, {}});
    CAULK_TRY(blas.choose(product, workspace_bytes, &ladder_.back().algorithm));
    product.*rows /= kRatio;
  } while (product.*rows >= kFewestRows);
  return {};
}

Status RowProduct::run(int64_t rows, const Operands& operands, caulk_stream stream) const {
  const auto rung =
      std::find_if(ladder_.rbegin(), ladder_.rend(), [rows](const Rung& r) { return r.rows >= rows; });
  Product product = product_;
  product.*rows_ = rows;
  return blas_->multiply(product, rung->algorithm, operands, stream);
}

}  // namespace caulk::gpu
