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

// The two triangles, each with the diagonal and in the order in which it is read: for each group its panels,
// and in each of those the group's own block and then the others, from the first to be finished.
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
  [[nodiscard]] int64_t elements() const { return checked_product(groups, groups + 1, depth, width); }

  [[nodiscard]] Real* start(bool descending) const {
    return descending ? data + groups * (groups + 1) / 2 * depth * width : data;
  }

  template <class Body>
  HWY_INLINE void for_each_operand_group(bool descending, int64_t group, Body body) const {
    for (int64_t other = descending ? group : 0; other < (descending ? groups : group + 1); ++other)
      body(other);
  }

  // Where a block's part of a panel lies. A block on the diagonal is in both triangles.
  [[nodiscard]] Real* find(bool descending, int64_t group, int64_t operand_group, int64_t column) const {
    const auto turn_of = [&](int64_t of) { return descending ? groups - 1 - of : of; };
    const int64_t turn = turn_of(group);
    const int64_t blocks = turn * (turn + 1) / 2;
    const int64_t position = operand_group == group ? 0 : 1 + turn_of(operand_group);
    const int64_t in_panel = column % panel_width();
    return start(descending) +
           depth * (blocks * width + (column - in_panel) * (turn + 1) + position * panel_width()) + in_panel;
  }
};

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
    Group group{.weights = matrix_.start(descends_),
                .depth = matrix_.depth,
                .width = matrix_.width,
                .operand = operand + first * matrix_.depth,
                .next = next + first * matrix_.depth,
                .stride = way * matrix_.depth};
    for (int64_t turn = 0, index = first; turn < matrix_.groups; ++turn, index += way) {
      group.weights = multiply_(group, turn, partial_ + index * matrix_.width, sums);
      finish(index, sums);
    }
    descends_ = !descends_;
  }

 private:
  static constexpr int kUnrolled = 4;

  struct Group {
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
    const Real* weights = group.weights;
    for (int64_t column = 0; column < group.width; column += kVectors * kLanes<Real>) {
      Vector<Real> sums[kSums];
      Vector<Real> next_sums[kSums];
      CAULK_UNROLL_ON_CPU
      for (int i = 0; i < kSums; ++i) {
        sums[i] = i < kVectors ? load(partial + column + i * kLanes<Real>) : hn::Zero(Tag<Real>());
        next_sums[i] = hn::Zero(Tag<Real>());
      }
      const Real* own = group.operand + turn * group.stride;
      for (int64_t k = 0; k < group.depth; k += kUnrolled) {
        CAULK_UNROLL_ON_CPU
        for (int j = 0; j < kUnrolled; j += kTermsAtOnce, weights += kSums * kLanes<Real>) {
          CAULK_UNROLL_ON_CPU
          for (int i = 0; i < kSums; ++i) {
            Vector<Real>& sum = j / kTermsAtOnce % 2 == 0 ? sums[i] : next_sums[i];
            sum = hn::MulAdd(load(weights + i * kLanes<Real>),
                             hn::Set(Tag<Real>(), own[k + j + i / kVectors]), sum);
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
              add_product(weight, hn::Set(Tag<Real>(), operand[j + i / kVectors]), sums[i]);
              add_product(weight, hn::Set(Tag<Real>(), next[j + i / kVectors]), next_sums[i]);
            }
          }
        }
      }
      store_folded<kVectors>(sums, results + column);
      store_folded<kVectors>(next_sums, partial + column);
    }
    return weights;
  }

  template <int kVectors, int kSums>
  static HWY_INLINE void store_folded(Vector<Real> (&sums)[kSums], Real* to) {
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
