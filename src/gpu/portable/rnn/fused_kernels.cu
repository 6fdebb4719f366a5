// Work: a block takes a tile of rows and results, over all the terms. A thread multiplies one square of the
// tile, by every so many terms. Then the threads share out the tile's units.
//
// Data: weights and terms come straight from the caches, four to a load. Partial sums meet in shared memory.
// What a unit carries lies in scratch between launches.
//
// Synchronisation: one barrier, after the partial sums. Terms have two buffers, so no block reads what
// another writes in the same launch.
#include "gpu/portable/rnn/fused_kernels.hpp"

#include "gpu/portable/rnn/unit.cuh"

namespace caulk::gpu {
namespace {

using Four = Pack<float, kSquare>;

struct PartialSums {
  Four of[kSquare][kFusedThreads];  // [row of a square][thread]
};

// A cell is a unit of a row, numbered within the tile.
template <class Unit>
class Tile {
  using T = typename Unit::Element;
  using Carried = typename Unit::Carried;
  static constexpr int kResults = Unit::kResults;
  static constexpr int kUnitsOfASquare = kSquare / kResults;

 public:
  CAULK_DEVICE explicit Tile(const FusedStep<typename Unit::Sweep>& p)
      : p_(p),
        results_(p.shape.padded_hidden * kResults),
        terms_(p.shape.padded_hidden * Unit::kTerms),
        first_row_(static_cast<int>(blockIdx.x / p.tiles_across) * p.tile.rows()),
        first_result_(static_cast<int>(blockIdx.x % p.tiles_across) * p.tile.results()) {}

  CAULK_DEVICE void begin() const {
    for (int cell = thread(); cell < cells(); cell += kFusedThreads) {
      if (exists(cell)) give(cell, unit_of(cell).begin(carried_of(cell)));
    }
  }

  // A thread's first cell is fetched while the product runs.
  CAULK_DEVICE void step() const {
    const bool ends = p_.turn == p_.sweeps[blockIdx.y].time.steps;
    Unit unit;
    typename Unit::Inputs inputs{};
    Carried carried{};
    const auto fetch = [&](int cell) {
      if (!exists(cell)) return;
      unit = unit_of(cell);
      carried = carried_of(cell);
      if (!ends) inputs = unit.fetch(p_.turn);
    };
    fetch(thread());
    multiply();
    sync_block();
    for (int cell = thread(); cell < cells(); cell += kFusedThreads) {
      if (exists(cell)) {
        const auto sums = sums_of(cell);
        if (ends) {
          unit.end(sums, carried);
        } else {
          give(cell, unit.take(p_.turn, inputs, sums, carried));
          carried_of(cell) = carried;
        }
      }
      fetch(cell + kFusedThreads);
    }
  }

 private:
  static CAULK_DEVICE int thread() { return static_cast<int>(threadIdx.x); }
  static CAULK_DEVICE int64_t plane() { return blockIdx.z * gridDim.y + blockIdx.y; }

  [[nodiscard]] CAULK_DEVICE int cells() const { return p_.tile.squares() * kSquare * kUnitsOfASquare; }
  [[nodiscard]] CAULK_DEVICE int tile_row(int cell) const { return cell / kUnitsOfASquare >> p_.tile.width; }
  [[nodiscard]] CAULK_DEVICE int tile_unit(int cell) const {
    return cell & ((kUnitsOfASquare << p_.tile.width) - 1);
  }
  [[nodiscard]] CAULK_DEVICE int row_of(int cell) const { return first_row_ + tile_row(cell); }
  [[nodiscard]] CAULK_DEVICE int index_of(int cell) const {
    return first_result_ / kResults + tile_unit(cell);
  }
  [[nodiscard]] CAULK_DEVICE bool exists(int cell) const {
    return cell < cells() && row_of(cell) < p_.rows && index_of(cell) < p_.shape.padded_hidden;
  }
  [[nodiscard]] CAULK_DEVICE Unit unit_of(int cell) const {
    return {p_, p_.order, p_.first_row + row_of(cell), index_of(cell)};
  }
  [[nodiscard]] CAULK_DEVICE Carried& carried_of(int cell) const {
    const int64_t row = plane() * p_.rows + row_of(cell);
    return rnn::as<Carried>(p_.carried)[row * p_.shape.padded_hidden + index_of(cell)];
  }

  [[nodiscard]] CAULK_DEVICE int64_t first_term_of(int row) const {
    return (plane() * ceil_div(p_.rows, kSquare) + row / kSquare) * terms_;
  }

