// What a tall team's warps share, and the warpgroup that serves the others. forward.cuh has the whole design.
#pragma once

#include <type_traits>

#include "gpu/nvidia/rnn/arithmetic.cuh"
#include "gpu/nvidia/rnn/hopper/ring.cuh"
#include "gpu/nvidia/rnn/tall/kernels.hpp"

namespace caulk::gpu::nvidia::tall {

// One lane arrives for its warp, after a barrier of the warp. racecheck does not follow that chain, so for it
// all do.
#if CAULK_FOR_RACECHECK
inline constexpr int kArrivingLanes = kLanes;
#else
inline constexpr int kArrivingLanes = 1;
#endif

CAULK_DEVICE void arrive_as_warp(uint32_t barrier) {
  sync_wave();
  ptx::arrive_if(kArrivingLanes == kLanes || lane_index() == 0, barrier);
}

template <Precision kPrecision, CellKind kKind, int kUnitCount, int kBlockCount, int kRowCount,
          int kSliceCount>
struct TallTeam {
  using T = typename Arithmetic<kPrecision>::T;
  using Step = gpu::Step<kKind, typename Arithmetic<kPrecision>::Math>;
  static constexpr int kUnits = kUnitCount, kBlocks = kBlockCount, kRows = kRowCount;
  static constexpr int kRegisterSlices = kSliceCount;
  static constexpr int kBlockUnits = kUnits / kBlocks;
  static constexpr int kWarpgroups = kBlockUnits / kPartUnits;
  static constexpr int kThreads = (kWarpgroups + 1) * kWarpgroupThreads;
  static constexpr int kStoringWarps = 2;
  static constexpr int kBoxBytes = kRows * kSliceBytes;
  static_assert(sizeof(T) == 2 && Step::kSlots == 4);
  static_assert(kWarpgroups * kPartUnits * kBlocks == kUnits && kUnits % (2 * kSliceTerms) == 0);
  static_assert(kRows % 8 == 0 && kRows <= 2 * kLanes);

  static constexpr uint32_t kPlainRows = (StepFlags::kActive | StepFlags::kPasses) * 011111111;

  // A block's units, as [eight units][row].
  struct Outputs {
    Pack<T, 8> at[kBlockUnits / 8][kRows];

    CAULK_DEVICE T& of(unsigned unit, int row) { return at[unit / 8][row].at[unit % 8]; }
  };

  struct alignas(1024) Shared {
    Outputs h[2][kBlocks];
    Outputs y;
    StepFlags marks[8];                                       // Each has every eighth row, as a thread does.
    std::uint8_t undropped[kWarpgroups * kWarpgroupThreads];  // Each has a bit for each of a thread's cells.
    RingBarriers<kMostInputStages> x;
    RingBarriers<1> published;
    uint64_t h_arrivals[2], weights_arrival;

    CAULK_DEVICE uint32_t h_arrived(int turn) const { return ptx::address_of(&h_arrivals[turn & 1]); }
    CAULK_DEVICE uint32_t weights_arrived() const { return ptx::address_of(&weights_arrival); }

    CAULK_DEVICE uint32_t x_stage(const Params& p, int stage) const {
      return ptx::address_of(this + 1) + stage * p.input_slices * kBoxBytes;
    }
    CAULK_DEVICE uint32_t weights(const Params& p, int warpgroup) const {
      return x_stage(p, p.input_stages) + warpgroup * (p.input_slices - kRegisterSlices) * kPartSliceBytes;
    }
    CAULK_DEVICE Outputs& cells(const Params& p) {
      return *reinterpret_cast<Outputs*>(reinterpret_cast<std::byte*>(this) + p.cells_offset);
    }
    // It has a box for each warpgroup.
    CAULK_DEVICE uint32_t record(const Params& p, int part, int warpgroup) const {
      return ptx::address_of(this) + p.record_offsets[part] +
             warpgroup * kRows * kPartUnits * unit_bytes(part);
    }

    // By one thread, with a barrier of the cluster to follow.
    CAULK_DEVICE void open() {
      x.open(1, kWarpgroups * kWarpgroupWarps);
      published.open(kWarpgroups * kWarpgroupWarps * kArrivingLanes, kStoringWarps * kArrivingLanes + 1);
      for (const uint32_t barrier : {h_arrived(0), h_arrived(1), weights_arrived()})
        ptx::init_barrier(barrier, 1);
      ptx::fence_shared_for_engines();
    }
  };

