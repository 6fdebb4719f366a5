#include "gpu/portable/gemm/variants.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "base/layout.hpp"
#include "gpu/portable/gemm/tiled.hpp"

namespace caulk::gpu {
namespace {

using gemm::Bias;
using gemm::Job;
using gemm::Problem;
using gemm::Shape;

class TiledGemm final : public gemm::Kernels {
 public:
  Status prepare(const GpuDevice& device, const Problem& problem) { return tiled_.load(device, problem); }

  [[nodiscard]] int64_t workspace_bytes() const override { return 0; }

  Status run(const Job& job, void* /*workspace*/, caulk_stream stream) const override {
    return tiled_.run(job, stream);
  }

 private:
  TiledProduct tiled_;
};

bool is_aligned(const Job& job) {
  const gemm::Operands& o = job.operands;
  std::uintptr_t bits = 0;
  for (const void* pointer : {o.a, o.b, o.beta != 0 ? o.c : nullptr, static_cast<const void*>(o.d), o.bias}) {
    bits |= reinterpret_cast<std::uintptr_t>(pointer);
  }
  return bits % CAULK_ALIGNMENT == 0;
}

// The vendor's algorithms depend on alignment, and a plan sees no pointers. So it holds one algorithm for
// pointers aligned to CAULK_ALIGNMENT and one for any others, and a run takes the one that fits.
class VendorGemm final : public gemm::Kernels {
 public:
  explicit VendorGemm(std::size_t library) : library_(library) {}

  Status prepare(const GpuDevice& device, const Problem& problem) {
    constexpr int64_t kAdvisedWorkspaceBytes = int64_t{32} << 20;
    if (problem.has_no_terms()) return unsupported("the product has no terms");
    CAULK_TRY(device.blas(library_, &blas_));
    const int64_t room =
        std::clamp<int64_t>(problem.max_scratch_bytes - layout_.bytes(), 0, kAdvisedWorkspaceBytes);
    Blas::Request request{room / kSlotAlignment * kSlotAlignment, CAULK_ALIGNMENT, 0};
    CAULK_TRY(find_route(problem, request, &aligned_));
    request.rank = problem.selection.algorithm;
    if (request.rank != 0) CAULK_TRY(blas_->propose(aligned_.fused, request, &aligned_.algorithm));

    Route loose;
    const Status status =
        find_route(problem, {request.max_workspace_bytes, size_of(problem.input), 0}, &loose);
    if (status.ok()) loose_ = loose;
    if (status.code != CAULK_UNSUPPORTED) CAULK_TRY(status);

    vendor_bytes_ = std::max(aligned_.algorithm.workspace_bytes, loose.algorithm.workspace_bytes);
    vendor_workspace_ = layout_.add(vendor_bytes_);
    return tiled_.load(device, problem);
  }

  [[nodiscard]] int64_t workspace_bytes() const override { return vendor_bytes_ != 0 ? layout_.bytes() : 0; }

  Status run(const Job& job, void* workspace, caulk_stream stream) const override {
    if (!job.multiplies()) return tiled_.run(job, stream);
    if (is_aligned(job)) return take(aligned_, job, workspace, stream);
    return loose_.has_value() ? take(*loose_, job, workspace, stream) : tiled_.run(job, stream);
  }

 private:
  struct Route {
    Shape fused{};  // the vendor's part of the job
    Algorithm algorithm{};
  };

  // Leaves as little as it can to the follow-up.
  Status find_route(const Shape& shape, Blas::Request request, Route* route) const {
    route->fused = shape;
    const auto propose = [&] { return blas_->propose(route->fused, request, &route->algorithm); };
    Status status = propose();
    if (status.code == CAULK_UNSUPPORTED && shape.activation != Activation::kNone) {
      route->fused.activation = Activation::kNone;
      status = propose();
    }
    if (status.code == CAULK_UNSUPPORTED && shape.bias != Bias::kNone) {
      route->fused.bias = Bias::kNone;
      route->fused.bias_batch_stride = 0;
      status = propose();
    }
    return status;
  }

  Status take(const Route& route, const Job& job, void* workspace, caulk_stream stream) const {
    void* vendor_workspace = vendor_bytes_ != 0 ? Scratch(workspace)[vendor_workspace_] : nullptr;
    const Status status =
        blas_->multiply({route.fused, job.operands}, route.algorithm, vendor_workspace, stream);
    if (status.code == CAULK_UNSUPPORTED) return tiled_.run(job, stream);
    CAULK_TRY(status);
    if (route.fused.bias == job.bias && route.fused.activation == job.activation) return {};
    Job rest{job,
             {.alpha = 0, .beta = 1, .c = job.operands.d, .d = job.operands.d, .bias = job.operands.bias}};
    rest.c = job.d;
    if (route.fused.bias == job.bias) rest.bias = Bias::kNone;
    return tiled_.run(rest, stream);
  }

  std::size_t library_;
  const Blas* blas_ = nullptr;
  TiledProduct tiled_;
  Route aligned_;
  std::optional<Route> loose_;
  Layout layout_;
  Slot<std::byte> vendor_workspace_;
  int64_t vendor_bytes_ = 0;
};

template <class Gemm, auto... kArguments>
Status prepare(const Device& device, const Problem& problem, std::unique_ptr<gemm::Kernels>* kernels) {
  auto prepared = std::make_unique<Gemm>(kArguments...);
  CAULK_TRY(prepared->prepare(GpuDevice::of(device), problem));
  *kernels = std::move(prepared);
  return {};
}

struct Table {
  Table() {
    constexpr std::array<decltype(gemm::Variant::prepare), kMostBlasLibraries> kPrepare{
        prepare<VendorGemm, 0U>, prepare<VendorGemm, 1U>};
    for (const BlasLibrary& library : blas_libraries()) {
      rows[count] = {library.name, kPrepare[count], library.proposals};
      ++count;
    }
    rows[count++] = {"tiled", prepare<TiledGemm>};
  }

  std::array<gemm::Variant, kMostBlasLibraries + 1> rows{};
  std::size_t count = 0;
};

}  // namespace

std::span<const gemm::Variant> gemm_variants() {
  static const Table table;
  return {table.rows.data(), table.count};
}

}  // namespace caulk::gpu
