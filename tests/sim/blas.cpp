// A vendor product for the simulated devices. It is strict about all that a real one assumes.
#include "gpu/vendor/blas.hpp"

#include <cstring>
#include <vector>

#include "gpu/vendor/intrinsics.cuh"

namespace caulk::gpu {
namespace {

// Dense, and transposed if asked.
template <class T>
std::vector<double> widened(const void* data, int64_t rows, int64_t columns, int64_t pitch, bool transposes) {
  std::vector<double> values(rows * columns);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      values[i * columns + j] =
          widen(static_cast<const T*>(data)[transposes ? j * pitch + i : i * pitch + j]);
    }
  }
  return values;
}

template <class In, class Out>
void multiply_typed(const Product& p, const Operands& operands) {
  const std::vector<double> a = widened<In>(operands.a, p.m, p.k, operands.a_pitch, p.transposes_a);
  const std::vector<double> b = widened<In>(operands.b, p.k, p.n, operands.b_pitch, p.transposes_b);
  for (int64_t i = 0; i < p.m; ++i) {
    Out* c = static_cast<Out*>(operands.c) + i * operands.c_pitch;
    std::vector<double> sums =
        operands.accumulates ? widened<Out>(c, 1, p.n, 0, false) : std::vector<double>(p.n);
    for (int64_t k = 0; k < p.k; ++k) {
      const double factor = a[i * p.k + k];
      const double* row = &b[k * p.n];
      for (double& sum : sums) sum += factor * *row++;
    }
    for (int64_t j = 0; j < p.n; ++j) c[j] = narrow<Out>(static_cast<Wide<Out>>(sums[j]));
  }
}

Status check_matrix(const char* name, const void* data, Dtype dtype, int64_t pitch, int64_t width) {
  const bool is_aligned =
      (reinterpret_cast<std::uintptr_t>(data) | pitch * size_of(dtype)) % CAULK_ALIGNMENT == 0;
  return is_aligned && pitch >= width
             ? Status{}
             : fail(CAULK_DEVICE_ERROR, name, " is misaligned, or its pitch is short");
}

class SimulatedBlas final : public Blas {
 public:
  Status choose(const Product& product, int64_t workspace_bytes, Algorithm* algorithm) const override {
    algorithm->words = {static_cast<uint64_t>(product.m * product.n * product.k),
                        static_cast<uint64_t>(workspace_bytes)};
    return {};
  }

  Status multiply(const Product& p, const Algorithm& algorithm, const Operands& operands,
                  caulk_stream /*stream*/) const override {
    const auto work = static_cast<uint64_t>(p.m * p.n * p.k);
    if (work == 0 || work > algorithm.words[0] ||
        static_cast<uint64_t>(operands.workspace_bytes) != algorithm.words[1] ||
        reinterpret_cast<std::uintptr_t>(operands.workspace) % 256 != 0) {
      return fail(CAULK_DEVICE_ERROR, "the product or its workspace is not what was planned");
    }
    CAULK_TRY(check_matrix("A", operands.a, p.input, operands.a_pitch, p.transposes_a ? p.m : p.k));
    CAULK_TRY(check_matrix("B", operands.b, p.input, operands.b_pitch, p.transposes_b ? p.k : p.n));
    CAULK_TRY(check_matrix("C", operands.c, p.output, operands.c_pitch, p.n));
    std::memset(operands.workspace, 0xFF, operands.workspace_bytes);
    with_type(p.input, [&]<class In>() {
      return p.output == p.input ? multiply_typed<In, In>(p, operands)
                                 : multiply_typed<In, Wide<In>>(p, operands);
    });
    return {};
  }
};

}  // namespace

Status Blas::open(std::unique_ptr<const Blas>* blas) {
  *blas = std::make_unique<SimulatedBlas>();
  return {};
}

}  // namespace caulk::gpu
