// The forward sweep with resident weights.
//
// Work: a warp owns 8 units. Their slots are the results of its product, so a thread ends up with every slot of
// one unit, for one or two rows of each tile, and applies the cell with no exchange.
//
// Data: weights stay in registers, with any excess in shared memory. The states stay with their thread, in fp32.
// Every block holds all of h, rounded, as the product's operand. Inputs are fetched some steps ahead.
//
// Synchronisation: h has two buffers. A warp writes its part of the next h only after its product has read this
// one, and no product starts until every warp of the team has written. In a block that is one barrier a step; in
// a cluster it is a Mailbox.
#pragma once

#include <type_traits>

#include "gpu/nvidia/rnn/mailbox.cuh"
#include "gpu/nvidia/rnn/team.cuh"

namespace caulk::gpu::nvidia {

// Gives the h that step `step` reads to the whole of a single block.
template <class Team>
struct BlockBroadcast {
  using H = Operand<Team::kUnits / 32, Team::kRows>;
  using T = typename Team::T;
  H buffers[2];

  CAULK_DEVICE void open(int /*tiles*/) {}

  CAULK_DEVICE void publish(int step, int /*tile*/, int unit, const float (&h)[Team::kRows]) {
    auto& words = buffers[step & 1].words;
    if constexpr (Team::kRows == 2) {
      words[unit][lane_place()] = ptx::pack_pair<T>(h[0], h[1]);
    } else {
      reinterpret_cast<T*>(&words[unit / 2][lane_place()])[unit % 2] = narrow<T>(h[0]);
    }
  }

  CAULK_DEVICE const H& receive(int step, int /*tile*/) {
    sync_block();
    return buffers[step & 1];
  }

  CAULK_DEVICE void expect_after(int /*step*/, int /*tile*/) {}
  CAULK_DEVICE void close() {}
};

// The same for a cluster. Blocks start with different receivers, so that they do not queue at one.
template <class Team, int kMaxTiles>
struct ClusterBroadcast : Mailbox<Operand<Team::kUnits / 32, Team::kRows>, kMaxTiles> {
  CAULK_DEVICE void publish(int step, int tile, int unit, const float (&h)[Team::kRows]) {
    // A short tile's word holds two neighbouring units, so their two lanes share the sending.
    constexpr int kSenders = Team::kRows == 2 ? 1 : 2;
    const int sender = unit % kSenders;
    uint32_t word;
    if constexpr (Team::kRows == 2) {
      word = ptx::pack_pair<typename Team::T>(h[0], h[1]);
    } else {
      const float other = shuffle_xor(h[0], 4);
      word = ptx::pack_pair<typename Team::T>(sender == 0 ? h[0] : other, sender == 0 ? other : h[0]);
    }
    const uint32_t* place = &this->message(step, tile).words[unit / kSenders][lane_place()];
    CAULK_UNROLL
    for (int i = 0; i < Team::kBlocks; i += kSenders) {
      this->send(step, tile, static_cast<unsigned>(Team::rank() + i + sender) % Team::kBlocks, place, word);
    }
  }
};

template <class Team>
class ForwardThread {
  using T = typename Team::T;
  using Cell = typename Team::Cell;
  using State = typename Cell::State;
  using Slots = typename Cell::Slots;
  using PackedSlots = typename Team::PackedSlots;
  static constexpr int kRows = Team::kRows;

 public:
  using Sweep = rnn::ForwardSweep;
  static constexpr int kWarps = Team::kBlockUnits / 8;
  static constexpr int kThreads = kWarps * kLanes;
  static constexpr int kMaxTiles = Team::kTakesTiles ? 4 : 1;
  static constexpr int kBands = ceil_div(Cell::kSlots, 2);
  static constexpr int kSpans = Team::kUnits / 32;
  static constexpr FragmentOrder kOrder{false, kRows, Team::kBlocks, kWarps, kBands, kSpans};

 private:
  static constexpr int kDepth = feed_depth(kThreads * kRows);
  using Weights = ResidentWeights<kBands, kSpans, kThreads, 42>;
  using States = TileStates<State, kMaxTiles, kRows, kThreads>;
  using Inputs = Feed<kDepth, kRows, kThreads>;

 public:
  struct Shared {
    std::conditional_t<Team::kIsCluster, ClusterBroadcast<Team, kMaxTiles>, BlockBroadcast<Team>> h;
    typename Weights::Shared weights;
    typename States::Shared states;
    typename Inputs::Shared inputs;
    Schedule<Team, kMaxTiles, kDepth> schedule;
  };

  CAULK_DEVICE ForwardThread(const SweepParams<Sweep>& p, Shared& shared)
      : sweep_(p.sweeps[blockIdx.y]),
        shape_(p.shape),
        shared_(shared),
        rows_(p),
        unit_((Team::rank() * kWarps + warp_index()) * 8 + lane_group()),
        weights_(p.fragments[blockIdx.y], Team::rank() * kWarps + warp_index(), shared.weights),
        biases_(unit_ < shape_.hidden ? load_slots<float, Cell>(p.biases[blockIdx.y], unit_) : Slots{}),
        states_(shared.states),
        inputs_(shared.inputs) {}

