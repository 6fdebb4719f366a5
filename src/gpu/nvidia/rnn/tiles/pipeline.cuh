// What both passes share: the warps that feed a block's products and announce their results.
//
// Work: a sweep of T steps has T + 1 *rounds*, and in each a block takes its items in order. Every round but
// the first starts with a product, of what the round before *published*. Two warpgroups multiply and apply
// the cell. They either take turns at the items, so that one's cells overlap the other's product, or share
// items of twice the rows, which halves the traffic of weights that cannot stay. A third warpgroup does all
// the waiting: it has a warp that loads the operand, one that loads the weights, and one that announces for
// each of the two.
//
// Data: the operand passes through one ring, and the weights that cannot stay through another. L2's bandwidth
// is the limit, so each of a pair of blocks reads every other slice of the operand for both. A stage is
// therefore empty only when both have given it back.
//
// Synchronisation: an item's rows have a counter. A warpgroup stores its units of a round and tells its
// announcer, who adds one with release. The loader acquires the count of all tiles before it reads that
// round. No block publishes a round before it has multiplied the whole of the last, so the count never mixes
// two, and by then nobody reads the round before that. An item waits only for earlier rounds, and all blocks
// are resident, so the sweep cannot hang. A warpgroup looks at a ring only in its turn, so it is never a lap
// ahead.
#pragma once

#include "gpu/nvidia/rnn/arithmetic.cuh"
#include "gpu/nvidia/rnn/hopper/ring.cuh"
#include "gpu/nvidia/rnn/tiles/kernels.hpp"

namespace caulk::gpu::nvidia::tiles {

// Named barriers, of which each warpgroup has its own.
inline constexpr int kFirstTurnBarrier = 1, kFirstBiasBarrier = 3;

struct alignas(1024) Shared {
  RingBarriers<kMostStages> operand, weights;
  RingBarriers<1> published[kMostHeight], resident;
  alignas(16) float biases[kMostHeight][256];

  CAULK_DEVICE void open(const Tiling& tiling) {
    operand.open(1, kPairBlocks * kWarpgroupWarps * tiling.height);
    weights.open(1, kWarpgroupWarps * tiling.height);
    for (auto& of_warpgroup : published) of_warpgroup.open(kWarpgroupWarps, 1);
    resident.open(1, 1);
    ptx::fence_shared_for_engines();
  }

  [[nodiscard]] CAULK_DEVICE uint32_t at(int offset) const { return ptx::address_of(this) + offset; }
};
static_assert(sizeof(Shared) == kOwnSharedBytes);

// One of a block's items.
struct Item {
  int number, row_group, unit_tile;

  static CAULK_DEVICE Item first(const Tiling& tiling) {
    // The shuffle tells the compiler that a warp's lanes all have the same.
    const auto block = static_cast<int>(blockIdx.x);
    const int row_group = shuffle(block / tiling.unit_tiles, 0, kLanes);
    return {block, row_group, block - row_group * tiling.unit_tiles};
  }

  CAULK_DEVICE void move_on(const Tiling& tiling) {
    const bool wraps = unit_tile + tiling.unit_step >= tiling.unit_tiles;
    number += tiling.blocks;
    row_group += tiling.row_step + (wraps ? 1 : 0);
    unit_tile += tiling.unit_step - (wraps ? tiling.unit_tiles : 0);
  }

  // It counts from the member's first.
  [[nodiscard]] CAULK_DEVICE int first_row(const Tiling& tiling, int tile) const {
    return (row_group * tiling.height + tile) * tiling.tile_rows;
  }
};

template <class Sweep>
CAULK_DEVICE int steps_of(const Params<Sweep>& p) {
  return static_cast<int>(p.layer.sweeps[blockIdx.y].time.steps);
}

template <class Sweep>
CAULK_DEVICE uint32_t* counter_of(const Params<Sweep>& p, const Item& item) {
  return p.counters[blockIdx.y] + item.row_group * kCounterStride;
}

// Calls `body(turn, item)` for each of the block's products.
template <class Sweep, class Body>
CAULK_DEVICE void for_each_product(const Params<Sweep>& p, const Item& first, Body body) {
  CAULK_UNROLL_BY(1)
  for (int turn = 0; turn < steps_of(p); ++turn) {
    CAULK_UNROLL_BY(1)
    for (Item item = first; item.number < p.tiling.items; item.move_on(p.tiling)) body(turn, item);
  }
}

// The items of which a warpgroup has a tile.
class OwnItems {
 public:
  CAULK_DEVICE OwnItems(const Tiling& tiling, Item first, int warpgroup) : tiling_(tiling), first_(first) {
    if (tiling.takes_turns() && warpgroup == 1) first_.move_on(tiling);
  }

