// The forward sweep with resident weights.
//
// Work: a warp owns 8 units, or 4 of a large lone row. Their slots are the results of its product, so a
// thread ends up with every slot of one unit, for one or two rows, and applies the cell with no exchange.
//
// Data: weights stay in registers, with any excess in shared memory. The states stay in their thread's
// registers, in fp32. Every block holds all of h, rounded, as the product's operand. Inputs are fetched some
// steps ahead.
//
// Synchronisation: h has two buffers. A warp writes its part of the next h only after its product has read
// this one, and no product starts until every warp of the team has written. In a block that is one barrier a
// step; in a cluster it is a Mailbox.
#pragma once

#include <type_traits>

#include "gpu/nvidia/rnn/team/mailbox.cuh"
#include "gpu/nvidia/rnn/team/team.cuh"

namespace caulk::gpu::nvidia::team {

template <class Team>
using OperandH = typename Team::template Operand<Team::kUnits / k_tile_terms(Team::kPrecision)>;

// How many groups of four lanes share the product of one unit.
template <class Team>
inline constexpr int kGroupsOfAUnit = Team::kIsLone && Team::kUnits > kMostUnitsForOneGroup ? 2 : 1;

// Gives the h that a step reads to the whole of a single block.
template <class Team>
struct BlockBroadcast {
  OperandH<Team> buffers[2];

  CAULK_DEVICE void publish(int step, int unit, const float (&h)[Team::kRows]) {
    buffers[step & 1].write(unit, h);
  }

  CAULK_DEVICE const OperandH<Team>& receive(int step) {
    sync_block();
    return buffers[step & 1];
  }

  CAULK_DEVICE void open() {}
  CAULK_DEVICE void reuse(int /*step*/) {}
  CAULK_DEVICE void close() {}
};

// The same for a cluster. Blocks start with different receivers, so that they do not queue at one.
template <class Team>
struct ClusterBroadcast : Mailbox<OperandH<Team>> {
  // A store carries two values. They are a thread's two 16-bit rows if it has those, and otherwise one row of
  // two neighbouring units, whose lanes exchange them first. A lone row's store has one value. Lanes that
  // hold the same store share out its receivers.
  CAULK_DEVICE void publish(int step, int unit, const float (&h)[Team::kRows]) {
    OperandH<Team>& operand = this->message(step);
    const bool is_second = unit % 2 == 1;
    if constexpr (Team::kIsLone) {
      constexpr int kSenders = 4 * kGroupsOfAUnit<Team>;
      CAULK_UNROLL
      for (int first = 0; first < Team::kBlocks; first += kSenders) {
        const unsigned distance = first + threadIdx.x % kSenders;
        if (first + kSenders <= Team::kBlocks || distance < Team::kBlocks)
          this->send(step, (Team::rank() + distance) % Team::kBlocks, operand.place_of(unit), h);
      }
    } else if constexpr (Team::Arithmetic::kIs16Bit && Team::kRows == 2) {
      send_to_all(step, unit, &operand.words[unit][lane_place()], ptx::pack_pair<T>(h[0], h[1]));
    } else {
      const float own = is_second ? h[Team::kRows - 1] : h[0];
      const float other = shuffle_xor(is_second ? h[0] : h[Team::kRows - 1], 4);
      const float first = is_second ? other : own;
      const float second = is_second ? own : other;
      if constexpr (Team::Arithmetic::kIs16Bit) {
        send_to_all(step, unit, &operand.words[unit / 2][lane_place()], ptx::pack_pair<T>(first, second));
      } else {
        const float pair[2] = {Team::Arithmetic::factor(first), Team::Arithmetic::factor(second)};
        send_to_all(step, unit, operand.line_of(unit, unit % Team::kRows) + (unit & 2), pair);
      }
    }
  }

 private:
  using T = typename Team::T;

