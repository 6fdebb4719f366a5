// The backward sweep with resident weights.
//
// Work: a block owns some units, and finds the gradients of their slots. Those are the terms of its product, whose
// results are its share of the gradient of all of h. In a single block the share is the whole, and a thread owns
// the two units that its results belong to. In a cluster a thread owns one unit, and every block sends it a share:
// half the bytes that sending the slots' gradients to every block would take.
//
// Data: weights stay in registers, with any excess in shared memory. The gradients of the states stay with their
// thread, and shares travel, in fp32. Records and dy are fetched some steps ahead.
//
// Synchronisation: the operand has two buffers, and one block barrier an item lies between writing and reading
// one. That barrier also follows every read of the last shares, as a Mailbox requires.
#pragma once

#include <type_traits>

#include "gpu/nvidia/rnn/mailbox.cuh"
#include "gpu/nvidia/rnn/team.cuh"

namespace caulk::gpu::nvidia {

// In a single block, each result is already in the thread that needs it.
template <class Team>
struct BlockShares {
  struct Shared {};
  float results[1][2][Team::kRows] = {};

  CAULK_DEVICE explicit BlockShares(Shared& /*shared*/) {}
  CAULK_DEVICE void open(int /*tiles*/) {}

  template <class Weights, class Terms>
  CAULK_DEVICE void multiply(const Weights& weights, const Terms& terms, int /*number*/, int /*tile*/) {
    CAULK_UNROLL
    for (int i = 0; i < 2 * Team::kRows; ++i) results[0][i % 2][i / 2] = 0;
    weights.template multiply<typename Team::T>(terms, 0, results);
  }

  CAULK_DEVICE void receive(int /*number*/, int /*tile*/, float (&dh)[2 * Team::kRows]) const {
    CAULK_UNROLL
    for (int cell = 0; cell < 2 * Team::kRows; ++cell) dh[cell] = results[0][cell / Team::kRows][cell % Team::kRows];
  }

  CAULK_DEVICE void close() {}
};

template <class Team, int kMaxTiles>
struct ClusterShares {
  static constexpr int kRows = Team::kRows;
  static constexpr int kWarps = Team::kBlockUnits / 8;
  static constexpr int kBands = Team::kBlocks / 2;
  // [how many blocks before the receiver the sender is][receiving thread]
  struct Shares {
    Pack<float, kRows> at[Team::kBlocks][kWarps * kLanes];
  };
  using Shared = Mailbox<Shares, kMaxTiles>;
  Shared& mailbox;

  CAULK_DEVICE explicit ClusterShares(Shared& shared) : mailbox(shared) {}

  // The first step has nothing after it, so its shares are zero.
  CAULK_DEVICE void open(int tiles) {
    mailbox.open(tiles);
    const float zeros[kBands][2][kRows] = {};
    for (int tile = 0; tile < tiles; ++tile) send(zeros, 0, 0, tile);
  }

  // Two bands at a time, so that the first are on their way while the rest are computed.
  template <class Weights, class Terms>
  CAULK_DEVICE void multiply(const Weights& weights, const Terms& terms, int number, int tile) {
    CAULK_UNROLL
    for (int band = 0; band + 2 <= kBands; band += 2) multiply_some<2>(weights, terms, band, number, tile);
    if constexpr (kBands % 2 == 1) multiply_some<1>(weights, terms, kBands - 1, number, tile);
    mailbox.expect_after(number - 1, tile);
  }

  CAULK_DEVICE void receive(int number, int tile, float (&dh)[kRows]) {
    const Shares& shares = mailbox.receive(number, tile);
    Pack<float, kRows> sums[2] = {shares.at[0][threadIdx.x], shares.at[1][threadIdx.x]};
    CAULK_UNROLL
    for (int sender = 2; sender < Team::kBlocks; ++sender) {
      const Pack<float, kRows> share = shares.at[sender][threadIdx.x];
      CAULK_UNROLL
      for (int j = 0; j < kRows; ++j) sums[sender % 2].at[j] += share.at[j];
    }
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) dh[j] = sums[0].at[j] + sums[1].at[j];
  }

  CAULK_DEVICE void close() { mailbox.close(); }