  template <class Body>
  CAULK_DEVICE void for_each(Body body) const {
    CAULK_UNROLL_BY(1)
    for (Item item = first_; item.number < tiling_.items; item.move_on(tiling_)) {
      body(item);
      if (tiling_.takes_turns()) item.move_on(tiling_);
    }
  }

 private:
  const Tiling& tiling_;
  Item first_;
};

// Says, for each of an item's stages in order, whether its weights are streamed.
class Spread {
 public:
  CAULK_DEVICE bool streams_next(const Tiling& tiling) {
    const bool streams = owed_ < tiling.streamed_stages;
    owed_ += (streams ? tiling.stages() : 0) - tiling.streamed_stages;
    return streams;
  }

 private:
  int owed_ = 0;  // It is zero again after an item.
};

// A count that has not come after about a minute never will.
CAULK_DEVICE void await_count(const uint32_t* counter, uint32_t count) {
  for (int polls = 0; ptx::read_acquiring(counter) < count; ++polls) {
    if (polls == 1 << 27) __trap();
  }
}

template <class Thread>
CAULK_DEVICE void load_operands(const Params<typename Thread::Sweep>& p, Shared& shared, const Item& first) {
  constexpr int kSliceTerms = kSliceBytes / sizeof(typename Thread::T);
  constexpr int kSlices = slices_of_a_stage(Thread::kColumns);
  const Tiling& tiling = p.tiling;
  const int box_bytes = tiling.box_bytes();
  const uint32_t first_stage = shared.at(kOwnSharedBytes);
  RingCursor ring(shared.operand, tiling.operand_ring.stages);
  for_each_product(p, first, [&](int turn, const Item& item) {
    const int row = item.first_row(tiling, 0);
    const auto load = [&](const Operand& operand, int stages) {
      const int plane = operand.plane(turn);
      CAULK_UNROLL_BY(1)
      for (int slice = 0; slice < stages * kSlices; slice += kSlices, ring.move_on()) {
        ring.wait_until_empty();
        ptx::arrive_expecting_bytes(ring.full(), kSlices * box_bytes);
        const int i = (slice ^ static_cast<int>(blockIdx.x)) & 1;
        if (i < kSlices) {
          ptx::multicast_box(first_stage + (ring.stage() * kSlices + i) * box_bytes, operand.map,
                             {(slice + i) * kSliceTerms, row, plane}, ring.full(), 0b11);
        }
      }
    };
    const Operand& input = p.inputs[blockIdx.y];
    load(input, tiling.input_stages);
    await_count(counter_of(p, item), (turn + 1) * tiling.unit_tiles * tiling.height);
    ptx::fence_global_for_engines();
    load(p.recurrents[blockIdx.y], tiling.recurrent_stages);
    // The blocks that share these rows each call a part of their x for a later step to L2.
    CAULK_UNROLL_BY(1)
    for (int slice = item.unit_tile; slice < tiling.input_stages * kSlices; slice += tiling.unit_tiles)
      ptx::prefetch_box(input.map,
                        {slice * kSliceTerms, row, input.plane(turn + (tiling.takes_turns() ? 1 : 2))});
  });
  // The block must outlast the other's arrivals at its barriers.
  CAULK_UNROLL_BY(1)
  for (int i = 0; i < tiling.operand_ring.stages; ++i, ring.move_on()) ring.wait_until_empty();
}

template <class Thread>
CAULK_DEVICE void load_weights(const Params<typename Thread::Sweep>& p, Shared& shared, const Item& first) {
  constexpr int kBytes = slices_of_a_stage(Thread::kColumns) * Thread::kColumns * kSliceBytes;
  const Tiling& tiling = p.tiling;
  // Calls `load(from)` for each stage that is streamed, or else for each that stays.
  const auto for_each_stage = [&](const Item& item, bool is_streamed, auto load) {
    const std::byte* from = p.layer.weights[blockIdx.y] + int64_t{item.unit_tile} * tiling.stages() * kBytes;
    Spread spread;
    CAULK_UNROLL_BY(1)
    for (int stage = 0; stage < tiling.stages(); ++stage, from += kBytes) {
      if (spread.streams_next(tiling) == is_streamed) load(from);
    }
  };
  const uint32_t arrived = RingCursor(shared.resident, 1).full();
  uint32_t resident = shared.at(tiling.resident_offset());
  ptx::arrive_expecting_bytes(arrived, (tiling.stages() - tiling.streamed_stages) * kBytes);
  for_each_stage(first, false, [&](const std::byte* from) {
    ptx::load_bytes(resident, from, kBytes, arrived);
    resident += kBytes;
  });
  if (tiling.streamed_stages == 0) return;
  const uint32_t first_stage = shared.at(tiling.weight_ring_offset());
  RingCursor ring(shared.weights, tiling.weight_ring.stages);
  for_each_product(p, first, [&](int /*turn*/, const Item& item) {
    for_each_stage(item, true, [&](const std::byte* from) {
      ring.wait_until_empty();
      ptx::arrive_expecting_bytes(ring.full(), kBytes);
      ptx::load_bytes(first_stage + ring.stage() * kBytes, from, kBytes, ring.full());
      ring.move_on();
    });
  });
}

// A release waits until the stores before it have reached L2, which the warpgroup itself has no time for.
template <class Sweep>
CAULK_DEVICE void announce(const Params<Sweep>& p, Shared& shared, const Item& first, int warpgroup) {
  const OwnItems items(p.tiling, first, warpgroup);
  RingCursor published(shared.published[warpgroup], 1);
  CAULK_UNROLL_BY(1)
  for (int turn = 0; turn < steps_of(p); ++turn) {
    items.for_each([&](const Item& item) {
      published.wait_until_full();
      ptx::arrive_if(true, published.empty());
      ptx::count_releasing(counter_of(p, item));
      published.move_on();
    });
  }
}

// A multiplying warpgroup's end of the rings. All its threads call each function alike.
template <class T, int kColumns>
class Multiplier {
 public:
  CAULK_DEVICE Multiplier(const Tiling& tiling, Shared& shared, int warpgroup)
      : tiling_(tiling),
        shared_(shared),
        warpgroup_(warpgroup),
        operand_ring_(
            shared.at(kOwnSharedBytes + (tiling.height - 1) * warpgroup * tiling.tile_rows * kSliceBytes)),
        weight_ring_(shared.at(tiling.weight_ring_offset())),
        operands_(shared.operand, tiling.operand_ring.stages),
        weights_(shared.weights, tiling.weight_ring.stages),
        published_(shared.published[warpgroup], 1) {}

