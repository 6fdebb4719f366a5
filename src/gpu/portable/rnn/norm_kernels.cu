// The layer-normalised LSTM's part of a step.
//
// Work: a block takes a row, and each thread every so many of its units.
//
// Data: the states and all that lies between the sums stay in scratch, where a thread reads only what it
// wrote.
//
// Synchronisation: a sum over the row goes through shared memory, with one barrier before the waves' parts
// are read and one before they can be written again.
#include "gpu/portable/rnn/cell.cuh"
#include "gpu/portable/rnn/step_kernels.hpp"
#include "math/carry.hpp"

namespace caulk::gpu {
namespace {

using rnn::as;

#include "math/norm.inc"

constexpr int kThreads = 512;
constexpr int kLeastWave = 32;

template <class Real>
struct WaveTotals {
  Real at[4][kThreads / kLeastWave];
};

template <class T>
struct BlockRow {
  using Real = Wide<T>;
  int hidden, padded_hidden;

  template <class Body>
  CAULK_DEVICE void for_each(Body body) const {
    CAULK_UNROLL_BY(1)
    for (auto unit = static_cast<int>(threadIdx.x); unit < padded_hidden; unit += kThreads) body(unit);
  }

  template <class Element>
  [[nodiscard]] CAULK_DEVICE Real load(const Element* array, int64_t unit) const {
    return unit < hidden ? widen(array[unit]) : 0;
  }
  template <class Element>
  static CAULK_DEVICE void store(Real value, Element* array, int64_t unit) {
    array[unit] = narrow<Element>(value);
  }
  [[nodiscard]] CAULK_DEVICE Real real(Real value, int64_t unit) const { return unit < hidden ? value : 0; }

  // Every thread adds the same numbers in the same order.
  template <int kCount>
  static CAULK_DEVICE void total(Real (&values)[kCount]) {
    auto& waves = shared_memory<WaveTotals<Real>>();
    const auto thread = static_cast<int>(threadIdx.x);
    CAULK_UNROLL
    for (int i = 0; i < kCount; ++i) {
      for (int distance = 1; distance < wave_size(); distance *= 2)
        values[i] += shuffle_xor(values[i], distance);
      if (thread % wave_size() == 0) waves.at[i][thread / wave_size()] = values[i];
    }
    sync_block();
    CAULK_UNROLL
    for (int i = 0; i < kCount; ++i) {
      values[i] = 0;
      for (int wave = 0; wave < kThreads / wave_size(); ++wave) values[i] += waves.at[i][wave];
    }
    sync_block();
  }

  static CAULK_DEVICE Real load_one(const Real* from) { return *from; }
  static CAULK_DEVICE void store_one(Real value, Real* to) {
    if (threadIdx.x == 0) *to = value;
  }
  static CAULK_DEVICE bool is_zero(Real value) { return value == 0; }
};

template <class T>
using Equations = NormedStep<T, MathOf<T>, BlockRow<T>>;

template <class Real>
struct Biases {
  const Real* by_unit;

