#pragma once

// Marks a small function that host code and GPU kernels both call.
#if defined(__CUDACC__)
#define CAULK_INLINE __host__ __device__ __forceinline__
#else
#define CAULK_INLINE inline
#endif

// Unrolls a loop over registers. Host compilers do so unasked.
#if defined(__CUDA_ARCH__)
#define CAULK_UNROLL _Pragma("unroll")
#else
#define CAULK_UNROLL
#endif
