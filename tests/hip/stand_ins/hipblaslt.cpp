// Descriptors need no GPU, so the real library makes them and judges each attribute; this keeps a readable
// copy. It has two algorithms for a product, and none for bf16 of an odd size.
#include <dlfcn.h>
#include <hipblaslt/hipblaslt.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <numbers>

#include "hip/stand_ins/blas.hpp"

namespace caulk::test {
namespace {

void* real_library() {
  static void* const library = dlopen(CAULK_REAL_HIPBLASLT, RTLD_LAZY | RTLD_LOCAL);
  return library;
}

#define CAULK_REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(real_library(), #function))

constexpr hipblasStatus_t kOk = HIPBLAS_STATUS_SUCCESS;
constexpr hipblasStatus_t kMisused = HIPBLAS_STATUS_INTERNAL_ERROR;

struct Descriptor {
  HostMatrix matrix{};
  std::map<int, std::int64_t> attributes;

  [[nodiscard]] std::int64_t get(int attribute, std::int64_t otherwise = 0) const {
    return attributes.contains(attribute) ? attributes.at(attribute) : otherwise;
  }
};

// Each thread's own, so that one passed to another thread is not found.
thread_local std::map<const void*, Descriptor> descriptors;

template <class Handle, class Create>
hipblasStatus_t create(Handle* handle, Create real_create, const HostMatrix& matrix = {}) {
  const hipblasStatus_t status = ledger().fails_now() ? HIPBLAS_STATUS_ALLOC_FAILED : real_create();
  if (status != kOk) return status;
  descriptors[*handle] = {matrix};
  ++ledger().live_objects;
  return kOk;
}

hipblasStatus_t forget(const void* handle, hipblasStatus_t real_status) {
  ledger().live_objects -= static_cast<int>(descriptors.erase(handle));
  return real_status;
}

hipblasStatus_t note(const void* handle, int attribute, const void* value, std::size_t bytes,
                     hipblasStatus_t real_status) {
  std::memcpy(&descriptors.at(handle).attributes[attribute], value, std::min(bytes, sizeof(std::int64_t)));
  return ledger().fails_now() ? kMisused : real_status;
}

caulk_dtype dtype_of(std::int64_t type) {
  if (type == HIP_R_16F) return CAULK_F16;
  if (type == HIP_R_16BF) return CAULK_BF16;
  return type == HIP_R_32F ? CAULK_F32 : CAULK_DTYPE_DEFAULT;
}

double relu(double x) { return std::max(x, 0.0); }
double gelu(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

// False if the descriptors contradict each other.
bool describe(const void* operation, std::array<const void*, 4> layouts, HostGemm* gemm) {
  const std::array matrices{&gemm->a, &gemm->b, &gemm->c, &gemm->d};
  gemm->batch = descriptors.at(layouts[0]).get(HIPBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1);
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    const Descriptor& layout = descriptors.at(layouts[i]);
    if (layout.get(HIPBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1) != gemm->batch) return false;
    *matrices[i] = layout.matrix;
    matrices[i]->batch_stride = layout.get(HIPBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
  }
  const Descriptor& settings = descriptors.at(operation);
  gemm->a.is_transposed = settings.get(HIPBLASLT_MATMUL_DESC_TRANSA) == HIPBLAS_OP_T;
  gemm->b.is_transposed = settings.get(HIPBLASLT_MATMUL_DESC_TRANSB) == HIPBLAS_OP_T;
  const std::int64_t epilogue = settings.get(HIPBLASLT_MATMUL_DESC_EPILOGUE, HIPBLASLT_EPILOGUE_DEFAULT);
  if ((epilogue & HIPBLASLT_EPILOGUE_RELU) != 0) gemm->activation = relu;
  if ((epilogue & HIPBLASLT_EPILOGUE_GELU) != 0) gemm->activation = gelu;
  if ((epilogue & HIPBLASLT_EPILOGUE_BIAS) != 0) {
    gemm->bias.dtype = dtype_of(settings.get(HIPBLASLT_MATMUL_DESC_BIAS_DATA_TYPE));
    gemm->bias.data = std::bit_cast<const void*>(settings.get(HIPBLASLT_MATMUL_DESC_BIAS_POINTER));
    if (gemm->bias.data == nullptr) return false;
  }
  return gemm->a.dtype != CAULK_DTYPE_DEFAULT && gemm->is_consistent();
}

// An algorithm serves these alone.
std::array<std::int32_t, 4> sizes_of(const HostGemm& g) {
  const auto cut = [](std::int64_t size) { return static_cast<std::int32_t>(size); };
  return {cut(g.d.rows), cut(g.d.columns), cut(g.a.rows * g.a.columns), cut(g.b.leading_dimension)};
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-*): the library's names
extern "C" {

hipblasStatus_t hipblasLtCreate(hipblasLtHandle_t* handle) {
  if (ledger().fails_now()) return HIPBLAS_STATUS_ALLOC_FAILED;
  *handle = &ledger();
  ++ledger().live_objects;
  return kOk;
}

hipblasStatus_t hipblasLtDestroy(hipblasLtHandle_t /*handle*/) {
  --ledger().live_objects;
  return kOk;
}

hipblasStatus_t hipblasLtMatrixLayoutCreate(hipblasLtMatrixLayout_t* layout, hipDataType type, uint64_t rows,
                                            uint64_t columns, int64_t pitch) {
  return create(layout,
                [&] { return CAULK_REAL(hipblasLtMatrixLayoutCreate)(layout, type, rows, columns, pitch); },
                {dtype_of(type), static_cast<int64_t>(rows), static_cast<int64_t>(columns), pitch});
}

hipblasStatus_t hipblasLtMatmulDescCreate(hipblasLtMatmulDesc_t* operation, hipblasComputeType_t sums,
                                          hipDataType scalars) {
  return create(operation, [&] { return CAULK_REAL(hipblasLtMatmulDescCreate)(operation, sums, scalars); });
}

hipblasStatus_t hipblasLtMatmulPreferenceCreate(hipblasLtMatmulPreference_t* preference) {
  return create(preference, [&] { return CAULK_REAL(hipblasLtMatmulPreferenceCreate)(preference); });
}

#define CAULK_SET_AND_DESTROY(Kind, Attribute)                                                \
  hipblasStatus_t Kind##SetAttribute(Kind##_t handle, Attribute attribute, const void* value, \
                                     size_t bytes) {                                          \
    return note(handle, attribute, value, bytes,                                              \
                CAULK_REAL(Kind##SetAttribute)(handle, attribute, value, bytes));             \
  }                                                                                           \
  hipblasStatus_t Kind##Destroy(Kind##_t handle) { return forget(handle, CAULK_REAL(Kind##Destroy)(handle)); }

CAULK_SET_AND_DESTROY(hipblasLtMatrixLayout, hipblasLtMatrixLayoutAttribute_t)
CAULK_SET_AND_DESTROY(hipblasLtMatmulDesc, hipblasLtMatmulDescAttributes_t)
CAULK_SET_AND_DESTROY(hipblasLtMatmulPreference, hipblasLtMatmulPreferenceAttributes_t)

hipblasStatus_t hipblasLtMatmulAlgoGetHeuristic(hipblasLtHandle_t /*handle*/, hipblasLtMatmulDesc_t operation,
                                                hipblasLtMatrixLayout_t a, hipblasLtMatrixLayout_t b,
                                                hipblasLtMatrixLayout_t c, hipblasLtMatrixLayout_t d,
                                                hipblasLtMatmulPreference_t preference, int wanted,
                                                hipblasLtMatmulHeuristicResult_t* results, int* found) {
  HostGemm gemm{};
  if (ledger().fails_now() || !describe(operation, {a, b, c, d}, &gemm)) return kMisused;
  if (descriptors.at(preference).get(HIPBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) != 0) return kMisused;
  const bool is_odd = (gemm.a.rows | gemm.a.columns | gemm.d.columns) % 2 != 0;
  *found = gemm.a.dtype == CAULK_BF16 && is_odd ? 0 : std::min(wanted, 2);
  for (int i = 0; i < *found; ++i) {
    results[i] = {};
    std::memcpy(results[i].algo.data, sizes_of(gemm).data(), sizeof(results[i].algo.data));
  }
  return kOk;
}

hipblasStatus_t hipblasLtMatmul(hipblasLtHandle_t /*handle*/, hipblasLtMatmulDesc_t operation,
                                const void* alpha, const void* a, hipblasLtMatrixLayout_t a_layout,
                                const void* b, hipblasLtMatrixLayout_t b_layout, const void* beta,
                                const void* c, hipblasLtMatrixLayout_t c_layout, void* d,
                                hipblasLtMatrixLayout_t d_layout, const hipblasLtMatmulAlgo_t* algo,
                                void* /*workspace*/, size_t workspace_bytes, hipStream_t stream) {
  HostGemm gemm{.alpha = *static_cast<const float*>(alpha), .beta = *static_cast<const float*>(beta)};
  if (ledger().fails_now() || !describe(operation, {a_layout, b_layout, c_layout, d_layout}, &gemm))
    return kMisused;
  gemm.a.data = a;
  gemm.b.data = b;
  gemm.c.data = c;
  gemm.d.data = d;
  if (c == nullptr || workspace_bytes != 0 || !gemm.is_consistent()) return kMisused;
  if (std::memcmp(algo->data, sizes_of(gemm).data(), sizeof(algo->data)) != 0) return kMisused;
  gemm.run();
  ++ledger().hipblaslt_products;
  ledger().last_stream = stream;
  return kOk;
}
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-*)

}  // namespace caulk::test
