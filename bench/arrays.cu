#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>
#include <cmath>
#include <span>
#include <type_traits>

#include "arrays.hpp"

namespace caulk::bench {
namespace {

constexpr int kBlocks = 512, kThreads = 256;

struct View {
  void* data;
  caulk_dtype dtype;
  int64_t elements;

  __device__ double get(int64_t i) const {
    if (dtype == CAULK_F16) return __half2float(static_cast<const __half*>(data)[i]);
    if (dtype == CAULK_BF16) return __bfloat162float(static_cast<const __nv_bfloat16*>(data)[i]);
    return dtype == CAULK_F32 ? static_cast<const float*>(data)[i] : static_cast<const double*>(data)[i];
  }

  __device__ void set(int64_t i, double value) const {
    if (dtype == CAULK_F16) static_cast<__half*>(data)[i] = __double2half(value);
    if (dtype == CAULK_BF16) static_cast<__nv_bfloat16*>(data)[i] = __double2bfloat16(value);
    if (dtype == CAULK_F32) static_cast<float*>(data)[i] = static_cast<float>(value);
    if (dtype == CAULK_F64) static_cast<double*>(data)[i] = value;
  }
};

template <class Body>
__device__ void for_each_index(int64_t count, Body body) {
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += kBlocks * kThreads) body(i);
}

// SplitMix64 of the index.
__global__ void fill_uniform(View to, std::uint64_t seed, double bound) {
  for_each_index(to.elements, [&](int64_t i) {
    std::uint64_t z = ((seed << 40) + i + 1) * 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    to.set(i, bound * (static_cast<double>((z ^ z >> 31) >> 11) * 0x1p-52 - 1));
  });
}

__global__ void convert(View from, View to) {
  for_each_index(to.elements, [&](int64_t i) { to.set(i, from.get(i)); });
}

__global__ void sum_squares(View got, View expected, double* sums) {
  double error = 0, norm = 0;
  for_each_index(got.elements, [&](int64_t i) {
    error += (got.get(i) - expected.get(i)) * (got.get(i) - expected.get(i));
    norm += expected.get(i) * expected.get(i);
  });
  atomicAdd(&sums[0], error);
  atomicAdd(&sums[1], norm);
}

template <class... Params>
void run(void (*kernel)(Params...), std::type_identity_t<Params>... params) {
  void* arguments[] = {static_cast<void*>(&params)...};
  check_cuda(cudaLaunchKernel(kernel, kBlocks, kThreads, arguments));
  check_cuda(cudaDeviceSynchronize());
}

}  // namespace

Array::Array(const Context& context, caulk_dtype dtype, int64_t elements)
    : buffer_(context, elements * bytes_of(dtype)), dtype_(dtype) {
  check_cuda(cudaMemset(data(), 0xFF, buffer_.bytes()));
  check_cuda(cudaDeviceSynchronize());
}

void Array::randomise(std::uint64_t seed, double bound) {
  run(fill_uniform, {data(), dtype_, elements()}, seed, bound);
}

void Array::assign(const Array& other) {
  run(convert, {other.data(), other.dtype_, elements()}, {data(), dtype_, elements()});
}

double Array::relative_error(const Context& context, const Array& expected, int64_t first,
                             int64_t count) const {
  std::array<double, 2> sums{};
  Buffer device_sums(context, sizeof(sums));
  device_sums.write(std::as_bytes(std::span(sums)));
  run(sum_squares, {at(first), dtype_, count}, {expected.at(first), expected.dtype_, count},
      static_cast<double*>(device_sums.data()));
  device_sums.read(std::as_writable_bytes(std::span(sums)));
  return std::sqrt(sums[0] / sums[1]);
}

}  // namespace caulk::bench
