// Helpers for kernels in which each thread works alone.
#pragma once

#include <cmath>
#include <numeric>

#include "base/sizes.hpp"
#include "gpu/vendor/intrinsics.cuh"

namespace caulk::gpu {

inline constexpr int kElementwiseThreads = 256;

// A block's place among those that share a job.
struct Sharers {
  unsigned index, count;
};

// Calls `body(row, column)` once for each element of a matrix.
template <class Body>
CAULK_DEVICE void for_each_element(Sharers blocks, int64_t rows, int64_t columns, Body body) {
  const int64_t stride = static_cast<int64_t>(blocks.count) * blockDim.x;
  for (int64_t i = static_cast<int64_t>(blocks.index) * blockDim.x + threadIdx.x; i < rows * columns;
       i += stride) {
    body(i / columns, i % columns);
  }
}

// The same, by all blocks along the grid's x axis.
template <class Body>
CAULK_DEVICE void for_each_element(int64_t rows, int64_t columns, Body body) {
  for_each_element({blockIdx.x, gridDim.x}, rows, columns, body);
}

// Neighbouring elements that move in as few accesses as their alignment allows.
template <class T, int kCount>
struct alignas(std::gcd(sizeof(T) * kCount, 16)) Pack {
  T at[kCount];
};

// The first `count` elements at any address, and zero for the rest.
template <int kCount, class T>
CAULK_DEVICE Pack<T, kCount> load_pack(const T* from, int64_t count) {
  using Result = Pack<T, kCount>;
  if (count >= kCount && reinterpret_cast<std::uintptr_t>(from) % alignof(Result) == 0) {
    return *reinterpret_cast<const Result*>(from);
  }
  Result pack{};
  CAULK_UNROLL
  for (int i = 0; i < kCount; ++i) {
    if (i < count) pack.at[i] = from[i];
  }
  return pack;
}

template <int kCount, class T>
CAULK_DEVICE void store_pack(const Pack<T, kCount>& pack, T* to, int64_t count) {
  if (count >= kCount && reinterpret_cast<std::uintptr_t>(to) % alignof(Pack<T, kCount>) == 0) {
    *reinterpret_cast<Pack<T, kCount>*>(to) = pack;
    return;
  }
  CAULK_UNROLL
  for (int i = 0; i < kCount; ++i) {
    if (i < count) to[i] = pack.at[i];
  }
}

}  // namespace caulk::gpu
