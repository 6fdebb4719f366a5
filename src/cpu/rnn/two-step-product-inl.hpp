// The recurrent product of one row, which is bound by reading the matrix. This reads half of it in each step.
//
// Units are taken in groups, which cut the matrix into blocks. A step finishes one group after another. So
// when it comes to a group, the new operand is known for all those before it, and one load of their weights
// serves both this step and the next. That leaves the other triangle of blocks for the next step, which takes
// the groups in the opposite order, and so does the same for the step after it.
#include <algorithm>
#include <cstdint>
#include <utility>

#include "cpu/tasks.hpp"
#include "ops/rnn/problem.hpp"

#if defined(CAULK_CPU_RNN_TWO_STEP_PRODUCT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_RNN_TWO_STEP_PRODUCT_INL
#undef CAULK_CPU_RNN_TWO_STEP_PRODUCT_INL
#else
#define CAULK_CPU_RNN_TWO_STEP_PRODUCT_INL
#endif

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

inline constexpr int64_t kGroupUnits = rnn::kPadding;

// The blocks of the diagonal, and then the two triangles, each in the order in which it is read: for each
// group its panels, and in each of those the blocks of the other groups, from the first to be finished.
template <class Real>
struct Triangles {
  Real* data;
  int64_t groups;
  int64_t depth, width;  // of a block: kGroupUnits, or that for each gate

  // Few enough to keep twice as many sums in registers.
  [[nodiscard]] int64_t panel_width() const {
    const int64_t vectors = width / kLanes<Real>;
    return vectors % 4 == 0 ? 4 * kLanes<Real> : width;
  }
  [[nodiscard]] int64_t block_elements() const { return depth * width; }

  [[nodiscard]] Real* diagonal(int64_t group) const { return data + group * block_elements(); }
  [[nodiscard]] Real* start(bool descending) const {
    return data + (descending ? groups * (groups + 1) / 2 : groups) * block_elements();
  }

  // Where a block's part of a panel lies.
  [[nodiscard]] Real* find(int64_t group, int64_t operand_group, int64_t column) const {
    const int64_t in_panel = column % panel_width();
    const int64_t before = (column - in_panel) * depth;
    if (operand_group == group) return diagonal(group) + before + in_panel;
    const bool descending = operand_group > group;
    const auto turn_of = [&](int64_t of) { return descending ? groups - 1 - of : of; };
    const int64_t turn = turn_of(group);
    return start(descending) + turn * (turn - 1) / 2 * block_elements() + turn * before +
           turn_of(operand_group) * depth * panel_width() + in_panel;
  }
};

// Whether a block that is one vector wide has its terms interleaved, so that each 128 bits hold four terms of
// one column. One load of the operand then serves four vectors of weights, where a broadcast would serve one.
template <class Real>
inline constexpr bool kInterleavesTerms = kLanes<Real> == kGroupUnits;

// Of 32-bit lanes: transposes the square that four vectors have in each 128 bits.
template <class Real>
HWY_INLINE void transpose_fours([[maybe_unused]] Vector<Real> (&v)[4]) {
#if HWY_TARGET != HWY_SCALAR
  const Tag<Real> tag;
  for (int round = 0; round < 2; ++round) {
    const Vector<Real> next[4]{hn::InterleaveLower(tag, v[0], v[2]), hn::InterleaveUpper(tag, v[0], v[2]),
                               hn::InterleaveLower(tag, v[1], v[3]), hn::InterleaveUpper(tag, v[1], v[3])};
    for (int i = 0; i < 4; ++i) v[i] = next[i];
  }
#endif
}

// The last step in packing a block.
template <class Real>
void interleave_terms(const Triangles<Real>& matrix, Real* block) {
  if constexpr (kInterleavesTerms<Real>) {
    if (matrix.width != kLanes<Real>) return;
    for (int64_t k = 0; k < matrix.depth; k += 4, block += 4 * kLanes<Real>) {
      Vector<Real> terms[4];
      for (int i = 0; i < 4; ++i) terms[i] = load(block + i * kLanes<Real>);
      transpose_fours<Real>(terms);
      for (int i = 0; i < 4; ++i) store(terms[i], block + i * kLanes<Real>);
    }
  }
}

// Operands and sums lie group after group.
template <class Real>
class TwoStepProduct {
 public:
  // `partial` holds what one step has summed for the next.
  TwoStepProduct(const Triangles<Real>& matrix, Real* partial)
      : matrix_(matrix), partial_(partial), multiply_(kernel_for(matrix.panel_width() / kLanes<Real>)) {}

  // As after a step whose new operand was zero.
  void clear() const { std::fill_n(partial_, matrix_.groups * matrix_.width, 0); }

