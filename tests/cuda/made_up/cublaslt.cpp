// A cuBLASLt that multiplies nothing. Each algorithm splits its sum, and wants a workspace for each part.
#include <cublasLt.h>

#include <cstring>

#include "contract/ledger.hpp"

namespace {

using caulk::test::device_ledger;

constexpr std::size_t kPartBytes = 64 << 10;
constexpr std::int32_t kParts = 32;

cublasStatus_t outcome() {
  return device_ledger.fails_now() ? CUBLAS_STATUS_INTERNAL_ERROR : CUBLAS_STATUS_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-*): the library's names
const char* cublasLtGetStatusName(cublasStatus_t) { return "made up"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  if (device_ledger.fails_now()) return CUBLAS_STATUS_ALLOC_FAILED;
  device_ledger.note_allocation();
  *handle = reinterpret_cast<cublasLtHandle_t>(&device_ledger);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t) {
  --device_ledger.live;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t, size_t, cudaDataType, uint64_t,
                                                 uint64_t, int64_t) {
  return outcome();
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t, cublasLtMatrixLayoutAttribute_t,
                                                const void*, size_t) {
  return outcome();
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t, size_t, cublasComputeType_t,
                                               cudaDataType_t) {
  return outcome();
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t, cublasLtMatmulDescAttributes_t,
                                              const void*, size_t) {
  return outcome();
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t, size_t) { return outcome(); }

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) std::memcpy(preference->data, value, bytes);
  return outcome();
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatmulPreference_t preference,
                                              int wanted, cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  const bool splits = preference->data[0] >= kParts * kPartBytes;
  for (*found = 0; *found < wanted && *found < 2; ++*found)
    results[*found] = {.algo = {{splits ? kParts : 1U}}, .workspaceSize = splits ? kParts * kPartBytes : 0};
  return outcome();
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t* algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t, void* value,
                                                    size_t bytes, size_t*) {
  std::memcpy(value, algo->data, bytes);
  return outcome();
}

cublasStatus_t cublasLtMatmulAlgoConfigSetAttribute(cublasLtMatmulAlgo_t* algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t, const void* value,
                                                    size_t bytes) {
  std::memcpy(algo->data, value, bytes);
  return outcome();
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                       cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                       const cublasLtMatmulAlgo_t* algo,
                                       cublasLtMatmulHeuristicResult_t* result) {
  result->workspaceSize = algo->data[0] * kPartBytes;
  return outcome();
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t, const void*, const void*,
                              cublasLtMatrixLayout_t, const void*, cublasLtMatrixLayout_t, const void*,
                              const void*, cublasLtMatrixLayout_t, void*, cublasLtMatrixLayout_t,
                              const cublasLtMatmulAlgo_t* algo, void*, size_t workspace_bytes, cudaStream_t) {
  const bool fits = algo->data[0] == 1 || algo->data[0] * kPartBytes <= workspace_bytes;
  return fits ? outcome() : CUBLAS_STATUS_EXECUTION_FAILED;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-*)
