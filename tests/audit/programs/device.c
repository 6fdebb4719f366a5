// Faults that need an NVIDIA GPU. The CUDA runtime is linked statically, as nvcc links it.
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <cusolverDn.h>

#include "twins.h"

static void dropout_state(int step, bool faulty) {
  static cudnnHandle_t handle;
  static void* state;
  if (handle == NULL) CHECK(cudnnCreate(&handle));
  size_t bytes;
  CHECK(cudnnDropoutGetStatesSize(handle, &bytes));
  if (state == NULL || faulty) CHECK(cudaMalloc(&state, bytes));
  cudnnDropoutDescriptor_t dropout;
  CHECK(cudnnCreateDropoutDescriptor(&dropout));
  CHECK(cudnnSetDropoutDescriptor(dropout, handle, 0.5f, state, bytes, step));
  CHECK(cudnnDestroyDropoutDescriptor(dropout));
}

static void copy_in_background(int step, bool faulty) {
  void *pinned, *device;
  cudaStream_t stream;
  cudaEvent_t done;
  CHECK(cudaMallocHost(&pinned, 4096));
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cudaEventCreate(&done));
  CHECK(cudaMallocAsync(&device, 4096, stream));
  CHECK(cudaMemcpyAsync(device, pinned, 4096, cudaMemcpyHostToDevice, stream));
  CHECK(cudaEventRecord(done, stream));
  CHECK(cudaEventSynchronize(done));
  if (faulty) return;
  CHECK(cudaFreeAsync(device, stream));
  CHECK(cudaEventDestroy(done));
  CHECK(cudaStreamDestroy(stream));
  CHECK(cudaFreeHost(pinned));
}

static void double_free(int step, bool faulty) {
  void* memory;
  CHECK(cudaMalloc(&memory, 4096));
  CHECK(cudaFree(memory));
  if (faulty) CHECK(cudaFree(memory) == cudaSuccess);
}

static void reset(int step, bool faulty) {
  void* memory;
  CHECK(cudaMalloc(&memory, 4096));
  if (!faulty) CHECK(cudaDeviceReset());
}

enum { kOrder = 64 };

static float* identity_on_device(void) {
  static float matrix[kOrder][kOrder];
  for (int i = 0; i < kOrder; ++i) matrix[i][i] = 1;
  float* copy;
  CHECK(cudaMalloc((void**)&copy, 1 << 20));
  CHECK(cudaMemcpy(copy, matrix, sizeof matrix, cudaMemcpyHostToDevice));
  return copy;
}

// The solver takes memory with each handle, so the mended program makes one.
static void solver(int step, bool faulty) {
  static cusolverDnHandle_t handle;
  if (handle == NULL) CHECK(cusolverDnCreate(&handle));
  float *matrix = identity_on_device(), *info = matrix + kOrder * kOrder, *workspace = info + 64;
  int length;
  CHECK(cusolverDnSpotrf_bufferSize(handle, CUBLAS_FILL_MODE_LOWER, kOrder, matrix, kOrder, &length));
  CHECK(cusolverDnSpotrf(handle, CUBLAS_FILL_MODE_LOWER, kOrder, matrix, kOrder, workspace, length,
                         (int*)info));
  CHECK(cudaFree(matrix));
  if (!faulty) return;
  CHECK(cusolverDnDestroy(handle));
  handle = NULL;
}

// A pool takes the whole GPU, and in the faulty program it does so before the solver has had its share.
static void solver_behind_pool(int step, bool faulty) {
  cusolverDnHandle_t first, handle;
  CHECK(cusolverDnCreate(&first));  // loads the kernels
  if (!faulty) CHECK(cusolverDnCreate(&handle));
  void* pool;
  for (size_t bytes = (size_t)1 << 40; bytes >= 1024;) {
    if (cudaMalloc(&pool, bytes) != cudaSuccess) bytes /= 2;
  }
  if (faulty) CHECK(cusolverDnCreate(&handle));
}

int main(int count, char** words) {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) return 77;
  const struct Case cases[] = {{"dropout-state", dropout_state},
                               {"copy", copy_in_background},
                               {"double-free", double_free},
                               {"reset", reset},
                               {"solver", solver},
                               {"solver-behind-pool", solver_behind_pool},
                               {NULL}};
  return run_case(cases, count, words);
}