  CAULK_DEVICE Real operator()(int gate, int64_t unit) const { return by_unit[4 * unit + gate]; }
};

template <class T>
CAULK_KERNEL(kThreads) forward_normed(CAULK_PARAMS ForwardStep p) {
  using Real = Wide<T>;
  follow_stream();
  const rnn::ForwardSweep& sweep = p.sweep;
  const int64_t row = blockIdx.x;
  const BlockRow<T> units{anew(p.shape.hidden), anew(p.shape.padded_hidden)};
  const Marks marks = sweep.time.marks(p.step, row);
  Real* const h = as<Real>(p.h.at(row));
  Real* const c = as<Real>(p.c.at(row));
  std::byte* const record = sweep.records ? sweep.records.at(p.step, row) : nullptr;
  if (record != nullptr)
    units.for_each(
        [&](int unit) { units.store(marks.is_active ? h[unit] : 0, p.shape.record.h<T>(record), unit); });
  if (marks.is_active) {
    Equations<T>(units, p.shape, sweep.norms)
        .forward(as<T>(sweep.input.at(p.step, row)), as<Real>(p.product.at(row)),
                 Biases<Real>{as<Real>(p.biases.first)}, h, c, record);
  }
  units.for_each([&](int unit) {
    if (unit >= p.shape.hidden) return;
    const Real new_h = h[unit];
    units.store(marks.is_active ? new_h : 0, as<T>(sweep.y.at(p.step, row)), unit);
    if (sweep.cells) units.store(marks.is_active ? c[unit] : 0, as<T>(sweep.cells.at(p.step, row)), unit);
    if (marks.is_cleared) h[unit] = c[unit] = 0;
    units.store(marks.is_cleared ? 0 : new_h * sweep.kept.factor<Real>(row, unit), as<T>(p.operand.at(row)),
                unit);
  });
}

template <class T>
CAULK_KERNEL(kThreads) backward_normed(CAULK_PARAMS BackwardStep p) {
  using Real = Wide<T>;
  follow_stream();
  const rnn::BackwardSweep& sweep = p.sweep;
  const int64_t row = blockIdx.x;
  const BlockRow<T> units{anew(p.shape.hidden), anew(p.shape.padded_hidden)};
  const Marks marks = sweep.time.marks(p.step, row);
  Real* const dh = as<Real>(p.h.at(row));
  Real* const dc = as<Real>(p.c.at(row));
  units.for_each([&](int unit) {
    const auto of_output = [&](const rnn::ConstSequence& given) {
      return marks.is_active && given ? units.load(as<T>(given.at(p.step, row)), unit) : 0;
    };
    const Real through_dropout =
        sweep.kept ? as<Real>(p.dropped.at(row))[unit] * sweep.kept.factor<Real>(row, unit) : 0;
    const Real whole_dc = (marks.is_cleared ? 0 : dc[unit]) + of_output(sweep.dc);
    dh[unit] = (marks.is_cleared ? 0 : dh[unit] + through_dropout) + of_output(sweep.dy);
    dc[unit] = whole_dc;
  });
  const Equations<T> equations(units, p.shape, sweep.norms);
  Real* const scratch = as<Real>(p.product.at(row));
  T* const gate_row = as<T>(sweep.gradients.at(p.step, row));
  if (!marks.is_active) return equations.clear(scratch, gate_row);
  const std::byte* const record = sweep.records.at(p.step, row);
  equations.activate_again(record, Biases<Real>{as<Real>(p.biases.first)}, scratch);
  equations.backward(record, dh, dc, scratch, gate_row,
                     as<Real>(sweep.slot_sums) + row * rnn::NormLayout::kSumRuns * p.shape.padded_hidden);
}

// A thread takes one element of a tensor, and depends on no other.
template <class T>
CAULK_KERNEL(kElementwiseThreads) store_sums(CAULK_PARAMS rnn::NormSums p) {
  follow_stream();
  const rnn::NormSums::Tensor& tensor = p.tensors[blockIdx.y];
  if (tensor.to == nullptr) return;
  for_each_element(tensor.runs, p.hidden, [&](int64_t run, int64_t unit) {
    T& to = static_cast<T*>(tensor.to)[run * p.hidden + unit];
    Wide<T> total = p.accumulates ? widen(to) : 0;
    Wide<T> left = 0;
    for (int64_t row = 0; row < p.rows && p.sums != nullptr; ++row) {
      left += as<Wide<T>>(
          p.sums)[(row * rnn::NormLayout::kSumRuns + tensor.first_run + run) * p.padded_hidden + unit];
      carry(left, total);
    }
    to = narrow<T>(total);
  });
}

template <class T>
NormKernels instantiate() {
  return {early_kernel_of<ForwardStep, forward_normed<T>>(kThreads, sizeof(WaveTotals<Wide<T>>)),
          early_kernel_of<BackwardStep, backward_normed<T>>(kThreads, sizeof(WaveTotals<Wide<T>>)),
          early_kernel_of<rnn::NormSums, store_sums<T>>(kElementwiseThreads)};
}

}  // namespace

NormKernels norm_kernels(Dtype dtype) {
  return with_type(dtype, []<class T>() { return instantiate<T>(); });
}

}  // namespace caulk::gpu