 private:
  template <int kCount, class Weights, class Terms>
  CAULK_DEVICE void multiply_some(const Weights& weights, const Terms& terms, int first_band, int number, int tile) {
    float results[kCount][2][kRows] = {};
    weights.template multiply<typename Team::T>(terms, first_band, results);
    send(results, first_band, number, tile);
  }

  // Half a band is the 8 units of one warp, whose lanes own them as this warp's lanes hold them.
  template <int kCount>
  CAULK_DEVICE void send(const float (&results)[kCount][2][kRows], int first_band, int number, int tile) {
    CAULK_UNROLL
    for (int i = 0; i < 2 * kCount; ++i) {
      const unsigned owner = (warp_index() * kBands + first_band) * 2 + i;  // in warps from this block's first
      const unsigned distance = owner / kWarps;
      mailbox.send(number, tile, (Team::rank() + distance) % Team::kBlocks,
                   &mailbox.message(number, tile).at[distance][owner % kWarps * kLanes + lane_index()],
                   results[i / 2][i % 2]);
    }
  }
};

template <class Team>
class BackwardThread {
  using T = typename Team::T;
  using Cell = typename Team::Cell;
  using State = typename Cell::State;
  using Slots = typename Cell::Slots;
  using PackedSlots = typename Team::PackedSlots;
  // The one part of the previous state that the cell's slopes need, if any.
  using Recorded = std::conditional_t<Cell::kHasC, float, T>;
  static constexpr bool kReadsState = Cell::kHasC || Cell::kReadsH;
  static constexpr int kRows = Team::kRows;
  static constexpr int kThreadUnits = Team::kIsCluster ? 1 : 2;
  static constexpr int kCells = kThreadUnits * kRows;  // unit by unit

 public:
  using Sweep = rnn::BackwardSweep;
  static constexpr int kWarps = Team::kBlockUnits / (8 * kThreadUnits);
  static constexpr int kThreads = kWarps * kLanes;
  // Shares fill shared memory: 64 bytes a tile for each unit of the team.
  static constexpr int kMaxTiles = !Team::kTakesTiles ? 1 : Team::kUnits <= 384 ? 4 : 2;
  static constexpr int kBands = Team::kUnits / 16 / kWarps;
  static constexpr int kSpans = Team::kBlockUnits / 8;
  static constexpr FragmentOrder kOrder{true, kRows, Team::kBlocks, kWarps, kBands, kSpans};

 private:
  static constexpr int kDepth = feed_depth(kThreads * kCells);
  using Weights = ResidentWeights<kBands, kSpans, kThreads, 42>;
  using States = TileStates<State, kMaxTiles, kCells, kThreads>;
  using Shares = std::conditional_t<Team::kIsCluster, ClusterShares<Team, kMaxTiles>, BlockShares<Team>>;
  using Terms = Operand<kSpans, kRows>;
  // For each cell, an entry for its slots, and one for its recorded state and its dy.
  using Inputs = Feed<kDepth, 2 * kCells, kThreads>;

 public:
  struct Shared {
    Terms terms[2];
    typename Shares::Shared shares;
    typename Weights::Shared weights;
    typename States::Shared states;
    typename Inputs::Shared inputs;
    Schedule<Team, kMaxTiles, kDepth + 1> schedule;
  };

  CAULK_DEVICE BackwardThread(const SweepParams<Sweep>& p, Shared& shared)
      : sweep_(p.sweeps[blockIdx.y]),
        shape_(p.shape),
        shared_(shared),
        rows_(p),
        steps_(ptx::pinned(static_cast<int>(sweep_.time.steps))),
        first_unit_(Team::rank() * Team::kBlockUnits + warp_index() * 8 * kThreadUnits + lane_group()),
        weights_(p.fragments[blockIdx.y], Team::rank() * kWarps + warp_index(), shared.weights),
        carried_(shared.states),
        shares_(shared.shares),
        inputs_(shared.inputs) {
    CAULK_UNROLL
    for (int u = 0; u < kThreadUnits; ++u) is_unit_[u] = ItemFlags::mask_of(first_unit_ + 8 * u < shape_.hidden);
  }

