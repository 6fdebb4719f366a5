// Faults around a product with cuBLASLt. Without a GPU the product is refused, and the rest runs as it is.
#include <cublasLt.h>
#include <cuda_runtime_api.h>

#include "twins.h"

enum { kSize = 64 };
static cublasLtHandle_t handle;
static float *a, *c;

static void multiply(const float* alpha, const float* beta, bool leaks_layout) {
  cublasLtMatmulDesc_t product;
  cublasLtMatrixLayout_t layout;
  CHECK(cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  CHECK(cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, kSize, kSize, kSize));
  const int status = cublasLtMatmul(handle, product, alpha, a, layout, a, layout, beta, c, layout, c, layout,
                                    NULL, NULL, 0, NULL);
  if (handle != NULL) CHECK(status);
  if (!leaks_layout) CHECK(cublasLtMatrixLayoutDestroy(layout));
  CHECK(cublasLtMatmulDescDestroy(product));
}

static void layout(int step, bool faulty) {
  const float alpha = 1, beta = 0;
  multiply(&alpha, &beta, faulty);
}

static void scalars(int step, bool faulty) {
  float* alpha = malloc(sizeof *alpha);
  float* beta = malloc(sizeof *beta);
  *alpha = 1;
  *beta = 0;
  multiply(alpha, beta, false);
  if (faulty) return;
  free(alpha);
  free(beta);
}

int main(int count, char** words) {
  if (cudaMalloc((void**)&a, sizeof(float[2][kSize][kSize])) == cudaSuccess) {
    c = a + kSize * kSize;
    CHECK(cublasLtCreate(&handle));
  }
  const struct Case cases[] = {{"layout", layout}, {"scalars", scalars}, {NULL}};
  return run_case(cases, count, words);
}