  // Before the first product, and even if there is none: the block must outlast its copies.
  CAULK_DEVICE void await_resident_weights() const { RingCursor(shared_.resident, 1).wait_until_full(); }

  // These three make an item's product. Where turns are taken, a block with an odd number of items gives its
  // first warpgroup both the last and the first.
  CAULK_DEVICE void await_turn(int turn, int item) {
    resident_ = shared_.at(tiling_.resident_offset());
    if (!tiling_.takes_turns() || (item < tiling_.blocks && (turn == 0 || !has_even_items_))) return;
    const bool follows_two = item < 2 * tiling_.blocks && turn > 0 && !has_even_items_;
    CAULK_UNROLL_BY(1)
    for (int i = follows_two ? 0 : 1; i < 2; ++i) {
      operands_.skip(tiling_.operand_ring.item_laps, tiling_.operand_ring.item_rest);
      weights_.skip(tiling_.weight_ring.item_laps, tiling_.weight_ring.item_rest);
    }
    ptx::wait_for_other_warpgroup(kFirstTurnBarrier + warpgroup_);
  }

  CAULK_DEVICE void multiply_input(float (&sums)[kColumns / 2]) {
    multiply(sums, 0, tiling_.input_stages, false);
  }

  CAULK_DEVICE void multiply_recurrent(float (&sums)[kColumns / 2], bool is_last_turn, int item) {
    const bool other_follows = item + tiling_.blocks < tiling_.items || (!is_last_turn && has_even_items_);
    multiply(sums, tiling_.input_stages, tiling_.stages(), tiling_.takes_turns() && other_follows);
  }