  // Calls `finish(group, sums)` for each group, which must write its part of `next`: the next step's operand.
  template <class Finish>
  HWY_INLINE void step(const Real* operand, const Real* next, Finish finish) {
    HWY_ALIGN Real sums[4 * kGroupUnits];
    const int64_t first = descends_ ? matrix_.groups - 1 : 0;
    const int64_t way = descends_ ? -1 : 1;
    const int64_t to_next_diagonal = way * matrix_.block_elements();
    Group group{.diagonal = matrix_.diagonal(first),
                .weights = matrix_.start(descends_),
                .depth = matrix_.depth,
                .width = matrix_.width,
                .operand = operand + first * matrix_.depth,
                .next = next + first * matrix_.depth,
                .stride = way * matrix_.depth};
    for (int64_t turn = 0, index = first; turn < matrix_.groups; ++turn, index += way) {
      group.weights = multiply_(group, turn, partial_ + index * matrix_.width, sums);
      group.diagonal += to_next_diagonal;
      finish(index, sums);
    }
    descends_ = !descends_;
  }

 private:
  struct Group {
    const Real* diagonal;
    const Real* weights;
    int64_t depth, width;
    const Real* operand;  // both of the step's first group
    const Real* next;
    int64_t stride;
  };

  using Kernel = const Real* (*)(const Group& group, int64_t turn, Real* partial, Real* sums);

  static Kernel kernel_for(int64_t vectors) {
    constexpr int kOfGate = kGroupUnits / kLanes<Real>;
    if constexpr (kOfGate < 4) {
      if (vectors == kOfGate) return multiply<kOfGate>;
      if (vectors == 3 * kOfGate) return multiply<3 * kOfGate>;
    }
    return multiply<4>;
  }

  // Returns where the next group's weights start. A narrow panel takes its terms in turns into several sums.
  template <int kVectors>
  static const Real* multiply(const Group& group, int64_t turn, Real* partial, Real* results) {
    constexpr int kSums = kVectors < 3 ? 4 : kVectors;
    constexpr int kTermsAtOnce = kSums / kVectors;
    constexpr int kUnrolled = std::max(4, 2 * kTermsAtOnce);
    const Real* diagonal = group.diagonal;
    const Real* weights = group.weights;
    for (int64_t column = 0; column < group.width; column += kVectors * kLanes<Real>) {
      Vector<Real> sums[kSums];
      Vector<Real> next_sums[kSums];
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < kSums; ++i) {
        const bool resumes = i < kVectors && !is_interleaved(kVectors);
        sums[i] = resumes ? load(partial + column + i * kLanes<Real>) : hn::Zero(Tag<Real>());
        next_sums[i] = hn::Zero(Tag<Real>());
      }
      const Real* own = group.operand + turn * group.stride;
      for (int64_t k = 0; k < group.depth; k += kUnrolled) {
        CAULK_UNROLL_ON_CPU
        for (int j = 0; j < kUnrolled; j += kTermsAtOnce, diagonal += kSums * kLanes<Real>) {
          CAULK_UNROLL_ON_CPU
          for (int i = 0; i < kSums; ++i) {
            Vector<Real>& sum = j / kTermsAtOnce % 2 == 0 ? sums[i] : next_sums[i];
            sum = hn::MulAdd(load(diagonal + i * kLanes<Real>), factor<kVectors>(own + k + j, i), sum);
          }
        }
      }
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < kSums; ++i) sums[i] += std::exchange(next_sums[i], hn::Zero(Tag<Real>()));

      for (int64_t done = 0; done < turn; ++done) {
        const Real* operand = group.operand + done * group.stride;
        const Real* next = group.next + done * group.stride;
        for (const Real* end = operand + group.depth; operand != end;
             operand += kUnrolled, next += kUnrolled) {
          CAULK_UNROLL_ON_CPU
          for (int j = 0; j < kUnrolled; j += kTermsAtOnce, weights += kSums * kLanes<Real>) {
            CAULK_UNROLL_ON_CPU
            for (int i = 0; i < kSums; ++i) {
              const Vector<Real> weight = load(weights + i * kLanes<Real>);
              add_product(weight, factor<kVectors>(operand + j, i), sums[i]);
              add_product(weight, factor<kVectors>(next + j, i), next_sums[i]);
            }
          }
        }
      }
      if constexpr (is_interleaved(kVectors)) {
        transpose_fours<Real>(sums);
        transpose_fours<Real>(next_sums);
        sums[0] += load(partial);
      }
      store_added<kVectors>(sums, results + column);
      store_added<kVectors>(next_sums, partial + column);
    }
    return weights;
  }

  static constexpr bool is_interleaved(int vectors) { return kInterleavesTerms<Real> && vectors == 1; }

  // What the weights of sum i are multiplied by.
  template <int kVectors>
  static HWY_INLINE Vector<Real> factor(const Real* terms, int i) {
    if constexpr (is_interleaved(kVectors)) return hn::LoadDup128(Tag<Real>(), terms);
    return hn::Set(Tag<Real>(), terms[i / kVectors]);
  }

  template <int kVectors, int kSums>
  static HWY_INLINE void store_added(Vector<Real> (&sums)[kSums], Real* to) {
    CAULK_UNROLL_ON_CPU
    for (int i = kSums - 1; i >= kVectors; --i) sums[i - kVectors] += sums[i];
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kVectors; ++i) store(sums[i], to + i * kLanes<Real>);
  }

  const Triangles<Real> matrix_;
  Real* const partial_;
  const Kernel multiply_;
  bool descends_ = false;
};

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
