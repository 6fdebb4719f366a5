// Kernels that keep results right at the edges: in very long sums, beside NaN that nothing uses, and for
// lengths that are out of range.
//
// The vendor's product gives NaN for 0 x NaN, so a step whose gradient is zero could spoil a weight's. There
// are two remedies. A product that starts from zero is checked afterwards, which costs next to nothing. One
// that adds to earlier sums could not be undone, so either those are copied first, or it is given a cleaned
// copy of its operand, whichever is the smaller.
#pragma once

#include <cstddef>

#include "base/dtype.hpp"
#include "gpu/vendor/kernel.hpp"
#include "ops/rnn/views.hpp"

namespace caulk::gpu {

inline constexpr int kCleanedElements = 8;  // by one thread

// Sums gradient' operand again wherever it is not finite, without the terms whose gradient is zero. The
// grid's y axis takes the products, and its z axis the members, whose matrices follow the first's.
struct Mending {
  struct Product {
    rnn::ConstMatrix gradient, operand;
    std::byte* sums;  // dense
    int64_t m, n;
    bool is_wide;
    const std::byte* earlier = nullptr;  // These are the wide sums that it added to, if any.
  };

  Product products[3];
};

// to = from, but with zero for what is not finite in a row whose gradient is zero.
struct Cleaning {
  rnn::ConstMatrix gradient, from;
  rnn::Matrix to;  // may be `from`
  int64_t gradient_width, width;
};

struct GuardKernels {
  Kernel<Mending> mend;
  Kernel<Cleaning> clean;
  Kernel<rnn::SumCarry> carry;
  Kernel<rnn::BadLengths> spoil;
};

GuardKernels guard_kernels(Dtype dtype);

}  // namespace caulk::gpu
