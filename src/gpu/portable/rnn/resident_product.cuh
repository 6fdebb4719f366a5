// A block's product of weights that stay on chip with a few rows of terms in shared memory.
//
// A thread holds the weights from one *part* of the terms to one *group* of neighbouring results, and leaves
// its partial sums in shared memory. Nothing passes between lanes, so any wave width will do.
#pragma once

#include <algorithm>

#include "gpu/portable/elementwise.cuh"

namespace caulk::gpu {

// A thread's weights come in *spans* of this many terms.
inline constexpr int kSpanTerms = 4;

template <int kResults, int kTerms, int kMostRows, int kThreads>
class ResidentProduct {
 public:
  static constexpr int kWidth = kResults % 3 == 0 ? 3 : 4;  // a thread's results
  using Line = Pack<float, kSpanTerms>;

  struct Span {
    Line lines[kWidth];
  };

 private:
  static constexpr int kGroups = kResults / kWidth;
  static constexpr int kParts = kThreads / kGroups;
  static constexpr int kSpans = kTerms / kParts / kSpanTerms;
  static_assert(kGroups * kParts == kThreads && kParts * kSpans * kSpanTerms == kTerms);

  // Shared memory takes the spans that would leave too few registers for a unit's work.
  static constexpr int kWorkingRegisters = 80;
  static constexpr int kThreadRegisters = std::min(kBlockRegisters / kThreads, 256);
  static constexpr int kHeldSpans =
      std::min(kSpans, (kThreadRegisters - kWorkingRegisters) / (kWidth * kSpanTerms));

 public:
  struct Shared {
    Line terms[kMostRows][kTerms / kSpanTerms];
    Pack<float, kWidth> sums[kMostRows][kParts][kGroups];
    Line weights[std::max((kSpans - kHeldSpans) * kWidth * kThreads, 1)];
  };

  // `load(group, first term)` gives a Span.
  template <class Load>
  CAULK_DEVICE ResidentProduct(Shared& shared, Load load) : shared_(shared) {
    CAULK_UNROLL
    for (int s = 0; s < kHeldSpans; ++s) held_[s] = load(group(), (first_span() + s) * kSpanTerms);
    for (int s = kHeldSpans; s < kSpans; ++s) {
      const Span span = load(group(), (first_span() + s) * kSpanTerms);
      CAULK_UNROLL
      for (int i = 0; i < kWidth; ++i) stored_line(s, i) = span.lines[i];
    }
  }

  [[nodiscard]] CAULK_DEVICE float& term(int row, int index) const {
    return shared_.terms[row][index / kSpanTerms].at[index % kSpanTerms];
  }

  // Of the first kRows rows. It has no barrier of its own.
  template <int kRows>
  CAULK_DEVICE void multiply() const {
    Pack<float, kWidth> sums[kRows] = {};
    CAULK_UNROLL
    for (int s = 0; s < kSpans; ++s) {
      Span span;
      CAULK_UNROLL
      for (int i = 0; i < kWidth; ++i) span.lines[i] = s < kHeldSpans ? held_[s].lines[i] : stored_line(s, i);
      CAULK_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Line terms = shared_.terms[row][first_span() + s];
        CAULK_UNROLL
        for (int k = 0; k < kSpanTerms; ++k) {
          CAULK_UNROLL
          for (int i = 0; i < kWidth; ++i)
            sums[row].at[i] = fmaf(span.lines[i].at[k], terms.at[k], sums[row].at[i]);
        }
      }
    }
    CAULK_UNROLL
    for (int row = 0; row < kRows; ++row) shared_.sums[row][part()][group()] = sums[row];
  }

  // The `index`th run of kCount results, which is one result or a thread's all.
  template <int kCount>
  [[nodiscard]] CAULK_DEVICE Pack<float, kCount> results(int row, int index) const {
    static_assert(kCount == 1 || kCount == kWidth);
    Pack<float, kCount> total{};
    CAULK_UNROLL
    for (const auto& sums : shared_.sums[row]) {
      const auto partial = reinterpret_cast<const Pack<float, kCount>*>(sums)[index];
      CAULK_UNROLL
      for (int i = 0; i < kCount; ++i) total.at[i] += partial.at[i];
    }
    return total;
  }

 private:
  static CAULK_DEVICE int group() { return static_cast<int>(threadIdx.x % kGroups); }
  static CAULK_DEVICE int part() { return static_cast<int>(threadIdx.x / kGroups); }
  static CAULK_DEVICE int first_span() { return part() * kSpans; }

  [[nodiscard]] CAULK_DEVICE Line& stored_line(int span, int i) const {
    return shared_.weights[((span - kHeldSpans) * kWidth + i) * kThreads + threadIdx.x];
  }

  Shared& shared_;
  Span held_[kHeldSpans];
};

}  // namespace caulk::gpu
