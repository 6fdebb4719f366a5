// A few functions of each vendor over the host's heap, for the tests that need neither a GPU nor its
// libraries.
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming): the vendors' names

static int make(void** object, size_t bytes) {
  *object = bytes < (size_t)1 << 40 ? malloc(bytes) : NULL;
  return *object == NULL;
}
static int unmake(void* object) {
  free(object);
  return 0;
}

static long descriptors;
long descriptors_alive(void) { return descriptors; }

size_t cudnnGetVersion(void) { return 90000; }
int cudnnCreateTensorDescriptor(void** tensor) {
  __atomic_add_fetch(&descriptors, 1, __ATOMIC_RELAXED);
  return make(tensor, 64);
}
int cudnnDestroyTensorDescriptor(void* tensor) {
  __atomic_sub_fetch(&descriptors, 1, __ATOMIC_RELAXED);
  return unmake(tensor);
}
int cudnnSetTensor4dDescriptor(void* tensor) { return 0; }
int cudnnCreateDropoutDescriptor(void** dropout) { return make(dropout, 64); }
int cudnnDestroyDropoutDescriptor(void* dropout) { return unmake(dropout); }
int cudnnCreateRNNDescriptor(void** rnn) { return make(rnn, 64); }
int cudnnDestroyRNNDescriptor(void* rnn) { return unmake(rnn); }
int cudnnSetRNNDescriptor_v8(void* rnn) { return 0; }
int cudnnGetRNNDescriptor_v8(void* rnn) { return 0; }
int cudnnCreate(void** handle) { return make(handle, 64); }
int cudnnDestroy(void* handle) { return unmake(handle); }
int cudnnSetStream(void* handle, void* stream) { return 0; }

// Orphans a block of its own.
int cudnnSetTensorNdDescriptor(void* tensor) { return make((void**)tensor, 200); }

// Returns a digest of arguments of every kind.
int cudnnSetLRNDescriptor(long a, float b, long c, double d, long e, long f, long g, long h, long i, long j) {
  return (int)(a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + 10 * j);
}

// Every handle is the same one.
int cublasLtCreate(void** handle) {
  static int shared;
  *handle = &shared;
  return 0;
}
int cublasLtDestroy(void* handle) { return 0; }
int cublasLtMatmul(void* handle) { return 0; }
int cublasCreate_v2(void** handle) { return make(handle, 64); }

int cudnnRNNForward(void* handle) {
  void* own;
  return cublasCreate_v2(&own);
}

int cudnnRNNBackwardData_v8(void (*inside)(void)) {
  inside();
  return 0;
}

static int allocate_on_device(void** memory, size_t bytes) { return make(memory, bytes); }
static int free_on_device(void* memory) {
  static void* last;
  if (memory == last) return 1;
  last = memory;
  return 0;
}

int cuInit(void) { return 0; }
int cuGetProcAddress_v2(const char* name, void** function) {
  *function = strcmp(name, "cuMemAlloc") == 0 ? (void*)allocate_on_device : (void*)free_on_device;
  return 0;
}
int cuStreamCreate(void** stream) { return make(stream, 64); }
int cuStreamDestroy_v2(void* stream) { return unmake(stream); }
int cuMemHostAlloc(void** memory, size_t bytes) { return make(memory, bytes); }

static __thread void* current_context;
static __thread int current_device;
void make_current(void* context, int device) {
  current_context = context;
  current_device = device;
}
int cuCtxGetCurrent(void** context) {
  *context = current_context;
  return 0;
}
int cuCtxGetDevice(int* device) {
  *device = current_device;
  return 0;
}
int cuCtxCreate_v2(void** context) { return make(context, 64); }
int cuCtxDestroy_v2(void* context) { return unmake(context); }
int cuDevicePrimaryCtxRetain(void** context, int device) { return 0; }
int cuDevicePrimaryCtxRelease_v2(int device) { return 0; }
int cuDevicePrimaryCtxReset_v2(int device) { return 0; }
int cuMemAlloc_v2(void** memory, size_t bytes) { return make(memory, bytes); }
int cuMemAllocAsync(void** memory, size_t bytes) { return make(memory, bytes); }

int cusparseCreateMatDescr(void** matrix) { return make(matrix, 64); }
int curandCreateGenerator(void** generator) { return make(generator, 64); }
int cufftCreate(int* plan) {
  static int last;
  *plan = ++last;
  return 0;
}
int cufftDestroy(int plan) { return 0; }
int cufftExecC2C(int plan) { return 0; }
int ncclCommInitAll(void** communicators, int count) {
  for (int i = 0; i < count; ++i) make(communicators + i, 64);
  return 0;
}
int ncclCommAbort(void* communicator) { return unmake(communicator); }

// Of a library with no table.
size_t cutensorGetVersion(void) { return 20000; }
double cutensorContract(double a, double b, double c, double d, double e, double f, double g, double h,
                        long i) {
  return a + b + c + d + e + f + g + 10 * h + 100 * (double)i;
}

int cusolverDnCreate(void** handle) { return make(handle, 64); }
int cusolverDnSpotrfBatched(void* handle, size_t bytes) {
  int (*allocate)(void**, size_t), (*release)(void*);
  cuGetProcAddress_v2("cuMemAlloc", (void**)&allocate);
  cuGetProcAddress_v2("cuMemFree", (void**)&release);
  void* scratch;
  return allocate(&scratch, bytes) || release(scratch);
}

int hipInit(void) { return 0; }
int hipMalloc(void** memory, size_t bytes) { return make(memory, bytes); }
int hipFree(void* memory) { return unmake(memory); }
int hipHostMalloc(void** memory, size_t bytes) { return make(memory, bytes); }
int hipEventCreate(void** event) { return make(event, 64); }
int hipblasLtMatmulDescCreate(void** product) { return make(product, 64); }
int rocblas_create_handle(void** handle) { return make(handle, 64); }
int rocblas_sgemm(void* handle) {
  void* scratch;
  return hipMalloc(&scratch, 1000) || hipFree(scratch);
}

int rocsolver_spotrf(void* handle) {
  void* scratch;
  return hipMalloc(&scratch, 2000) || hipFree(scratch);
}
int hipsolverDnCreate(void** handle) { return rocblas_create_handle(handle); }
int hipsolverDnSpotrf(void* handle) { return rocsolver_spotrf(handle); }
int hipsparseCreateMatDescr(void** matrix) { return make(matrix, 64); }
int rocsparse_create_handle(void** handle) { return make(handle, 64); }
int hipfftCreate(void** plan) { return make(plan, 64); }
int rocfft_plan_create(void** plan) { return make(plan, 64); }
int hiprandCreateGenerator(void** generator) { return make(generator, 64); }
int rocrand_create_generator(void** generator) { return make(generator, 64); }
int hipGetDevice(int* device) { return cuCtxGetDevice(device); }
int hipDeviceReset(void) { return 0; }

int miopenFindSolutions(void* handle, void* problem, void* options, void** solutions, size_t* count) {
  *count = 2;
  return make(solutions, 64) || make(solutions + 1, 64);
}
int miopenDestroySolution(void* solution) { return unmake(solution); }

// NOLINTEND(readability-identifier-naming)
