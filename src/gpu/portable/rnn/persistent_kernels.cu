// Work: a block takes a few rows through every step, and never waits for another. All its threads share the
// product. Then a thread takes one unit of one row, if there are that many.
//
// Data: the weights stay in registers, in fp32, with any excess in shared memory. What a unit carries stays
// in its thread's registers, and its inputs are fetched a step ahead.
//
// Synchronisation: two barriers a step. One lies between the units' writing terms and the product's reading
// them, and the other between the product's writing sums and the units' reading them. Each also keeps the
// other array from being overwritten while it is still read.
#include "gpu/portable/rnn/persistent_kernels.hpp"

#include "gpu/portable/rnn/resident_product.cuh"
#include "gpu/portable/rnn/unit.cuh"

namespace caulk::gpu {
namespace {

// Results are numbered by unit, and terms by gate.
template <class Unit, int kUnits, int kThreads>
using ProductOf = ResidentProduct<kUnits * Unit::kSums, kUnits * Unit::kTerms, kThreads / kUnits, kThreads>;

// A thread's results are one run of four in the packed weights.
template <class Unit, int kUnits, class Product>
CAULK_DEVICE typename Product::Span load_span(const LayerSweeps<typename Unit::Sweep>& p, int group,
                                              int term) {
  using Run = Pack<typename Unit::Element, 4>;
  const int padded = p.shape.padded_hidden;
  const int pitch = padded * Unit::kResults / 4;
  typename Product::Span span{};
  if (group >= pitch || term % kUnits >= padded) return span;
  const Run* first = rnn::as<Run>(own_weights(p)) + (term / kUnits * padded + term % kUnits) * pitch + group;
  CAULK_UNROLL
  for (int k = 0; k < kSpanTerms; ++k) {
    const Run run = first[k * pitch];
    CAULK_UNROLL
    for (int i = 0; i < Product::kWidth; ++i) span.lines[i].at[k] = widen(run.at[i]);
  }
  return span;
}

template <class Unit, int kUnits, int kThreads>
CAULK_KERNEL(kThreads, 1) persistent_sweep(CAULK_PARAMS PersistentSweeps<typename Unit::Sweep> p) {
  using Product = ProductOf<Unit, kUnits, kThreads>;
  const Product product(shared_memory<typename Product::Shared>(), [&](int group, int term) {
    return load_span<Unit, kUnits, Product>(p, group, term);
  });
  const auto place = static_cast<int>(threadIdx.x / kUnits);
  const auto index = static_cast<int>(threadIdx.x % kUnits);
  const int64_t row = int64_t{blockIdx.x} * p.block_rows + place;
  const bool has_unit = place < p.block_rows && row < p.batch && index < p.shape.padded_hidden;
  const Unit unit(p, kPersistentOrder, has_unit ? static_cast<int>(row) : 0, has_unit ? index : 0);
  const auto give = [&](const typename Unit::Terms& terms) {
    CAULK_UNROLL
    for (int gate = 0; gate < Unit::kTerms; ++gate)
      product.term(place, gate * kUnits + index) = terms.at[gate];
  };

  typename Unit::Carried carried{};
  typename Unit::Inputs inputs{};
  const auto turns = static_cast<int>(p.sweeps[blockIdx.y].time.steps);
  give(has_unit ? unit.begin(carried) : typename Unit::Terms{});
  if (has_unit && turns > 0) inputs = unit.fetch(0);
  CAULK_UNROLL_BY(1)
  for (int turn = 0; turn <= turns; ++turn) {
    sync_block();
    if (p.block_rows == 1) {
      product.template multiply<1>();
    } else {
      product.template multiply<kThreads / kUnits>();
    }
    sync_block();
    if (!has_unit || turn == turns) continue;
    give(unit.take(turn, inputs, product.template results<Unit::kSums>(place, index), carried));
    if (turn + 1 < turns) inputs = unit.fetch(turn + 1);
  }
  if (has_unit) unit.end(product.template results<Unit::kSums>(place, index), carried);
}

template <class Unit, int kUnits, int kThreads>
auto sweep_kernel() {
  return kernel_of<PersistentSweeps<typename Unit::Sweep>, persistent_sweep<Unit, kUnits, kThreads>>(
      kThreads, sizeof(typename ProductOf<Unit, kUnits, kThreads>::Shared));
}

template <class T, CellKind kKind, int kUnits, int kThreads>
PersistentKernels instantiate() {
  return {sweep_kernel<ForwardUnit<T, kKind>, kUnits, kThreads>(),
          sweep_kernel<BackwardUnit<T, kKind>, kUnits, kThreads>(), kThreads / kUnits};
}

}  // namespace

PersistentKernels persistent_kernels(Dtype dtype, CellKind cell, int64_t hidden) {
  return with_unit(dtype, cell, [hidden]<class T, CellKind kKind>() {
    constexpr int kMost = most_persistent_units(kKind);
    return hidden <= kMost / 2 ? instantiate<T, kKind, kMost / 2, 256>()
                               : instantiate<T, kKind, kMost, 512>();
  });
}

}  // namespace caulk::gpu
