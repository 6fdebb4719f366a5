#include "gpu/portable/gemm/row_product.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "gpu/portable/gemm/pieces.hpp"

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
  const auto dense = [&](gemm::Extent extent) {
    return gemm::Strides{extent.columns, shape.batch > 1 ? extent.rows * extent.columns : 0};
  };
  shape.a = dense(shape.a_extent());
  shape.b = dense(shape.b_extent());
  shape.c = shape.d = dense({shape.m, shape.n});
  return shape;
}

Status RowProduct::propose(const Blas& blas, const gemm::Shape& shape, int rank, int alignment,
                           Choice* choice) const {
  Algorithm proposed{};
  CAULK_TRY(blas.propose(shape, {limits_.workspace_bytes, alignment, rank}, &proposed));
  // It may be run with other rows, for which it needs more.
  *choice = {&blas, {proposed.words, limits_.workspace_bytes}, gpu::longest_sum(shape, proposed)};
  return {};
}

// Leaves `choice` as it was where no library has an algorithm.
Status RowProduct::choose(const GpuDevice& device, const gemm::Shape& shape, Choice* choice) {
  for (std::size_t library = 0; library < blas_libraries().size(); ++library) {
    const Blas*& blas = libraries_[library];
    Status status = device.blas(library, &blas);
    if (status.ok()) {
      status = propose(*blas, shape, limits_.rank, CAULK_ALIGNMENT, choice);
      if (status.code == CAULK_UNSUPPORTED && limits_.rank != 0)
        status = propose(*blas, shape, 0, CAULK_ALIGNMENT, choice);
    }
    if (status.code != CAULK_UNSUPPORTED) return status;
  }
  return {};
}

// An algorithm is chosen here for every fourfold range of rows, so that a run has nothing to choose and a
// short one is not left with the tiles of a long one.
Status RowProduct::plan(const GpuDevice& device, const Limits& limits) {
  constexpr int64_t kRatio = 4;
  constexpr int64_t kFewestRows = 16;
  limits_ = limits;
  int64_t rows = limits.largest.*limits.rows;
  do {
    Choice& choice = ladder_.emplace_back(Rung{rows}).choice;
    // The vendor is asked in any case, so that every first plan makes its handle.
    CAULK_TRY(choose(device, dense_shape(rows), &choice));
    if (limits.spares_the_host && limits.largest.input != Dtype::kF64 &&
        is_small_product(dense_shape(rows), device.facts()))
      choice = {};
    rows /= kRatio;
  } while (rows >= kFewestRows);
  return tiled_.load(device, limits.largest);
}

Status RowProduct::run(int64_t rows, int64_t batch, Strides strides, const gemm::Operands& operands,
                       void* workspace, caulk_stream stream) const {
  gemm::Job job{limits_.largest, operands};
  job.*limits_.rows = rows;
  job.batch = batch;
  job.a = strides.a;
  job.b = strides.b;
  job.c = job.d = strides.d;
  const Choice& planned = std::find_if(ladder_.rbegin(), ladder_.rend(), [rows](const Rung& r) {
                            return r.rows >= rows;
                          })->choice;
  // A 16-bit sum over the rows is a weight's gradient, which is rounded once. Its caller keeps it short.
  const bool stays_whole = sums_rows() && job.output != wide(job.output);
  return for_each_piece(job, stays_whole ? kOverflow : planned.longest_sum,
                        [&](const gemm::Job& piece) { return run_piece(piece, planned, workspace, stream); });
}

Status RowProduct::run_piece(const gemm::Job& job, const Choice& planned, void* workspace,
                             caulk_stream stream) const {
  const auto attempt = [&](const Choice& choice) {
    return choice.blas != nullptr ? choice.blas->multiply(job, choice.algorithm, workspace, stream)
                                  : tiled_.run(job, stream);
  };
  const int alignment = alignment_of(job.operands);
  if (alignment == CAULK_ALIGNMENT || planned.blas == nullptr) {
    if (const Status status = attempt(planned); status.code != CAULK_UNSUPPORTED) return status;
  }
  for (const Blas* blas : libraries_) {
    if (blas == nullptr) continue;
    Choice fitting;
    Status status = propose(*blas, job, 0, alignment, &fitting);
    if (status.ok()) status = attempt(fitting);
    if (status.code != CAULK_UNSUPPORTED) return status;
  }
  return tiled_.run(job, stream);
}

}  // namespace caulk::gpu