  CAULK_DEVICE void give(int cell, const typename Unit::Terms& terms) const {
    Four* to = rnn::as<Four>(p_.next_terms) + first_term_of(row_of(cell)) + index_of(cell);
    CAULK_UNROLL
    for (int gate = 0; gate < Unit::kTerms; ++gate, to += p_.shape.padded_hidden)
      to->at[row_of(cell) % kSquare] = terms.at[gate];
  }

  // The rows that a last square has past the batch hold anything, and their sums are never read.
  CAULK_DEVICE void multiply() const {
    constexpr int kInFlight = 8;
    const int square = thread() & (p_.tile.squares() - 1);
    const int row = first_row_ + (square >> p_.tile.width) * kSquare;
    const int result = first_result_ + (square & ((1 << p_.tile.width) - 1)) * kSquare;
    if (row >= p_.rows || result >= results_) return;
    const int parts = kFusedThreads >> (p_.tile.height + p_.tile.width);
    const int part = thread() >> (p_.tile.height + p_.tile.width);
    const Four* next_terms = rnn::as<Four>(p_.terms) + first_term_of(row) + part;
    const T* next_weights = rnn::as<T>(own_weights(p_)) + int64_t{part} * results_ + result;

    Four sums[kSquare] = {};
    CAULK_UNROLL_BY(1)
    for (int left = terms_ - part; left > 0; left -= kInFlight * parts) {
      Four terms[kInFlight] = {};
      Pack<T, kSquare> weights[kInFlight] = {};
      CAULK_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        if (k * parts >= left) continue;
        terms[k] = *next_terms;
        weights[k] = *reinterpret_cast<const Pack<T, kSquare>*>(next_weights);
        next_terms += parts;
        next_weights += int64_t{parts} * results_;
      }
      CAULK_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        CAULK_UNROLL
        for (int i = 0; i < kSquare * kSquare; ++i) {
          float& sum = sums[i / kSquare].at[i % kSquare];
          sum = fmaf(terms[k].at[i / kSquare], widen(weights[k].at[i % kSquare]), sum);
        }
      }
    }
    CAULK_UNROLL
    for (int j = 0; j < kSquare; ++j) shared_memory<PartialSums>().of[j][thread()] = sums[j];
  }

  [[nodiscard]] CAULK_DEVICE typename Unit::Sums sums_of(int cell) const {
    const int row = tile_row(cell);
    const Four* first = &shared_memory<PartialSums>().of[row % kSquare][row / kSquare << p_.tile.width];
    typename Unit::Sums sums{};
    CAULK_UNROLL_BY(8)
    for (int part = 0; part < kFusedThreads >> (p_.tile.height + p_.tile.width); ++part) {
      const auto partial =
          reinterpret_cast<const Pack<float, kResults>*>(first + part * p_.tile.squares())[tile_unit(cell)];
      CAULK_UNROLL
      for (int i = 0; i < Unit::kSums; ++i) sums.at[i] += partial.at[i];
    }
    return sums;
  }

  const FusedStep<typename Unit::Sweep>& p_;
  int results_, terms_;  // of a row
  int first_row_, first_result_;
};

template <class Unit>
CAULK_KERNEL(kFusedThreads, 2) fused_step(CAULK_PARAMS FusedStep<typename Unit::Sweep> given) {
  const auto& p = read_anew(given);
  const Tile<Unit> tile(p);
  follow_stream();
  if (p.turn < 0) return tile.begin();
  // One direction may have fewer steps than the other.
  if (p.turn <= p.sweeps[blockIdx.y].time.steps) tile.step();
}

template <class Unit>
FusedKernel<typename Unit::Sweep> step_kernel() {
  return {
      early_kernel_of<FusedStep<typename Unit::Sweep>, fused_step<Unit>>(kFusedThreads, sizeof(PartialSums)),
      Unit::kTerms, Unit::kResults, sizeof(typename Unit::Carried)};
}

template <class T, CellKind kKind>
FusedKernels instantiate() {
  return {step_kernel<ForwardUnit<T, kKind>>(), step_kernel<BackwardUnit<T, kKind>>()};
}

}  // namespace

FusedKernels fused_kernels(Dtype dtype, CellKind cell) {
  return with_unit(dtype, cell, []<class T, CellKind kKind>() { return instantiate<T, kKind>(); });
}

}  // namespace caulk::gpu
