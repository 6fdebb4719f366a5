#include "gpu/portable/gemm/row_product.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>

namespace caulk::gpu {
namespace {

int alignment_of(const gemm::Operands& operands) {
  const auto bits = [](const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); };
  return 1 << std::countr_zero(bits(operands.a) | bits(operands.b) | bits(operands.d) | CAULK_ALIGNMENT);
}

}  // namespace

gemm::Shape RowProduct::dense_shape(int64_t rows) const {
  gemm::Shape shape = limits_.largest;
  shape.*limits_.rows = rows;
  shape.a = {shape.a_extent().columns};
  shape.b = {shape.b_extent().columns};
  shape.c = shape.d = {shape.n};
  return shape;
}

// Leaves `algorithm` as it was where the vendor has none.
Status RowProduct::propose(const gemm::Shape& shape, int rank, std::optional<Algorithm>* algorithm,
                           int alignment) const {
  Algorithm proposed{};
  const Status status = blas_->propose(shape, {limits_.workspace_bytes, alignment, rank}, &proposed);
  // It may be run with other rows, for which it needs more.
  if (status.ok()) *algorithm = {proposed.words, limits_.workspace_bytes};
  return status.code == CAULK_UNSUPPORTED ? Status{} : status;
}

// An algorithm is chosen here for every fourfold range of rows, so that a run has nothing to choose and a
// short one is not left with the tiles of a long one.
Status RowProduct::plan(const GpuDevice& device, const Limits& limits) {
  constexpr int64_t kRatio = 4;
  constexpr int64_t kFewestRows = 16;
  limits_ = limits;
  CAULK_TRY(device.blas(&blas_));
  int64_t rows = limits.largest.*limits.rows;
  do {
    Rung& rung = ladder_.emplace_back(Rung{rows});
    CAULK_TRY(propose(dense_shape(rows), limits.rank, &rung.algorithm));
    if (!rung.algorithm.has_value() && limits.rank != 0)
      CAULK_TRY(propose(dense_shape(rows), 0, &rung.algorithm));
    rows /= kRatio;
  } while (rows >= kFewestRows);
  return tiled_.load(device, limits.largest);
}

Status RowProduct::run(int64_t rows, Pitches pitches, const gemm::Operands& operands, void* workspace,
                       caulk_stream stream) const {
  gemm::Job job{limits_.largest, operands};
  job.*limits_.rows = rows;
  job.a = {pitches.a};
  job.b = {pitches.b};
  job.c = job.d = {pitches.d};
  const auto attempt = [&](const std::optional<Algorithm>& algorithm) {
    return algorithm.has_value() ? blas_->multiply(job, *algorithm, workspace, stream)
                                 : tiled_.run(job, stream);
  };
  const auto rung =
      std::find_if(ladder_.rbegin(), ladder_.rend(), [rows](const Rung& r) { return r.rows >= rows; });
  const int alignment = alignment_of(operands);
  if (alignment == CAULK_ALIGNMENT) {
    if (const Status status = attempt(rung->algorithm); status.code != CAULK_UNSUPPORTED) return status;
  }
  std::optional<Algorithm> fitting;
  CAULK_TRY(propose(job, 0, &fitting, alignment));
  return attempt(fitting);
}

}  // namespace caulk::gpu
