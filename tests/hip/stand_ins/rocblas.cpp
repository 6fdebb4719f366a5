// It has no kernel for bf16 with an odd k, which like the real one it says only when it is called.
#include <rocblas/rocblas.h>

#include <atomic>
#include <cstring>
#include <thread>

#include "hip/stand_ins/blas.hpp"

#undef rocblas_gemm_strided_batched_ex  // a macro that warns of arguments that it once had

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-*): the
// library's names
struct _rocblas_handle {
  rocblas_atomics_mode atomics = rocblas_atomics_allowed;
  hipStream_t stream = nullptr;
  void* workspace = nullptr;  // null while it would allocate its own
  size_t workspace_bytes = 0;
  std::atomic<std::thread::id> lender;  // of the workspace
};

namespace caulk::test {
namespace {

constexpr rocblas_status kMisused = rocblas_status_internal_error;

caulk_dtype dtype_of(rocblas_datatype type) {
  if (type == rocblas_datatype_f16_r) return CAULK_F16;
  if (type == rocblas_datatype_bf16_r) return CAULK_BF16;
  return type == rocblas_datatype_f32_r ? CAULK_F32 : CAULK_F64;
}

// Of op(X) with these rows and columns.
HostMatrix stored(rocblas_operation form, rocblas_int rows, rocblas_int columns, const void* data,
                  rocblas_datatype type, rocblas_int pitch, rocblas_stride stride) {
  const bool is_transposed = form == rocblas_operation_transpose;
  if (is_transposed) std::swap(rows, columns);
  return {dtype_of(type), rows, columns, pitch, stride, data, is_transposed};
}

}  // namespace

extern "C" {

const char* rocblas_status_to_string(rocblas_status /*status*/) { return "the stand-in's error"; }

rocblas_status rocblas_create_handle(rocblas_handle* handle) {
  if (ledger().fails_now()) return rocblas_status_memory_error;
  *handle = new _rocblas_handle;
  ++ledger().live_objects;
  return rocblas_status_success;
}

rocblas_status rocblas_destroy_handle(rocblas_handle handle) {
  delete handle;
  --ledger().live_objects;
  return rocblas_status_success;
}

rocblas_status rocblas_set_atomics_mode(rocblas_handle handle, rocblas_atomics_mode mode) {
  handle->atomics = mode;
  return ledger().fails_now() ? kMisused : rocblas_status_success;
}

// The real one queries the stream that it had, which may be gone by now.
rocblas_status rocblas_set_stream(rocblas_handle handle, hipStream_t stream) {
  if (stream != nullptr && handle->stream != nullptr) return kMisused;
  handle->stream = stream;
  return rocblas_status_success;
}

rocblas_status rocblas_set_workspace(rocblas_handle handle, void* workspace, size_t bytes) {
  handle->lender = std::this_thread::get_id();
  handle->workspace = bytes != 0 ? workspace : nullptr;
  handle->workspace_bytes = bytes;
  return ledger().fails_now() ? kMisused : rocblas_status_success;
}

rocblas_status rocblas_gemm_strided_batched_ex(
    rocblas_handle handle, rocblas_operation a_form, rocblas_operation b_form, rocblas_int m, rocblas_int n,
    rocblas_int k, const void* alpha, const void* a, rocblas_datatype a_type, rocblas_int lda,
    rocblas_stride a_stride, const void* b, rocblas_datatype b_type, rocblas_int ldb, rocblas_stride b_stride,
    const void* beta, const void* c, rocblas_datatype c_type, rocblas_int ldc, rocblas_stride c_stride,
    void* d, rocblas_datatype d_type, rocblas_int ldd, rocblas_stride d_stride, rocblas_int batch,
    rocblas_datatype sums, rocblas_gemm_algo /*algo*/, int32_t /*solution*/, uint32_t /*flags*/) {
  const bool is_double = a_type == rocblas_datatype_f64_r;
  const auto scalar = [&](const void* x) {
    return is_double ? *static_cast<const double*>(x) : *static_cast<const float*>(x);
  };
  const HostGemm gemm{stored(a_form, m, k, a, a_type, lda, a_stride),
                      stored(b_form, k, n, b, b_type, ldb, b_stride),
                      stored(rocblas_operation_none, m, n, c, c_type, ldc, c_stride),
                      stored(rocblas_operation_none, m, n, d, d_type, ldd, d_stride),
                      batch,
                      scalar(alpha),
                      scalar(beta)};
  if (ledger().fails_now() || !gemm.is_consistent() || handle->workspace == nullptr ||
      handle->atomics != rocblas_atomics_not_allowed ||
      sums != (is_double ? a_type : rocblas_datatype_f32_r)) {
    return kMisused;
  }
  if (a_type == rocblas_datatype_bf16_r && k % 2 != 0) return rocblas_status_not_implemented;

  constexpr size_t kGranule = 256;
  const size_t usable_bytes = handle->workspace_bytes / kGranule * kGranule;
  std::memset(handle->workspace, 0xFF, usable_bytes);
  std::this_thread::yield();  // for any thread that would barge in
  gemm.run();
  ++ledger().rocblas_products;
  ledger().last_stream = handle->stream;
  ledger().last_workspace_bytes = static_cast<std::int64_t>(usable_bytes);
  return handle->lender == std::this_thread::get_id() ? rocblas_status_success : kMisused;
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-*)

}  // namespace caulk::test