  // Once this warp has stored its part of the next operand.
  CAULK_DEVICE void publish() {
    published_.wait_until_empty();
    sync_wave();
    ptx::arrive_if(lane_index() == 0, published_.full());
    published_.move_on();
  }

 private:
  CAULK_DEVICE void multiply(float (&sums)[kColumns / 2], int stage, int end_stage, bool passes_turn) {
    // Were the loop skipped instead, the compiler would move the sums before the last wait, and so serialise.
    if (stage == end_stage) return;
    // A stage is given back one later, so that the tensor cores always have work. Zero is no barrier.
    uint32_t used_operand = 0;
    uint32_t used_weights = 0;
    const auto give_back = [&] {
      ptx::arrive_in_block_if(lane_index() < kPairBlocks && used_operand != 0, used_operand,
                              threadIdx.x % kPairBlocks);
      ptx::arrive_if(lane_index() == 0 && used_weights != 0, used_weights);
    };
    const int box_bytes = tiling_.box_bytes();
    ptx::fence_sums(sums);
    CAULK_UNROLL_BY(1)
    do {
      const bool streams = spread_.streams_next(tiling_);
      const uint32_t a = operand_ring_ + operands_.stage() * kSlices * box_bytes;
      const uint32_t b = streams ? weight_ring_ + weights_.stage() * kWeightBytes : resident_;
      if (streams) weights_.wait_until_full();
      operands_.wait_until_full();
      ptx::begin_products();
      CAULK_UNROLL
      for (int i = 0; i < kSlices; ++i) {
        CAULK_UNROLL
        for (int k = 0; k < kSliceBytes; k += 32) {
          ptx::wgmma<T, kColumns>(sums, ptx::swizzled_rows(a + i * box_bytes, k),
                                  ptx::swizzled_rows(b, i * kColumns * kSliceBytes + k));
        }
      }
      ptx::commit_products();
      ptx::wait_for_products<1>();
      give_back();
      used_operand = operands_.empty();
      used_weights = streams ? weights_.empty() : 0;
      operands_.move_on();
      if (streams) weights_.move_on();
      resident_ += streams ? 0 : kWeightBytes;
    } while (++stage < end_stage);
    if (passes_turn) ptx::pass_for_other_warpgroup(kFirstTurnBarrier + 1 - warpgroup_);
    ptx::wait_for_products<0>();
    ptx::fence_sums(sums);
    give_back();
  }

  static constexpr int kSlices = slices_of_a_stage(kColumns);
  static constexpr int kWeightBytes = kSlices * kColumns * kSliceBytes;

  const Tiling& tiling_;
  Shared& shared_;
  const int warpgroup_;
  const bool has_even_items_ =
      any_in_wave((tiling_.items - 1 - static_cast<int>(blockIdx.x)) / tiling_.blocks % 2 == 1);
  const uint32_t operand_ring_, weight_ring_;
  uint32_t resident_ = 0;  // The next weights that stay lie here.
  Spread spread_;
  RingCursor operands_, weights_, published_;
};

template <class Thread>
__global__ __launch_bounds__(kThreads, 1) void tile_sweep(CAULK_PARAMS Params<typename Thread::Sweep> p) {
  extern __shared__ __align__(1024) std::byte swizzled_memory[];
  auto& shared = *reinterpret_cast<Shared*>(swizzled_memory);
  if (threadIdx.x == 0) shared.open(p.tiling);
  ptx::sync_cluster();
  // The shuffle tells the compiler that a warp's lanes all have the same.
  const int warp = shuffle(warp_index(), 0, kLanes);
  const int role = warp - kMostHeight * kWarpgroupWarps;
  const Item first = Item::first(p.tiling);
  if (role < 0) {
    ptx::take_registers<240>();
    if (warp / kWarpgroupWarps < p.tiling.warpgroups())
      Thread(p, shared, first, warp / kWarpgroupWarps).run();
  } else {
    ptx::give_up_registers<24>();
    if (lane_index() != 0) return;
    if (role < p.tiling.warpgroups()) announce(p, shared, first, role);
    if (role == 2) load_operands<Thread>(p, shared, first);
    if (role == 3) load_weights<Thread>(p, shared, first);
  }
}

}  // namespace caulk::gpu::nvidia::tiles
