// Typed arrays on the GPU, filled and compared there.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <stdexcept>
#include <string>

#include "caulk/caulk.hpp"

namespace caulk::bench {

using std::int64_t;

inline void check_cuda(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
}

inline int bytes_of(caulk_dtype dtype) {
  if (dtype == CAULK_F64) return 8;
  return dtype == CAULK_F32 ? 4 : 2;
}

// Each of these has finished when it returns.
class Array {
 public:
  Array() = default;
  // Full of NaN.
  Array(const Context& context, caulk_dtype dtype, int64_t elements);

  // Uniform within the bound.
  void randomise(std::uint64_t seed, double bound);
  void assign(const Array& other);
  // Normwise; NaN if this holds one.
  [[nodiscard]] double relative_error(const Context& context, const Array& expected) const {
    return relative_error(context, expected, 0, elements());
  }
  [[nodiscard]] double relative_error(const Context& context, const Array& expected, int64_t first,
                                      int64_t count) const;

  [[nodiscard]] std::byte* at(int64_t element) const {
    return static_cast<std::byte*>(data()) + element * bytes_of(dtype_);
  }
  [[nodiscard]] void* data() const { return buffer_.data(); }
  [[nodiscard]] int64_t elements() const { return buffer_.bytes() / bytes_of(dtype_); }

 private:
  Buffer buffer_;
  caulk_dtype dtype_ = CAULK_F32;
};

}  // namespace caulk::bench