  CAULK_DEVICE void run() {
    shared_.schedule.fill(sweep_.time, rows_, true);
    for (int item = 0; item < kDepth; ++item) request_inputs(item);
    for (int tile = 0; tile < rows_.tiles; ++tile) begin(tile);
    shares_.open(rows_.tiles);
    prepare(0);
    for (Position position; position.steps_done < steps_;) {
      const ItemFlags flags = shared_.schedule.of(position.item);
      retreat(position, flags);
      position.advance<Team>(flags);
      prepare(position.item);
    }
    for (int tile = 0; tile < rows_.tiles; ++tile) end(tile);
    shares_.close();
  }

 private:
  CAULK_DEVICE int unit_of(int cell) const { return first_unit_ + cell / kRows * 8; }
  CAULK_DEVICE int row_of(int tile, int cell) const { return rows_.row(tile, cell % kRows); }

  template <class Value, class Byte>
  static CAULK_DEVICE Byte* place_of(const Walker<Team, Byte>& walker, int cell) {
    return walker.row(cell % kRows) + cell / kRows * 8 * sizeof(Value);
  }

  template <class Value>
  CAULK_DEVICE Walker<Team, const std::byte> walk(const rnn::ConstSequence& input, int offset) const {
    return {input, rows_, offset + Inputs::template offset_in_row<Value>(first_unit_), steps_ - 1, -1};
  }

  // A padded step's inputs may hold anything, so they are not read. Its gradients then come out as zero.
  CAULK_DEVICE void request_inputs(int item) {
    const ItemFlags flags = shared_.schedule.of(item);
    CAULK_UNROLL
    for (int cell = 0; cell < kCells; ++cell) {
      const bool reads = flags.only_if(is_unit_[cell / kRows]).is_active(cell % kRows);
      inputs_.template request<PackedSlots>(2 * cell, 0, place_of<PackedSlots>(slots_, cell), reads);
      if constexpr (kReadsState) inputs_.template request<Recorded>(2 * cell + 1, 0, place_of<Recorded>(recorded_, cell), reads);
      inputs_.template request<T>(2 * cell + 1, 1, place_of<T>(dy_, cell), reads && has_dy_ != 0);
    }
    inputs_.move_on();
    slots_.advance(flags);
    recorded_.advance(flags);
    dy_.advance(flags);
  }

  // All of an item that need not wait for the gradient.
  CAULK_DEVICE void prepare(int item) {
    inputs_.wait();
    CAULK_UNROLL
    for (int cell = 0; cell < kCells; ++cell) {
      const auto packed = inputs_.template take<PackedSlots>(2 * cell, 0, first_unit_);
      Slots slots;
      CAULK_UNROLL
      for (int s = 0; s < Cell::kSlots; ++s) slots.at[s] = widen(packed.at[s]);
      const float recorded = kReadsState ? widen(inputs_.template take<Recorded>(2 * cell + 1, 0, first_unit_)) : 0;
      slopes_[cell] = Cell::slopes(slots, {recorded, recorded});
      dy_values_[cell] = widen(inputs_.template take<T>(2 * cell + 1, 1, first_unit_));
    }
    request_inputs(item + kDepth);
  }

  CAULK_DEVICE void begin(int tile) {
    CAULK_UNROLL
    for (int cell = 0; cell < kCells; ++cell) {
      const int row = row_of(tile, cell);
      carried_.set(tile, cell, load_states<Team>(sweep_.from, shape_.hidden, row, unit_of(cell), row < rows_.batch));
    }
  }

