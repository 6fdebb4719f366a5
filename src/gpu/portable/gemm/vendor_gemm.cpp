#include "gpu/portable/gemm/vendor_gemm.hpp"

#include <algorithm>
#include <cmath>

#include "gpu/portable/gemm/pieces.hpp"

namespace caulk::gpu {
namespace {

using gemm::Bias;
using gemm::Job;
using gemm::Shape;

// Blocks start at multiples of this many rows and columns, so that they are as aligned as the whole.
constexpr int64_t kBlockGrain = 16;

bool is_aligned(const Job& job) {
  const gemm::Operands& o = job.operands;
  std::uintptr_t bits = 0;
  for (const void* pointer : {o.a, o.b, o.beta != 0 ? o.c : nullptr, static_cast<const void*>(o.d), o.bias}) {
    bits |= reinterpret_cast<std::uintptr_t>(pointer);
  }
  return bits % CAULK_ALIGNMENT == 0;
}

Shape without_epilogue(Shape shape) {
  shape.bias = Bias::kNone;
  shape.bias_batch_stride = 0;
  shape.activation = Activation::kNone;
  return shape;
}

// The wide sums of the largest block that `elements` hold. It is as square as the matrices allow.
Shape wide_block(const Shape& whole, int64_t elements) {
  const auto in_grains = [](int64_t size) { return size / kBlockGrain * kBlockGrain; };
  Shape block = without_epilogue(whole);
  block.output = wide(whole.output);
  const auto side = static_cast<int64_t>(std::sqrt(elements));
  block.n = std::min(whole.n, in_grains(std::max(side, elements / whole.m)));
  const int64_t pitch = round_up(block.n, kBlockGrain);
  block.m = whole.m * pitch <= elements ? whole.m : in_grains(elements / pitch);
  block.batch = std::min(whole.batch, elements / (block.m * pitch));
  block.c = block.d = {pitch, block.m * pitch};
  return block;
}

// The part of a job that starts there, and is at most as large as `most`.
Job block_of(const Job& job, const Shape& most, int64_t index, int64_t row, int64_t column) {
  Job block = job;
  block.batch = std::min(most.batch, job.batch - index);
  block.m = std::min(most.m, job.m - row);
  block.n = std::min(most.n, job.n - column);
  gemm::Operands& o = block.operands;
  o.a = moved(o.a, index * job.a.batch + row * (job.transposes_a ? 1 : job.a.pitch), job.input);
  o.b = moved(o.b, index * job.b.batch + column * (job.transposes_b ? job.b.pitch : 1), job.input);
  o.c = moved(o.c, index * job.c.batch + row * job.c.pitch + column, job.output);
  o.d = moved(o.d, index * job.d.batch + row * job.d.pitch + column, job.output);
  o.bias =
      moved(o.bias, index * job.bias_batch_stride + (job.bias == Bias::kPerRow ? row : column), job.output);
  return block;
}

}  // namespace

int64_t VendorGemm::Route::block_bytes() const {
  return way == Way::kByBlocks ? round_up(fused.batch * fused.d.batch * size_of(fused.output), kAreaAlignment)
                               : 0;
}

Status VendorGemm::prepare(const GpuDevice& device, const gemm::Problem& problem) {
  constexpr int64_t kAdvisedWorkspaceBytes = int64_t{32} << 20;
  if (problem.has_no_terms()) return unsupported("the product has no terms");
  if (problem.has_pointers()) return unsupported("it takes no array of pointers");
  CAULK_TRY(device.blas(library_, &blas_));
  const int64_t room =
      std::clamp<int64_t>(problem.max_scratch_bytes - layout_.bytes(), 0, kAdvisedWorkspaceBytes) /
      kAreaAlignment * kAreaAlignment;
  CAULK_TRY(find_route(problem, {room, CAULK_ALIGNMENT, problem.selection.algorithm}, &aligned_));
  const Status status = find_route(problem, {room, size_of(problem.input), 0}, &loose_);
  if (status.code != CAULK_UNSUPPORTED) CAULK_TRY(status);
  if (!status.ok()) loose_ = {};

  scratch_bytes_ = std::max(aligned_.scratch_bytes(), loose_.scratch_bytes());
  scratch_ = layout_.add(scratch_bytes_);
  for (const Route* route : {&aligned_, &loose_}) {
    if (route->way == Way::kByBlocks) CAULK_TRY(tiled_to_wide_.load(device, route->fused));
  }
  return tiled_.load(device, problem);
}

// Leaves as little as it can to the follow-up.
Status VendorGemm::fuse(const Shape& shape, Blas::Request request, Route* route) const {
  *route = {Way::kDirect, shape};
  const auto propose = [&](int rank) {
    return blas_->propose(route->fused, {request.max_workspace_bytes, request.alignment, rank},
                          &route->algorithm);
  };
  Status status = propose(0);
  if (status.code == CAULK_UNSUPPORTED && shape.activation != Activation::kNone) {
    route->fused.activation = Activation::kNone;
    status = propose(0);
  }
  if (status.code == CAULK_UNSUPPORTED && shape.bias != Bias::kNone) {
    route->fused = without_epilogue(shape);
    status = propose(0);
  }
  return status.ok() && request.rank != 0 ? propose(request.rank) : status;
}

// A sum must not be rounded to 16 bits before its last piece, or its bias, is added: it might overflow, or
// lose all that is left once they cancel.
Status VendorGemm::find_route(const Shape& shape, Blas::Request request, Route* route) const {
  constexpr int64_t kLeastBlockElements = int64_t{1} << 16;
  // The pieces are added with no carry, so a sum of more is left to our own kernel.
  constexpr int64_t kMostPieces = 64;
  CAULK_TRY(fuse(shape, request, route));
  if (shape.k / kMostPieces > longest_sum(route->fused, route->algorithm)) {
    *route = {};
    return {};
  }
  const bool is_long = shape.k > longest_sum(route->fused, route->algorithm);
  if (shape.output == wide(shape.output))
    return is_long ? fuse(without_epilogue(shape), request, route) : Status{};
  if (!is_long && route->fused.bias == shape.bias) return {};

  *route = {};
  const int64_t elements = request.max_workspace_bytes / 2 / size_of(wide(shape.output));
  if (elements < kLeastBlockElements) return {};
  Route by_blocks{Way::kByBlocks, wide_block(shape, elements)};
  request.max_workspace_bytes -= by_blocks.block_bytes();
  CAULK_TRY(blas_->propose(by_blocks.fused, request, &by_blocks.algorithm));
  *route = by_blocks;
  return {};
}

Status VendorGemm::run(const Job& job, void* workspace, caulk_stream stream) const {
  const Route& route = is_aligned(job) ? aligned_ : loose_;
  if (!job.multiplies() || route.way == Way::kTiled) return tiled_.run(job, stream);
  std::byte* scratch = scratch_bytes_ != 0 ? Scratch(workspace)[scratch_] : nullptr;
  if (route.way == Way::kDirect) return run_directly(route, job, scratch, stream);
  const Shape& most = route.fused;
  for (int64_t index = 0; index < job.batch; index += most.batch) {
    for (int64_t row = 0; row < job.m; row += most.m) {
      for (int64_t column = 0; column < job.n; column += most.n)
        CAULK_TRY(run_block(route, block_of(job, most, index, row, column), scratch, stream));
    }
  }
  return {};
}

Status VendorGemm::multiply(const Route& route, const Job& job, std::byte* scratch,
                            caulk_stream stream) const {
  return for_each_piece(job, longest_sum(route.fused, route.algorithm), [&](const Job& piece) {
    const Status status = blas_->multiply(piece, route.algorithm, scratch + route.block_bytes(), stream);
    if (status.code != CAULK_UNSUPPORTED) return status;
    return (route.way == Way::kByBlocks ? tiled_to_wide_ : tiled_).run(piece, stream);
  });
}

Status VendorGemm::run_directly(const Route& route, const Job& job, std::byte* scratch,
                                caulk_stream stream) const {
  CAULK_TRY(multiply(route, {route.fused, job.operands}, scratch, stream));
  if (route.fused.bias == job.bias && route.fused.activation == job.activation) return {};
  Job rest{job, {.alpha = 0, .beta = 1, .c = job.operands.d, .d = job.operands.d, .bias = job.operands.bias}};
  rest.c = job.d;
  if (route.fused.bias == job.bias) rest.bias = Bias::kNone;
  return tiled_.finish({rest}, stream);
}

Status VendorGemm::run_block(const Route& route, const Job& block, std::byte* scratch,
                             caulk_stream stream) const {
  const gemm::Operands& o = block.operands;
  Job sums{route.fused, {.alpha = o.alpha, .a = o.a, .b = o.b, .d = scratch}};
  sums.batch = block.batch;
  sums.m = block.m;
  sums.n = block.n;
  CAULK_TRY(multiply(route, sums, scratch, stream));
  return tiled_.finish({block, scratch, sums.d}, stream);
}

}  // namespace caulk::gpu