  CAULK_DEVICE void run() {
    shared_.schedule.fill(sweep_.time, rows_, false);
    for (int item = 0; item < kDepth; ++item) request_input(item);
    shared_.h.open(rows_.tiles);
    for (int tile = 0; tile < rows_.tiles; ++tile) begin(tile);
    const int steps = ptx::pinned(static_cast<int>(sweep_.time.steps));
    for (Position position; position.steps_done < steps;) {
      const ItemFlags flags = shared_.schedule.of(position.item);
      advance(position, flags);
      position.advance<Team>(flags);
    }
    for (int tile = 0; tile < rows_.tiles; ++tile) end(steps, tile);
    shared_.h.close();
  }

 private:
  CAULK_DEVICE void request_input(int item) {
    const ItemFlags flags = shared_.schedule.of(item);
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) {
      inputs_.template request<PackedSlots>(j, 0, input_.row(j), flags.only_if(is_unit_).is_active(j));
    }
    inputs_.move_on();
    input_.advance(flags);
  }

  CAULK_DEVICE void take_input(int item, PackedSlots (&input)[kRows]) {
    inputs_.wait();
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) input[j] = inputs_.template take<PackedSlots>(j, 0, unit_);
    request_input(item + kDepth);
  }

  CAULK_DEVICE void begin(int tile) {
    float h[kRows];
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) {
      const int row = rows_.row(tile, j);
      const State state =
          load_states<Team>(sweep_.from, shape_.hidden, row, unit_, row < rows_.batch && !sweep_.time.is_cut(0, row));
      states_.set(tile, j, state);
      h[j] = state.h;
    }
    shared_.h.publish(0, tile, unit_, h);
  }

  CAULK_DEVICE void advance(const Position& position, ItemFlags flags) {
    const auto [item, tile, step] = position;
    float sums[kBands][2][kRows] = {};
    CAULK_UNROLL
    for (int i = 0; i < Cell::kSlots * kRows; ++i) sums[i / kRows / 2][i / kRows % 2][i % kRows] = biases_.at[i / kRows];

    // A cluster has time to spare while h travels; a block only while its tensor cores work.
    PackedSlots input[kRows];
    if constexpr (Team::kIsCluster) take_input(item, input);
    weights_.template multiply<T>(shared_.h.receive(step, tile), 0, sums);
    if constexpr (!Team::kIsCluster) take_input(item, input);

    Slots slots[kRows];
    State previous[kRows];
    float y[kRows], h[kRows];
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) {
      CAULK_UNROLL
      for (int s = 0; s < Cell::kSlots; ++s) {
        slots[j].at[s] = sums[s / 2][s % 2][j];
        if (input_gate(Team::kKind, s) != kNoGate) slots[j].at[s] += widen(input[j].at[s]);
      }
      slots[j] = Cell::activate(slots[j]);
      previous[j] = states_.get(tile, j);
      const State next = Cell::advance(slots[j], previous[j]);
      const State otherwise = flags.is_active(j) ? State{} : previous[j];
      const State kept = flags.passes(j) ? next : otherwise;
      states_.set(tile, j, kept);
      h[j] = kept.h;
      y[j] = flags.is_active(j) ? next.h : 0;
    }
    shared_.h.publish(step + 1, tile, unit_, h);
    shared_.h.expect_after(step, tile);

    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) {
      ptx::store_if(flags.only_if(is_unit_).exists(j), y_.row(j), narrow<T>(y[j]));
      const bool records = flags.only_if(records_state_).exists(j);
      std::byte* record = record_.row(j);
      ptx::store_if(flags.only_if(records_slots_).exists(j), record, pack_slots<Team>(slots[j]));
      if constexpr (Cell::kHasC) ptx::store_if(records, record + to_c_, previous[j].c);
      ptx::store_if(records, record + to_h_, narrow<T>(flags.is_active(j) ? previous[j].h : 0));
    }
    y_.advance(flags);
    record_.advance(flags);
  }

  CAULK_DEVICE void end(int steps, int tile) {
    shared_.h.receive(steps, tile);
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) {
      const int row = rows_.row(tile, j);
      if (row < rows_.batch) store_states<Team>(states_.get(tile, j), sweep_.to, shape_.hidden, row, unit_);
    }
  }

  template <class Value>
  CAULK_DEVICE int offset_of() const { return unit_ * static_cast<int>(sizeof(Value)); }

  const Sweep& sweep_;
  const rnn::CellShape& shape_;
  Shared& shared_;
  const TeamRows<Team> rows_;
  const int unit_;
  const Weights weights_;
  const Slots biases_;
  States states_;
  Inputs inputs_;

  const uint32_t is_unit_ = ItemFlags::mask_of(unit_ < shape_.hidden);
  const uint32_t records_state_ = ItemFlags::mask_of(sweep_.records && unit_ < shape_.padded_hidden);
  const uint32_t records_slots_ = ItemFlags::mask_of(records_state_ != 0 && shape_.records_slots);
  Walker<Team, const std::byte> input_{sweep_.input, rows_, Inputs::template offset_in_row<PackedSlots>(unit_), 0, 1};
  Walker<Team, std::byte> y_{sweep_.y, rows_, offset_of<T>(), 0, 1};
  Walker<Team, std::byte> record_{sweep_.records, rows_, offset_of<PackedSlots>(), 0, 1};
  const int to_c_ = ptx::pinned(shape_.record_c_offset + offset_of<float>() - offset_of<PackedSlots>());
  const int to_h_ = ptx::pinned(shape_.record_h_offset + offset_of<T>() - offset_of<PackedSlots>());
};

}  // namespace caulk::gpu::nvidia
