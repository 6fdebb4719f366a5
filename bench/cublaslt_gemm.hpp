// The peer: cuBLASLt called directly, with its descriptors made once, its first proposal for operands aligned
// to 256 bytes, any reduction scheme, and the 32 MiB of workspace that it advises.
#pragma once

#include <cublasLt.h>

#include <stdexcept>
#include <string>

#include "arrays.hpp"
#include "caulk/guard.hpp"

namespace caulk::bench {

class CublasLtGemm {
 public:
  // For a single row-major product with no bias or activation, whose D is of A's type.
  CublasLtGemm(const Context& context, const caulk_gemm_desc& desc)
      : is_double_(desc.a.dtype == CAULK_F64), workspace_(context, int64_t{32} << 20) {
    const cudaDataType type = type_of(desc.a.dtype);
    cublasComputeType_t compute = is_double_ ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
    if (desc.math == CAULK_MATH_ALLOW_TF32) compute = CUBLAS_COMPUTE_32F_FAST_TF32;
    check_lt(cublasLtCreate(handle_.put()));
    check_lt(cublasLtMatmulDescCreate(operation_.put(), compute, is_double_ ? CUDA_R_64F : CUDA_R_32F));
    const auto describe = [&](Layout& layout, int64_t pitch, int64_t lines, bool is_transposed,
                              cublasLtMatmulDescAttributes_t side) {
      const cublasOperation_t value = is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
      check_lt(cublasLtMatmulDescSetAttribute(operation_.get(), side, &value, sizeof(value)));
      check_lt(cublasLtMatrixLayoutCreate(layout.put(), type, pitch, lines, pitch));
    };
    const bool flips_a = desc.transpose_a == CAULK_TRANSPOSE;
    const bool flips_b = desc.transpose_b == CAULK_TRANSPOSE;
    describe(a_, desc.a.leading_dimension, flips_a ? desc.k : desc.m, flips_a, CUBLASLT_MATMUL_DESC_TRANSB);
    describe(b_, desc.b.leading_dimension, flips_b ? desc.n : desc.k, flips_b, CUBLASLT_MATMUL_DESC_TRANSA);
    check_lt(cublasLtMatrixLayoutCreate(d_.put(), type, desc.n, desc.m, desc.n));

    Guard<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference;
    const auto bytes = static_cast<std::uint64_t>(workspace_.bytes());
    check_lt(cublasLtMatmulPreferenceCreate(preference.put()));
    check_lt(cublasLtMatmulPreferenceSetAttribute(preference.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                  &bytes, sizeof(bytes)));
    int found = 0;
    check_lt(cublasLtMatmulAlgoGetHeuristic(handle_.get(), operation_.get(), b_.get(), a_.get(), d_.get(),
                                            d_.get(), preference.get(), 1, &best_, &found));
    if (found == 0) throw std::runtime_error("cuBLASLt has no algorithm");
  }

  void run(const void* a, const void* b, void* d, cudaStream_t stream) const {
    const auto with = [&](auto alpha, auto beta) {
      return cublasLtMatmul(handle_.get(), operation_.get(), &alpha, b, b_.get(), a, a_.get(), &beta, d,
                            d_.get(), d, d_.get(), &best_.algo, workspace_.data(), workspace_.bytes(),
                            stream);
    };
    check_lt(is_double_ ? with(1.0, 0.0) : with(1.0F, 0.0F));
  }

  // Whether its algorithm splits the sum, and keeps the parts in the output's type.
  [[nodiscard]] bool sums_in_the_output() const {
    std::uint32_t scheme = 0;
    std::size_t written = 0;
    check_lt(cublasLtMatmulAlgoConfigGetAttribute(&best_.algo, CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, &scheme,
                                                  sizeof(scheme), &written));
    return (scheme & (CUBLASLT_REDUCTION_SCHEME_INPLACE | CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE)) != 0;
  }

 private:
  using Layout = Guard<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  static void check_lt(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS)
      throw std::runtime_error(std::string("cuBLASLt: ") + cublasLtGetStatusName(status));
  }

  static cudaDataType type_of(caulk_dtype dtype) {
    if (dtype == CAULK_F16) return CUDA_R_16F;
    if (dtype == CAULK_BF16) return CUDA_R_16BF;
    return dtype == CAULK_F64 ? CUDA_R_64F : CUDA_R_32F;
  }

  bool is_double_;
  Buffer workspace_;
  Guard<cublasLtHandle_t, cublasLtDestroy> handle_;
  Guard<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  Layout a_, b_, d_;
  cublasLtMatmulHeuristicResult_t best_{};
};

}  // namespace caulk::bench
