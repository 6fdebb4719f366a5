// A vendor's kernel adds a sum's terms one after another, so its error grows with k. A longer sum than it can
// be trusted with is given to it in pieces, each of which it sums from zero and then adds to D.
#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>

#include "gpu/vendor/blas.hpp"

namespace caulk::gpu {

// An algorithm that splits its sums shows by its workspace how many parts it makes. Products on tensor cores
// take several terms in one addition, and have coarser factors.
inline int64_t longest_sum(const gemm::Shape& shape, const Algorithm& algorithm) {
  const int64_t terms = size_of(shape.input) == 2 || shape.allows_tf32 ? 1 << 17 : 1 << 15;
  const int64_t part_bytes = checked_product(shape.batch, shape.m, shape.n, size_of(wide(shape.input)));
  return terms * std::clamp<int64_t>(algorithm.workspace_bytes / part_bytes, 1, 256);
}

template <class Void>
Void* moved(Void* elements, int64_t count, Dtype dtype) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  return elements != nullptr ? static_cast<Byte*>(elements) + count * size_of(dtype) : nullptr;
}

// Calls `run(piece)` for each. A job of several must have no bias or activation.
template <class Run>
Status for_each_piece(const gemm::Job& job, int64_t longest, Run run) {
  if (job.k <= longest) return run(job);
  constexpr int64_t kAlignedTerms = 128;
  const int64_t terms = even_part(job.k, longest, kAlignedTerms);
  gemm::Job piece = job;
  for (int64_t first = 0; first < job.k; first += terms) {
    piece.k = std::min(terms, job.k - first);
    piece.operands.a = moved(job.operands.a, first * (job.transposes_a ? job.a.pitch : 1), job.input);
    piece.operands.b = moved(job.operands.b, first * (job.transposes_b ? 1 : job.b.pitch), job.input);
    CAULK_TRY(run(piece));
    piece.operands.beta = 1;
    piece.operands.c = job.operands.d;
    piece.c = job.d;
  }
  return {};
}

}  // namespace caulk::gpu