  template <class Value>
  CAULK_DEVICE void send_to_all(int step, int unit, const uint32_t* place, const Value& value) {
    constexpr int kSenders = 2 / Team::kRows;
    CAULK_UNROLL
    for (int i = 0; i < Team::kBlocks; i += kSenders) {
      this->send(step, static_cast<unsigned>(Team::rank() + i + unit % kSenders) % Team::kBlocks, place,
                 value);
    }
  }
};

template <class Team>
class ForwardThread {
  using T = typename Team::T;
  using Step = typename Team::Step;
  using State = typename Step::State;
  using Slots = typename Step::Slots;
  using PackedSlots = typename Team::PackedSlots;
  static constexpr int kRows = Team::kRows;
  static constexpr int kGroups = kGroupsOfAUnit<Team>;
  static constexpr int kWarps = Team::kBlockUnits * kGroups / 8;
  static constexpr int kMTiles = ceil_div(Step::kSlots, 2);
  static constexpr int kKTiles = Team::kUnits / kGroups / k_tile_terms(Team::kPrecision);
  static constexpr int kDepth = feed_depth(Team::kPrecision, kWarps * kLanes * kRows);
  static constexpr int kMostInRegisters =
      forward_register_fragments(Team::kPrecision, Team::kTileRows, kWarps);
  static_assert(kKTiles * kGroups * k_tile_terms(Team::kPrecision) == Team::kUnits,
                "a unit's groups share h evenly");
  // Only in these tiles does one operand serve both halves of a K tile.
  static constexpr bool kCanFold = Team::kIsLone || (kRows == 1 && !Team::Arithmetic::kIsSplit);
  static constexpr Fold kFold = [] {
    if (!kCanFold || gate_count(Team::kKind) % 2 == 0) return Fold::kNone;
    return first_recurrent_slot(Team::kKind) == 0 ? Fold::kKeepsFirst : Fold::kKeepsSecond;
  }();
  using Weights = ResidentWeights<kMTiles, kKTiles, kWarps * kLanes, kMostInRegisters, kFold>;
  using Inputs = Feed<Team, kDepth, kRows, kWarps * kLanes>;

 public:
  using Sweep = rnn::ForwardSweep;
  static constexpr FragmentOrder kOrder{Team::kPrecision, Terms::kSources, Team::kTileRows,
                                        Team::kBlocks,    kWarps,          kMTiles,
                                        kKTiles,          kGroups,         kFold};

  static constexpr std::size_t kBytesForCellStates = 0;

  struct Shared {
    std::conditional_t<Team::kIsCluster, ClusterBroadcast<Team>, BlockBroadcast<Team>> h;
    typename Weights::Shared weights;
    typename Inputs::Shared inputs;
    Schedule<Team, kDepth> schedule;
  };

  CAULK_DEVICE ForwardThread(const LayerSweeps<Sweep>& p, Shared& shared)
      : sweep_(p.sweeps[blockIdx.y]),
        shape_(p.shape),
        batch_(p.batch),
        shared_(shared),
        unit_(((Team::rank() * kWarps + warp_index()) * 8 + lane_group()) / kGroups),
        weights_(own_weights(p), Team::rank() * kWarps + warp_index(), shared.weights),
        biases_(unit_ < shape_.hidden ? load_slots<float, Step>(own_biases(p), unit_) : Slots{}),
        inputs_(shared.inputs) {}

  CAULK_DEVICE void run() {
    shared_.schedule.fill(sweep_.time, batch_, false);
    CAULK_UNROLL_BY(1)
    for (int step = 0; step < kStepsAhead; ++step) request_input(shared_.schedule.of(step));
    shared_.h.open();
    begin();
    const int steps = in_register(static_cast<int>(sweep_.time.steps));
    const int extras =
        in_register((sweep_.records ? kRecords : 0) | (Step::kHasC && sweep_.cells ? kCellStates : 0));
    Team::with_forms(shape_.has_forms, [&](auto has_forms) CAULK_INLINED {
      CAULK_UNROLL_BY(1)
      for (int step = 0; step < steps; ++step) advance<has_forms>(step, extras);
    });
    shared_.h.receive(steps);
    end();
    shared_.h.close();
  }

