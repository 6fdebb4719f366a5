// A product as kernels see it. They know only row-major: column-major is the same with A and B swapped.
#pragma once

#include <cstdint>

#include "base/dtype.hpp"
#include "base/inline.hpp"
#include "base/sizes.hpp"
#include "math/activation_kind.hpp"

namespace caulk::gemm {

// In elements.
struct Strides {
  int64_t pitch, batch;

  [[nodiscard]] CAULK_INLINE bool has_pointers() const { return batch == CAULK_BATCH_OF_POINTERS; }
  bool operator==(const Strides&) const = default;
};

enum class Bias : caulk_gemm_bias {
  kNone = CAULK_GEMM_NO_BIAS,
  kPerColumn = CAULK_GEMM_BIAS_PER_COLUMN,
  kPerRow = CAULK_GEMM_BIAS_PER_ROW,
};

struct Extent {
  int64_t rows, columns;
};

struct Shape {
  Dtype input, output;
  bool transposes_a, transposes_b, allows_tf32;
  int64_t m, n, k, batch = 1;
  Strides a, b, c, d;
  Bias bias = Bias::kNone;
  int64_t bias_batch_stride = 0;
  Activation activation = Activation::kNone;

  // As stored.
  [[nodiscard]] Extent a_extent() const { return transposes_a ? Extent{k, m} : Extent{m, k}; }
  [[nodiscard]] Extent b_extent() const { return transposes_b ? Extent{n, k} : Extent{k, n}; }
  [[nodiscard]] bool has_no_terms() const { return batch == 0 || m == 0 || n == 0 || k == 0; }
  [[nodiscard]] bool has_pointers() const {
    return a.has_pointers() || b.has_pointers() || c.has_pointers() || d.has_pointers();
  }
};

// Alpha and beta are exact in the type of the sums. C is read only if beta is not 0.
struct Operands {
  double alpha, beta;
  const void* a;
  const void* b;
  const void* c;
  void* d;  // may be `c`
  const void* bias;
};

// D is not empty.
struct Job : Shape {
  Operands operands;

  // Otherwise A and B must not be read.
  [[nodiscard]] CAULK_INLINE bool multiplies() const { return k != 0 && operands.alpha != 0; }
};

template <class T, class Void>
CAULK_INLINE T* row_of(Void* matrices, Strides strides, int64_t index, int64_t row) {
  T* matrix = strides.has_pointers() ? static_cast<T* const*>(matrices)[index]
                                     : static_cast<T*>(matrices) + index * strides.batch;
  return matrix + row * strides.pitch;
}

// Calls `function.template operator()<In, Out>()`.
template <class Function>
auto with_types(const Shape& shape, Function function) {
  return with_type(shape.input, [&]<class In>() {
    return shape.output == shape.input ? function.template operator()<In, In>()
                                       : function.template operator()<In, Wide<In>>();
  });
}

}  // namespace caulk::gemm