  static CAULK_DEVICE int rank() { return static_cast<int>(blockIdx.x % kBlocks); }
  static CAULK_DEVICE const rnn::ForwardSweep& sweep(const Params& p) { return p.layer.sweeps[blockIdx.y]; }
  static CAULK_DEVICE int steps(const Params& p) { return static_cast<int>(sweep(p).time.steps); }
  static CAULK_DEVICE const std::byte* weights(const Params& p, int warpgroup) {
    return p.layer.weights[blockIdx.y] + (rank() * kWarpgroups + warpgroup) * p.order.tile_bytes();
  }

  // Rows count from the tile's first, and places among all members' rows.
  static CAULK_DEVICE int first_row() { return static_cast<int>(blockIdx.x / kBlocks) * kRows; }
  static CAULK_DEVICE int rows(const Params& p) { return min(p.layer.batch - first_row(), kRows); }
  static CAULK_DEVICE uint32_t place(const Params& p, int row) { return p.first_row + first_row() + row; }
};

// By one thread.
template <class Team>
CAULK_DEVICE void load_inputs(const Params& p, typename Team::Shared& shared) {
  constexpr int kPrefetchSteps = 2;
  const int bytes = (p.input_slices - Team::kRegisterSlices) * kPartSliceBytes;
  ptx::arrive_expecting_bytes(shared.weights_arrived(), Team::kWarpgroups * bytes);
  CAULK_UNROLL_BY(1)
  for (int i = 0; i < Team::kWarpgroups && bytes > 0; ++i) {
    ptx::load_bytes(shared.weights(p, i), Team::weights(p, i) + Team::kRegisterSlices * kPartSliceBytes,
                    bytes, shared.weights_arrived());
  }
  const Operand& x = p.inputs[blockIdx.y];
  const int row = Team::first_row();
  RingCursor ring(shared.x, p.input_stages);
  CAULK_UNROLL_BY(1)
  for (int step = 0; step < Team::steps(p); ++step, ring.move_on()) {
    const uint32_t stage = shared.x_stage(p, ring.stage());
    const int plane = x.plane(step);
    ring.wait_until_empty();
    ptx::arrive_expecting_bytes(ring.full(), p.input_slices * Team::kBoxBytes);
    CAULK_UNROLL_BY(1)
    for (int slice = 0; slice < p.input_slices; ++slice)
      ptx::load_box(stage + slice * Team::kBoxBytes, x.map, {slice * kSliceTerms, row, plane}, ring.full());
    CAULK_UNROLL_BY(1)
    for (int slice = Team::rank(); slice < p.input_slices; slice += Team::kBlocks)
      ptx::prefetch_box(x.map, {slice * kSliceTerms, row, x.plane(step + kPrefetchSteps)});
  }
}

template <class Team>
CAULK_DEVICE void send_h(const Params& p, typename Team::Shared& shared, int turn) {
  constexpr int kBytes = sizeof(typename Team::Outputs);
  const uint32_t own = ptx::address_of(&shared.h[turn & 1][Team::rank()]);
  const uint32_t arrived = shared.h_arrived(turn);
  if constexpr (sends_through_l2(Team::kBlocks)) {
    const unsigned team = (blockIdx.y * gridDim.x + blockIdx.x) / Team::kBlocks;
    auto* const in_l2 = &rnn::as<decltype(shared.h)>(p.exchange)[team][turn & 1][Team::rank()];
    ptx::store_bytes_and_wait(in_l2, own, kBytes);
    ptx::multicast_bytes(own, in_l2, kBytes, arrived, ((1U << Team::kBlocks) - 1) ^ 1U << Team::rank());
  } else {
    const int other = Team::rank() ^ 1;
    ptx::send_bytes(ptx::in_block(own, other), own, kBytes, ptx::in_block(arrived, other));
  }
  ptx::arrive_expecting_bytes(arrived, (Team::kBlocks - 1) * kBytes);
}

template <class Team>
CAULK_DEVICE void store_records(const Params& p, const typename Team::Shared& shared, int step) {
  CAULK_UNROLL
  for (int part = 0; part < kRecordParts; ++part) {
    if (p.record_offsets[part] == 0) continue;
    const Operand& array = p.records[blockIdx.y][part];
    CAULK_UNROLL
    for (int i = 0; i < Team::kWarpgroups; ++i) {
      // The maps count in 16-bit elements.
      const int column = (Team::rank() * Team::kWarpgroups + i) * kPartUnits * unit_bytes(part) / 2;
      ptx::store_box(array.map, {column, Team::first_row(), array.plane(step)}, shared.record(p, part, i));
    }
  }
  ptx::wait_for_boxes_to_leave();
}

// By one thread. h goes first, so that it does not queue behind the records.
template <class Team>
CAULK_DEVICE void send_outputs(const Params& p, typename Team::Shared& shared) {
  RingCursor published(shared.published, 1);
  CAULK_UNROLL_BY(1)
  for (int turn = 0; turn <= Team::steps(p); ++turn, published.move_on()) {
    published.wait_until_full();
    if (turn < Team::steps(p)) send_h<Team>(p, shared, turn);
    if (turn > 0 && p.record_offsets[kRecordedH] != 0) store_records<Team>(p, shared, turn - 1);
    ptx::arrive_if(true, published.empty());
  }
}

// A thread of the warps that store y and c, which may be too misaligned for the copy engine, and look up the
// marks.
template <class Team>
class Storer {
  using T = typename Team::T;
  static constexpr int kRowLanes = 2;
  static constexpr int kRowsAtOnce = Team::kStoringWarps * kLanes / kRowLanes;