  CAULK_DEVICE void retreat(const Position& position, ItemFlags flags) {
    const auto [item, tile, steps_done] = position;
    float dh[kCells];
    shares_.receive(steps_done, tile, dh);
    Slots gradients[kCells];
    CAULK_UNROLL
    for (int cell = 0; cell < kCells; ++cell) {
      State incoming = carried_.get(tile, cell);
      incoming.h += dh[cell];
      const State passed = flags.passes(cell % kRows) ? incoming : State{};
      const auto result = Cell::retreat(slopes_[cell], {passed.h + dy_values_[cell], passed.c});
      gradients[cell] = result.slots;
      carried_.set(tile, cell, flags.is_active(cell % kRows) ? result.previous : incoming);
    }

    Terms& terms = shared_.terms[item & 1];
    write_terms(gradients, terms);
    sync_block();
    shares_.multiply(weights_, terms, steps_done + 1, tile);

    CAULK_UNROLL
    for (int cell = 0; cell < kCells; ++cell) {
      ptx::store_if(flags.only_if(is_column_).exists(cell % kRows), place_of<PackedSlots>(gradients_, cell),
                    pack_slots<Team>(gradients[cell]));
      CAULK_UNROLL
      for (int s = 0; s < Cell::kSlots; ++s) sums_[cell / kRows].at[s] += gradients[cell].at[s];
    }
    gradients_.advance(flags);
  }

  // Slot s of a span's unit g is term `8 (s / 2) + g` of half `s % 2`. Slots that the cell lacks are zero.
  CAULK_DEVICE void write_terms(const Slots (&gradients)[kCells], Terms& terms) const {
    CAULK_UNROLL
    for (int u = 0; u < kThreadUnits; ++u) {
      const auto slot = [&](int s, int j) { return s < Cell::kSlots ? gradients[u * kRows + j].at[s % Cell::kSlots] : 0; };
      auto* words = &terms.words[(warp_index() * kThreadUnits + u) * kRows * 16 + lane_group()];
      CAULK_UNROLL
      for (int s = 0; s < 4; s += 2 / kRows) {
        words[s % 2 * 16 + s / 2 * 8][lane_place()] =
            ptx::pack_pair<T>(slot(s, 0), kRows == 2 ? slot(s, kRows - 1) : slot(s + 1, 0));
      }
    }
  }

  // A thread's sums cover all its rows, and go to the first of them.
  CAULK_DEVICE void end(int tile) {
    float dh[kCells];
    shares_.receive(steps_, tile, dh);
    CAULK_UNROLL
    for (int cell = 0; cell < kCells; ++cell) {
      const int row = row_of(tile, cell);
      if (row >= rows_.batch || unit_of(cell) >= shape_.padded_hidden) continue;
      State state = carried_.get(tile, cell);
      state.h += dh[cell];
      store_states<Team>(sweep_.time.is_cut(0, row) ? State{} : state, sweep_.to, shape_.hidden, row, unit_of(cell));

      const int64_t index = int64_t{row} * shape_.padded_hidden + unit_of(cell);
      Slots sums = sweep_.adds_to_slot_sums ? load_slots<float, Cell>(sweep_.slot_sums, index) : Slots{};
      CAULK_UNROLL
      for (int s = 0; s < Cell::kSlots; ++s) sums.at[s] += tile == 0 && cell % kRows == 0 ? sums_[cell / kRows].at[s] : 0;
      store_slots<float, Cell>(sums, sweep_.slot_sums, index);
    }
  }

  const Sweep& sweep_;
  const rnn::CellShape& shape_;
  Shared& shared_;
  const TeamRows<Team> rows_;
  const int steps_;
  const int first_unit_;
  const Weights weights_;
  States carried_;
  Shares shares_;
  Inputs inputs_;
  typename Cell::Slopes slopes_[kCells];
  float dy_values_[kCells];
  Slots sums_[kThreadUnits] = {};

  uint32_t is_unit_[kThreadUnits];
  const uint32_t is_column_ = ItemFlags::mask_of(first_unit_ < shape_.padded_hidden);
  const uint32_t has_dy_ = ItemFlags::mask_of(static_cast<bool>(sweep_.dy));
  Walker<Team, const std::byte> slots_ = walk<PackedSlots>(sweep_.slots, 0);
  Walker<Team, const std::byte> recorded_ =
      walk<Recorded>(sweep_.records, Cell::kHasC ? shape_.record_c_offset : shape_.record_h_offset);
  Walker<Team, const std::byte> dy_ = walk<T>(sweep_.dy, 0);
  Walker<Team, std::byte> gradients_{sweep_.gradients, rows_, first_unit_ * static_cast<int>(sizeof(PackedSlots)), steps_ - 1, -1};
};

}  // namespace caulk::gpu::nvidia
