#pragma once

// Marks a small function that host code and GPU kernels both call.
#if defined(__CUDACC__)
#define CAULK_INLINE __host__ __device__ __forceinline__
#elif defined(__HIP__)
#define CAULK_INLINE __attribute__((host, device, always_inline)) inline
#else
#define CAULK_INLINE inline
#endif

// For loops in GPU kernels: whole, as one over registers must be, or by a count.
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define CAULK_UNROLL _Pragma("unroll")
#define CAULK_UNROLL_BY(count) _Pragma(CAULK_TEXT_OF(unroll count))
#define CAULK_TEXT_OF(words) #words
#else
#define CAULK_UNROLL
#define CAULK_UNROLL_BY(count)
#endif
