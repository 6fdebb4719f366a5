// A vendor product for the simulated devices. It is strict about all that a real one assumes, and refuses
// enough to send some of every kind of work down each fallback:
//   - it has a bias for each column and ReLU, but neither in fp64, and no other activation
//   - it has no bf16 product of an odd size, and takes no misaligned fp16
//   - its second algorithm refuses any product but the one that it was proposed for
// A spare library takes only bf16 with an even k, and has no bias or activation.
#include "gpu/vendor/blas.hpp"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "gpu/vendor/intrinsics.cuh"

namespace caulk::gpu {
namespace {

using gemm::Bias;
using gemm::Job;
using gemm::row_of;

constexpr int kAlgorithms = 3;

// Dense, and transposed if asked.
template <class T>
std::vector<double> widened(const T* data, int64_t rows, int64_t columns, int64_t pitch, bool transposes) {
  std::vector<double> values(rows * columns);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j)
      values[i * columns + j] = widen(data[transposes ? j * pitch + i : i * pitch + j]);
  }
  return values;
}

template <class In, class Out>
void multiply_one(const Job& p, int64_t index) {
  const gemm::Operands& o = p.operands;
  const auto a = widened(row_of<const In>(o.a, p.a, index, 0), p.m, p.k, p.a.pitch, p.transposes_a);
  const auto b = widened(row_of<const In>(o.b, p.b, index, 0), p.k, p.n, p.b.pitch, p.transposes_b);
  for (int64_t i = 0; i < p.m; ++i) {
    std::vector<double> sums(p.n);
    for (int64_t k = 0; k < p.k; ++k) {
      const double factor = a[i * p.k + k];
      const double* row = &b[k * p.n];
      for (double& sum : sums) sum += factor * *row++;
    }
    for (int64_t j = 0; j < p.n; ++j) {
      double value = o.alpha * sums[j];
      if (o.beta != 0) value += o.beta * widen(row_of<const Out>(o.c, p.c, index, i)[j]);
      if (p.bias != Bias::kNone)
        value += widen(static_cast<const Out*>(o.bias)[index * p.bias_batch_stride + j]);
      if (p.activation == Activation::kRelu) value = std::max(value, 0.0);
      row_of<Out>(o.d, p.d, index, i)[j] = narrow<Out>(static_cast<Wide<Out>>(value));
    }
  }
}

bool takes(const gemm::Shape& s, int alignment) {
  const bool has_epilogue = s.bias != Bias::kNone || s.activation != Activation::kNone;
  if (s.bias == Bias::kPerRow || s.activation > Activation::kRelu || s.a.pitch > INT32_MAX) return false;
  if (s.input == Dtype::kF64) return !has_epilogue;
  if (s.input == Dtype::kBF16) return (s.m | s.n | s.k) % 2 == 0;
  return s.input != Dtype::kF16 || alignment == CAULK_ALIGNMENT;
}

bool spare_takes(const gemm::Shape& s, int /*alignment*/) {
  return s.input == Dtype::kBF16 && s.k % 2 == 0 && s.bias == Bias::kNone &&
         s.activation == Activation::kNone;
}

uint64_t work_of(const gemm::Shape& shape) { return static_cast<uint64_t>(shape.m * shape.n * shape.k); }

template <auto kTakes>
class SimulatedBlas final : public Blas {
 public:
  Status propose(const gemm::Shape& shape, Request request, Algorithm* algorithm) const override {
    if (request.rank >= kAlgorithms || !kTakes(shape, request.alignment))
      return unsupported("it has no algorithm");
    const int64_t bytes = std::min<int64_t>(request.max_workspace_bytes, int64_t{1000} * (request.rank + 1));
    *algorithm = {{work_of(shape), static_cast<uint64_t>(bytes), static_cast<uint64_t>(request.alignment),
                   static_cast<uint64_t>(request.rank)},
                  bytes};
    return {};
  }

  Status multiply(const Job& job, const Algorithm& algorithm, void* workspace,
                  caulk_stream /*stream*/) const override {
    const gemm::Operands& o = job.operands;
    const uint64_t work = algorithm.words[0];
    const uint64_t alignment = algorithm.words[2];
    if (work_of(job) == 0 || work_of(job) > work ||
        static_cast<uint64_t>(algorithm.workspace_bytes) < algorithm.words[1] ||
        reinterpret_cast<std::uintptr_t>(workspace) % 256 != 0) {
      return fail(CAULK_DEVICE_ERROR, "the product or its workspace is not what was planned");
    }
    for (const void* pointer :
         {o.a, o.b, o.beta != 0 ? o.c : nullptr, static_cast<const void*>(o.d), o.bias}) {
      if (reinterpret_cast<std::uintptr_t>(pointer) % alignment != 0)
        return fail(CAULK_DEVICE_ERROR, "a pointer is misaligned");
    }
    if (job.a.pitch < job.a_extent().columns || job.b.pitch < job.b_extent().columns ||
        std::min(job.c.pitch, job.d.pitch) < job.n) {
      return fail(CAULK_DEVICE_ERROR, "a pitch is short");
    }
    if (algorithm.words[3] == 1 && work_of(job) != work) return unsupported("it is for another size");
    std::fill_n(static_cast<std::byte*>(workspace), algorithm.workspace_bytes, std::byte{0xFF});
    for (int64_t index = 0; index < job.batch; ++index)
      gemm::with_types(job, [&]<class In, class Out>() { multiply_one<In, Out>(job, index); });
    return {};
  }
};

template <auto kTakes>
Status open_simulated(const DeviceFacts& /*device*/, std::unique_ptr<const Blas>* blas) {
  *blas = std::make_unique<SimulatedBlas<kTakes>>();
  return {};
}

}  // namespace

std::span<const BlasLibrary> blas_libraries() {
  static constexpr BlasLibrary kLibraries[] = {{"cublaslt", open_simulated<takes>, Blas::kMostProposals},
                                               {"spare", open_simulated<spare_takes>, 1}};
  return kLibraries;
}

}  // namespace caulk::gpu