 public:
  CAULK_DEVICE Storer(const Params& p, typename Team::Shared& shared)
      : p_(p),
        sweep_(Team::sweep(p)),
        shared_(shared),
        thread_(threadIdx.x % (Team::kStoringWarps * kLanes)) {}

  CAULK_DEVICE void run() const {
    RingCursor published(shared_.published, 1);
    CAULK_UNROLL_BY(1)
    for (int turn = 0; turn <= Team::steps(p_); ++turn, published.move_on()) {
      const StepFlags marks = turn < Team::steps(p_) ? marks_of(turn) : StepFlags{};
      published.wait_until_full();
      if (thread_ < 8) shared_.marks[thread_] = marks;
      CAULK_UNROLL
      for (int first = 0; first < Team::kRows; first += kRowsAtOnce) {
        const int row = first + static_cast<int>(in_register(thread_) / kRowLanes);
        if (turn == 0 || row >= Team::rows(p_)) continue;
        store(shared_.y, sweep_.y, turn - 1, row);
        if (Team::Step::kHasC && sweep_.cells) store(shared_.cells(p_), sweep_.cells, turn - 1, row);
      }
      arrive_as_warp(published.empty());
    }
  }

 private:
  // Each lane looks up one row, or two.
  [[nodiscard]] CAULK_DEVICE StepFlags marks_of(uint32_t step) const {
    if (sweep_.time.is_plain()) return {Team::kPlainRows};
    uint32_t bits = 0;
    CAULK_UNROLL_BY(1)
    for (auto row = static_cast<int>(in_register(thread_) % kLanes); row < Team::rows(p_); row += kLanes)
      bits |= StepFlags::bits_of(sweep_.time.marks(step, Team::place(p_, row)), row / 8);
    bits |= shuffle_xor(bits, 8);
    return {bits | shuffle_xor(bits, 16)};
  }

  CAULK_DEVICE void store(typename Team::Outputs& from, const rnn::Sequence& to, uint32_t step,
                          int row) const {
    T* const y = rnn::as<T>(to.at(step, Team::place(p_, row))) + Team::rank() * Team::kBlockUnits;
    const int units = min(p_.layer.shape.hidden - Team::rank() * Team::kBlockUnits, Team::kBlockUnits);
    // These warps have no registers in which to keep their places.
    const auto lane = static_cast<int>(in_register(thread_) % kRowLanes);
    if ((reinterpret_cast<std::uintptr_t>(y) | units * sizeof(T)) % 16 == 0) {
      CAULK_UNROLL
      for (int piece = 0; piece < Team::kBlockUnits / 8; piece += kRowLanes) {
        if (8 * (piece + lane) < units)
          reinterpret_cast<uint4*>(y)[piece + lane] =
              reinterpret_cast<const uint4&>(from.at[piece + lane][row]);
      }
      return;
    }
    // Neighbouring lanes take neighbouring units, so that a sector is written by as few stores as can be.
    CAULK_UNROLL_BY(4)
    for (int unit = lane; unit < units; unit += kRowLanes) y[unit] = from.of(unit, row);
  }

  const Params& p_;
  const rnn::ForwardSweep& sweep_;
  typename Team::Shared& shared_;
  const unsigned thread_;
};

}  // namespace caulk::gpu::nvidia::tall
