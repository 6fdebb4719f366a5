#include "gpu/portable/gemm/variants.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "gpu/portable/gemm/tiled.hpp"
#include "gpu/portable/gemm/vendor_gemm.hpp"

namespace caulk::gpu {
namespace {

using gemm::Job;
using gemm::Problem;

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