 private:
  // In fp32's shortest steps a request comes before the inputs are taken, or the compiler puts it off until h
  // is ready.
  static constexpr bool kRequestsFirst =
      !Team::kIsCluster && Team::kHasSpareRegisters && !Team::Arithmetic::kIs16Bit;
  static constexpr int kStepsAhead = kRequestsFirst ? kDepth - 1 : kDepth;
  // A step may store these besides y.
  static constexpr int kRecords = 1, kCellStates = 2;

  CAULK_DEVICE int place(int j) const { return Team::place(j, batch_); }
  CAULK_DEVICE bool owns_row(int j) const { return Team::owns_row(j, batch_); }

  CAULK_DEVICE void request_input(StepFlags flags) {
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) {
      inputs_.template request<PackedSlots>(j, 0, input_.row(j),
                                            flags.of_row(j).is_active && unit_ < shape_.hidden);
    }
    inputs_.move_on();
    input_.advance();
  }

  CAULK_DEVICE void take_input(int step, StepFlags ahead, PackedSlots (&input)[kRows]) {
    if constexpr (kRequestsFirst) request_input(ahead);
    inputs_.wait();
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) input[j] = inputs_.template take<PackedSlots>(j, 0, unit_);
    if constexpr (!kRequestsFirst) request_input(shared_.schedule.of(step + kStepsAhead));
  }

  CAULK_DEVICE void begin() {
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) {
      const bool loads = Team::row(j) < batch_ && !sweep_.time.is_cut(0, place(j));
      states_[j] = loads ? load_states<T, State>(sweep_.from, place(j), shape_.hidden, unit_) : State{};
      factors_[j] = Team::row(j) < batch_ ? sweep_.kept.template factor<float>(place(j), unit_) : 0;
    }
    publish<true>(0);
  }

  template <bool kHasForms>
  CAULK_DEVICE void publish(int step) {
    float h[kRows];
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) {
      h[j] = kHasForms ? states_[j].h * factors_[j] : states_[j].h;
      if (!Team::kIsLone) h[j] = Team::Arithmetic::template operand_of<Team::kKind>(h[j]);
    }
    shared_.h.publish(step, unit_, h);
  }

  template <bool kHasForms>
  CAULK_DEVICE void advance(int step, int extras) {
    const StepFlags flags = shared_.schedule.of(step);
    const StepFlags ahead = kRequestsFirst ? shared_.schedule.of(step + kStepsAhead) : StepFlags{};
    float sums[kMTiles][2][kRows] = {};
    CAULK_UNROLL
    for (int s = 0; s < Step::kSlots; ++s) {
      CAULK_UNROLL
      for (float& sum : sums[s / 2][s % 2]) sum = biases_.at[s];
    }

    // A cluster has time to spare while h travels; a block only while its tensor cores work.
    PackedSlots input[kRows];
    if constexpr (Team::kIsCluster) take_input(step, ahead, input);
    weights_.multiply(shared_.h.receive(step), 0, sums);
    if constexpr (!Team::kIsCluster) take_input(step, ahead, input);

    Slots active[kRows];
    typename Step::Advanced advanced[kRows];
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) {
      // The product has added its results to the biases of the slots that it feeds.
      Slots slots = biases_;
      CAULK_UNROLL
      for (int s = Step::kFirstRecurrentSlot; s < Step::kSlots; ++s) slots.at[s] = sums[s / 2][s % 2][j];
      active[j] = Step::activate(Step::with_input(slots, widen_gates<Step>(input[j])));
      // A unit that only pads the team stays zero. So are its weights, but 0 x infinity is NaN.
      Marks marks = flags.of_row(j);
      marks.passes &= unit_ < shape_.hidden;
      advanced[j] = Step::forward(active[j], states_[j], marks, clip_of<kHasForms>(shape_));
      states_[j] = advanced[j].carried;
    }
    publish<kHasForms>(step + 1);
    shared_.h.reuse(step);

    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j)
      ptx::store_if(owns_row(j) && unit_ < shape_.hidden, y_.row(j), narrow<T>(advanced[j].output.h));
    y_.advance();
    constexpr bool kMayGiveCells = kHasForms && Step::kHasC;
    // A branch would cost the shortest steps more than a store that is not made.
    constexpr bool kBranchesToCells =
        kMayGiveCells && !(Team::kHasSpareRegisters && Team::Arithmetic::kIs16Bit);
    if constexpr (kMayGiveCells && !kBranchesToCells) store_cell_states(step, extras, advanced);
    if ((kBranchesToCells ? extras : extras & kRecords) == 0) return;
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j)
      record(j, !kBranchesToCells || (extras & kRecords) != 0, active[j], advanced[j].recorded);
    record_.advance();
    if (kBranchesToCells && (extras & kCellStates) != 0) store_cell_states(step, kCellStates, advanced);
  }

  CAULK_DEVICE void store_cell_states(int step, int extras,
                                      const typename Step::Advanced (&advanced)[kRows]) {
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) {
      std::byte* const to =
          Team::kHasSpareRegisters
              ? cells_.row(j)
              : sweep_.cells.at(static_cast<uint32_t>(step),
                                static_cast<uint32_t>(Team::place(j, in_register(batch_)))) +
                    offset_of<T>();
      ptx::store_if((extras & kCellStates) != 0 && owns_row(j) && unit_ < shape_.hidden, to,
                    narrow<T>(advanced[j].output.c));
    }
    if constexpr (Team::kHasSpareRegisters) cells_.advance();
  }

  // This is store_record with no branch and no address arithmetic.
  CAULK_DEVICE void record(int j, bool records, const Slots& active, const State& found) const {
    const bool stores = records && owns_row(j) && unit_ < shape_.padded_hidden;
    ptx::store_if(stores && shape_.record.has_slots(), record_.row(j),
                  Team::pack_slots(Step::encoded(active)));
    ptx::store_if(stores, record_.row(j) + to_h_, narrow<T>(found.h));
    if constexpr (Step::kHasC) ptx::store_if(stores, record_.row(j) + to_c_, found.c);
  }

  // The rows' places are worked out again, so that they take no register in the loop.
  CAULK_DEVICE void end() const {
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) {
      if (owns_row(j))
        store_states<T>(states_[j], sweep_.to, Team::place(j, in_register(batch_)), shape_.hidden, unit_);
    }
  }

  template <class Value>
  CAULK_DEVICE int offset_of() const {
    return unit_ * static_cast<int>(sizeof(Value));
  }

  const Sweep& sweep_;
  const rnn::CellShape& shape_;
  const int batch_;
  Shared& shared_;
  const int unit_;
  const Weights weights_;
  const Slots biases_;
  Inputs inputs_;
  State states_[kRows];
  float factors_[kRows];  // They are recurrent dropout's.
  Walker<Team, const std::byte> input_{sweep_.input, batch_,
                                       Inputs::template offset_in_row<PackedSlots>(unit_), 0, 1};
  Walker<Team, std::byte> y_{sweep_.y, batch_, offset_of<T>(), 0, 1};
  Walker<Team, std::byte> cells_{sweep_.cells, batch_, offset_of<T>(), 0, 1};
  Walker<Team, std::byte> record_{sweep_.records, batch_, offset_of<PackedSlots>(), 0, 1};
  const int to_c_ = in_register(shape_.record.c_offset() + offset_of<float>() - offset_of<PackedSlots>());
  // A projected record has no room for every unit's h. The rest go where c then overwrites them.
  const int to_h_ = in_register(Step::kHasC && unit_ >= shape_.padded_output
                                    ? to_c_
                                    : shape_.record.h_offset() + offset_of<T>() - offset_of<PackedSlots>());
};

}  // namespace caulk::gpu::nvidia::team
