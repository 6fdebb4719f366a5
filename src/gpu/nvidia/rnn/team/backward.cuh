// The backward sweep with resident weights.
//
// Work: a block owns some units, and finds the gradients of their slots. Those are the terms of its product,
// whose results are its share of the gradient of all of h. In a single block the share is the whole, and a
// thread owns the two units that its results belong to. In a cluster a thread owns one unit, and every block
// sends it a share: half the bytes that sending the slots' gradients to every block would take.
//
// Data: weights stay in registers, with any excess in shared memory. The gradients of the states stay in
// their thread's registers, and shares travel, in fp32. Records and dy are fetched some steps ahead.
//
// Synchronisation: the terms have two buffers, and one block barrier a step lies between writing and reading
// one. That barrier also follows every read of the last shares, as a Mailbox requires.
#pragma once

#include <bit>
#include <numeric>
#include <type_traits>

#include "gpu/nvidia/rnn/team/mailbox.cuh"
#include "gpu/nvidia/rnn/team/team.cuh"

namespace caulk::gpu::nvidia::team {

// Takes the product of each turn to the next. In a single block, each result is already where it is needed.
template <class Team>
struct BlockShares {
  struct Shared {};
  struct Results {
    float at[1][2][Team::kRows];
  } results{};

  CAULK_DEVICE explicit BlockShares(Shared& /*shared*/) {}

  template <class Weights, class Operand>
  CAULK_DEVICE void multiply(const Weights& weights, const Operand& terms, int /*turn*/) {
    results = {};
    weights.multiply(terms, 0, results.at);
  }

  CAULK_DEVICE void receive(int /*turn*/, float (&dh)[2 * Team::kRows]) const {
    CAULK_UNROLL
    for (int cell = 0; cell < 2 * Team::kRows; ++cell)
      dh[cell] = results.at[0][cell / Team::kRows][cell % Team::kRows];
  }

  CAULK_DEVICE void open() {}
  CAULK_DEVICE void close() {}
};

template <class Team>
struct ClusterShares {
  static constexpr int kRows = Team::kRows;
  static constexpr int kWarps = Team::kBlockUnits / 8;
  static constexpr int kMTiles = Team::kBlocks / 2;
  // [how many blocks before the receiver the sender is][receiving thread]
  struct Shares {
    Pack<float, kRows> at[Team::kBlocks][kWarps * kLanes];
  };
  using Shared = Mailbox<Shares>;
  Shared& mailbox;

  CAULK_DEVICE explicit ClusterShares(Shared& shared) : mailbox(shared) {}

  // Nothing comes before the first turn, so its shares are zero.
  CAULK_DEVICE void open() {
    mailbox.open();
    const float zeros[kMTiles][2][kRows] = {};
    send(zeros, 0, 0);
  }

  // Two M tiles at a time, so that the first are on their way while the rest are computed.
  template <class Weights, class Operand>
  CAULK_DEVICE void multiply(const Weights& weights, const Operand& terms, int turn) {
    CAULK_UNROLL
    for (int m_tile = 0; m_tile + 2 <= kMTiles; m_tile += 2) multiply_some<2>(weights, terms, m_tile, turn);
    if constexpr (kMTiles % 2 == 1) multiply_some<1>(weights, terms, kMTiles - 1, turn);
    mailbox.reuse(turn);
  }

  CAULK_DEVICE void receive(int turn, float (&dh)[kRows]) {
    const Shares& shares = mailbox.receive(turn);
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
  template <int kCount, class Weights, class Operand>
  CAULK_DEVICE void multiply_some(const Weights& weights, const Operand& terms, int first_m_tile, int turn) {
    float results[kCount][2][kRows] = {};
    weights.multiply(terms, first_m_tile, results);
    send(results, first_m_tile, turn + 1);
  }

  // Half an M tile is the 8 units of one warp, whose lanes own them as this warp's lanes hold them.
  template <int kCount>
  CAULK_DEVICE void send(const float (&results)[kCount][2][kRows], int first_m_tile, int turn) {
    // So many owners in a row are always in one block, and one address serves them.
    constexpr unsigned kRun = std::gcd(2 * kMTiles, kWarps);
    CAULK_UNROLL
    for (int i = 0; i < 2 * kCount; ++i) {
      const unsigned index = 2 * first_m_tile + i;
      const unsigned run =
          warp_index() * 2 * kMTiles + index / kRun * kRun;  // This counts warps from this block's first.
      const unsigned distance = run / kWarps;
      mailbox.send(
          turn, (Team::rank() + distance) % Team::kBlocks,
          &mailbox.message(turn).at[distance][run % kWarps * kLanes + lane_index()] + index % kRun * kLanes,
          results[i / 2][i % 2]);
    }
  }
};

template <class Team>
class BackwardThread {
  using T = typename Team::T;
  using Step = typename Team::Step;
  using State = typename Step::State;
  using Slots = typename Step::Slots;
  using PackedSlots = typename Team::PackedSlots;
  using Recorded = rnn::RecordLayout::State<T, Step>;
  static constexpr int kRows = Team::kRows;
  static constexpr int kThreadUnits = Team::kIsCluster ? 1 : 2;
  static constexpr int kCells = kThreadUnits * kRows;  // The first unit's rows come first.
  static constexpr int kWarps = Team::kBlockUnits / (8 * kThreadUnits);
  static constexpr int kMTiles = Team::kUnits / 16 / kWarps;
  static constexpr int kKTiles = Team::kBlockUnits * Step::kSlots / k_tile_terms(Team::kPrecision);
  static constexpr int kDepth = feed_depth(Team::kPrecision, kWarps * kLanes * kCells);
  static constexpr int kMostInRegisters =
      backward_register_fragments(Team::kPrecision, Team::kTileRows, kCells, kKTiles);
  static_assert(kMTiles * 16 * kWarps == Team::kUnits, "a block's warps share all of h in whole M tiles");
  static_assert(kKTiles * k_tile_terms(Team::kPrecision) == Team::kBlockUnits * Step::kSlots,
                "a block's slots are a whole number of K tiles");
  using Weights = ResidentWeights<kMTiles, kKTiles, kWarps * kLanes, kMostInRegisters>;
  using Shares = std::conditional_t<Team::kIsCluster, ClusterShares<Team>, BlockShares<Team>>;
  using Gradients = typename Team::template Operand<kKTiles>;
  // For each cell, an entry for its slots, and one for its recorded state and its dy.
  using Inputs = Feed<Team, kDepth, 2 * kCells, kWarps * kLanes>;

 public:
  using Sweep = rnn::BackwardSweep;
  static constexpr FragmentOrder kOrder{Team::kPrecision, Step::kSlots == 1 ? Terms::kUnits : Terms::kSlots,
                                        Team::kTileRows,  Team::kBlocks,
                                        kWarps,           kMTiles,
                                        kKTiles};

  // The feed of c's gradient follows `Shared`, if the plan takes one.
  using CellFeed = uint32_t[kDepth][kCells][kWarps * kLanes];
  static constexpr std::size_t kBytesForCellStates = Step::kHasC ? sizeof(CellFeed) : 0;

  struct Shared {
    Gradients terms[2];
    typename Shares::Shared shares;
    typename Weights::Shared weights;
    typename Inputs::Shared inputs;
    Schedule<Team, kDepth + 1> schedule;
    alignas(16) Slots biases[Team::kBlockUnits];  // Only the lean mode has them.
  };

  CAULK_DEVICE BackwardThread(const LayerSweeps<Sweep>& p, Shared& shared)
      : sweep_(p.sweeps[blockIdx.y]),
        shape_(p.shape),
        batch_(p.batch),
        shared_(shared),
        steps_(in_register(static_cast<int>(sweep_.time.steps))),
        first_unit_(Team::rank() * Team::kBlockUnits + warp_index() * 8 * kThreadUnits + lane_group()),
        weights_(own_weights(p), Team::rank() * kWarps + warp_index(), shared.weights),
        shares_(shared.shares),
        inputs_(shared.inputs) {
    const int unit = Team::rank() * Team::kBlockUnits + static_cast<int>(threadIdx.x);
    if (is_lean() && threadIdx.x < Team::kBlockUnits)
      shared.biases[threadIdx.x] =
          unit < shape_.hidden ? load_slots<float, Step>(own_biases(p), unit) : Slots{};
  }

  CAULK_DEVICE void run() {
    shared_.schedule.fill(sweep_.time, batch_, true);
    CAULK_UNROLL_BY(1)
    for (int turn = 0; turn < kDepth; ++turn) {
      if (has_dc()) request_dc(turn);
      request_inputs(turn);
    }
    begin();
    shares_.open();
    if (is_lean()) activate_inputs();
    prepare<true>(0);
    Team::with_forms(shape_.has_forms, [&](auto has_forms) CAULK_INLINED {
      CAULK_UNROLL_BY(1)
      for (int turn = 0; turn < steps_; ++turn) {
        if (is_lean()) activate_inputs();
        retreat<has_forms>(turn);
        prepare<has_forms>(turn + 1);
      }
    });
    end();
    shares_.close();
  }

 private:
  // These are the bits of `facts_`. One for each cell that recurrent dropout keeps follows.
  static constexpr uint32_t kHasDy = 1, kHasDc = 2, kFirstIsKept = 4;

  CAULK_DEVICE uint32_t find_facts() const {
    uint32_t facts = (sweep_.dy ? kHasDy : 0) | (sweep_.dc ? kHasDc : 0);
    CAULK_UNROLL
    for (int cell = 0; cell < kCells; ++cell) {
      if (has_row(cell) && sweep_.kept.keeps(Team::place(cell % kRows, batch_), unit_of(cell)))
        facts |= kFirstIsKept << cell;
    }
    return in_register(facts);
  }

  CAULK_DEVICE bool has_dc() const { return Step::kHasC && (facts_ & kHasDc) != 0; }
  CAULK_DEVICE float factor(int cell) const {
    return sweep_.kept.template factor_if<float>((facts_ & kFirstIsKept << cell) != 0);
  }
  CAULK_DEVICE bool is_lean() const { return !shape_.record.has_slots(); }
  CAULK_DEVICE int unit_of(int cell) const { return first_unit_ + cell / kRows * 8; }
  CAULK_DEVICE bool has_row(int cell) const { return Team::row(cell % kRows) < batch_; }
  // Whether gate rows have a place for the cell. They are padded to 16 units, so a thread's two go together.
  CAULK_DEVICE bool has_place(int cell) const {
    return Team::owns_row(cell % kRows, batch_) && first_unit_ < shape_.padded_hidden;
  }

  template <class Value>
  CAULK_DEVICE Walker<Team, const std::byte> walk(const rnn::ConstSequence& input, int offset) const {
    return {input, batch_, offset + Inputs::template offset_in_row<Value>(first_unit_), steps_ - 1, -1};
  }

  template <class Value, class Byte>
  static CAULK_DEVICE Byte* place_of(const Walker<Team, Byte>& walker, int cell) {
    return walker.row(cell % kRows) + cell / kRows * 8 * sizeof(Value);
  }

  // A padded step's inputs may hold anything, so they are not read. Its gradients then come out as zero.
  CAULK_DEVICE void request_inputs(int turn) {
    const StepFlags flags = shared_.schedule.of(turn);
    CAULK_UNROLL
    for (int cell = 0; cell < kCells; ++cell) {
      const bool reads = flags.of_row(cell % kRows).is_active && unit_of(cell) < shape_.hidden;
      inputs_.template request<PackedSlots>(2 * cell, 0, place_of<PackedSlots>(slots_, cell), reads);
      if constexpr (Step::kReadsState)
        inputs_.template request<Recorded>(2 * cell + 1, 0, place_of<Recorded>(recorded_, cell), reads);
      inputs_.template request<T>(2 * cell + 1, 1, place_of<T>(dy_, cell), reads && (facts_ & kHasDy) != 0);
    }
    inputs_.move_on();
    slots_.advance();
    if constexpr (Step::kReadsState) recorded_.advance();
    dy_.advance();
  }

  CAULK_DEVICE uint32_t& dc_word(int turn, int cell) const {
    return (*reinterpret_cast<CellFeed*>(
        &shared_ + 1))[static_cast<unsigned>(turn) % kDepth][cell][Team::late(threadIdx.x)];
  }

  // It travels with the inputs that are asked for next.
  CAULK_DEVICE void request_dc(int turn) const {
    const StepFlags flags = shared_.schedule.of(turn);
    CAULK_UNROLL
    for (int cell = 0; cell < kCells; ++cell) {
      const std::byte* row = sweep_.dc.at(steps_ - 1 - turn, Team::place(cell % kRows, Team::late(batch_)));
      ptx::copy_async_if<4>(flags.of_row(cell % kRows).is_active && unit_of(cell) < shape_.hidden,
                            ptx::address_of(&dc_word(turn, cell)),
                            row + Inputs::template offset_in_row<T>(Team::late(unit_of(cell))));
    }
  }

  // Turns the next recomputed products into the slots that forward would have saved. It works in the feed, so
  // that the rest of a turn has no branch.
  CAULK_DEVICE void activate_inputs() {
    inputs_.wait();
    CAULK_UNROLL
    for (int cell = 0; cell < kCells; ++cell) {
      PackedSlots& input = inputs_.template take<PackedSlots>(2 * cell, 0, first_unit_);
      const Slots biases = shared_.biases[unit_of(cell) - Team::rank() * Team::kBlockUnits];
      input =
          std::bit_cast<PackedSlots>(Team::pack_slots(Step::recomputed(biases, widen_slots<Step>(input))));
    }
  }

  // Does all of a turn that need not wait for the gradient.
  template <bool kHasForms>
  CAULK_DEVICE void prepare(int turn) {
    inputs_.wait();
    float dc[kCells];
    for (float& none : dc) none = -0.0F;  // Adding this zero takes no instruction.
    if (kHasForms && has_dc()) {
      CAULK_UNROLL
      for (int cell = 0; cell < kCells; ++cell)
        dc[cell] = widen(reinterpret_cast<const T*>(&dc_word(turn, cell))[first_unit_ % (4 / sizeof(T))]);
      request_dc(turn + kDepth);
    }
    flags_ = shared_.schedule.of(turn);
    CAULK_UNROLL
    for (int cell = 0; cell < kCells; ++cell) {
      const Slots slots = widen_slots<Step>(inputs_.template take<PackedSlots>(2 * cell, 0, first_unit_));
      const float recorded =
          Step::kReadsState ? widen(inputs_.template take<Recorded>(2 * cell + 1, 0, first_unit_)) : 0;
      slopes_[cell] = Step::slopes_of(slots, recorded, clip_of<kHasForms>(shape_));
      if constexpr (Step::kHasC)
        carried_[cell].c = Step::gradient_of_c(carried_[cell].c, dc[cell], flags_.of_row(cell % kRows));
      dy_values_[cell] = widen(inputs_.template take<T>(2 * cell + 1, 1, first_unit_));
    }
    request_inputs(turn + kDepth);
  }

  CAULK_DEVICE void begin() {
    CAULK_UNROLL
    for (int cell = 0; cell < kCells; ++cell) {
      carried_[cell] = has_row(cell) ? load_states<T, State>(sweep_.from, Team::place(cell % kRows, batch_),
                                                             shape_.hidden, unit_of(cell))
                                     : State{};
    }
  }

  template <bool kHasForms>
  CAULK_DEVICE void retreat(int turn) {
    float dh[kCells];
    shares_.receive(turn, dh);
    Slots gradients[kCells];
    CAULK_UNROLL
    for (int cell = 0; cell < kCells; ++cell) {
      const State incoming{carried_[cell].h + dh[cell] * (kHasForms ? factor(cell) : 1), carried_[cell].c};
      const auto result =
          Step::backward(slopes_[cell], incoming, dy_values_[cell], flags_.of_row(cell % kRows));
      gradients[cell] = result.slots;
      carried_[cell] = result.previous;
    }

    Gradients& terms = shared_.terms[turn & 1];
    write_terms(gradients, terms);
    sync_block();
    shares_.multiply(weights_, terms, turn);

    CAULK_UNROLL
    for (int cell = 0; cell < kCells; ++cell) {
      ptx::store_if(has_place(cell), place_of<PackedSlots>(gradients_, cell),
                    Team::pack_slots(gradients[cell]));
      CAULK_UNROLL
      for (int s = 0; s < Step::kSlots; ++s) sums_[cell / kRows].at[s] += gradients[cell].at[s];
    }
    gradients_.advance();
  }

  // In 16-bit, slot s of a K tile's unit g is term `8 (s / 2) + g` of half `s % 2`. In fp32 a unit is four
  // terms.
  CAULK_DEVICE void write_terms(const Slots (&gradients)[kCells], Gradients& terms) const {
    CAULK_UNROLL
    for (int u = 0; u < kThreadUnits; ++u) {
      const auto slot = [&](int s, int j) { return gradients[u * kRows + j].at[s]; };
      const int group = warp_index() * kThreadUnits + u;
      if constexpr (Step::kSlots == 1) {
        float values[kRows];
        CAULK_UNROLL
        for (int j = 0; j < kRows; ++j) values[j] = slot(0, j);
        terms.write(group * 8 + lane_group(), values);
      } else if constexpr (Team::kIsLone) {
        if (lane_place() == 0)
          *reinterpret_cast<float4*>(terms.place_of((group * 8 + lane_group()) * 4)) =
              Team::pack_slots(gradients[u]);
      } else if constexpr (Team::Arithmetic::kIs16Bit) {
        auto* words = &terms.words[group * kRows * 16 + lane_group()];
        CAULK_UNROLL
        for (int s = 0; s < 4; s += 2 / kRows) {
          words[s % 2 * 16 + s / 2 * 8][lane_place()] =
              ptx::pack_pair<T>(slot(s, 0), kRows == 2 ? slot(s, kRows - 1) : slot(s + 1, 0));
        }
      } else {
        CAULK_UNROLL
        for (int j = 0; j < kRows; ++j) {
          PackedSlots line;
          CAULK_UNROLL
          for (int s = 0; s < 4; ++s) line.at[s] = Team::Arithmetic::factor(slot(s, j));
          *reinterpret_cast<PackedSlots*>(terms.line_of((group * 8 + lane_group()) * 4, j)) = line;
        }
      }
    }
  }

  // A thread's sums cover both its rows, and go to the first.
  CAULK_DEVICE void end() {
    float dh[kCells];
    shares_.receive(steps_, dh);
    CAULK_UNROLL
    for (int cell = 0; cell < kCells; ++cell) {
      if (!has_place(cell)) continue;
      const int j = cell % kRows;
      const int row = Team::place(j, batch_);
      const State state{carried_[cell].h + dh[cell] * factor(cell), carried_[cell].c};
      store_states<T>(sweep_.time.is_cut(0, row) ? State{} : state, sweep_.to, row, shape_.hidden,
                      unit_of(cell));
      add_slot_sums<Step>(j == 0 ? sums_[cell / kRows] : Slots{}, sweep_,
                          int64_t{row} * shape_.padded_hidden + unit_of(cell));
    }
  }

  const Sweep& sweep_;
  const rnn::CellShape& shape_;
  const int batch_;
  Shared& shared_;
  const int steps_;
  const int first_unit_;
  const Weights weights_;
  Shares shares_;
  Inputs inputs_;
  State carried_[kCells];
  Slots sums_[kThreadUnits] = {};

  // These are the coming turn's.
  typename Step::Slopes slopes_[kCells];
  float dy_values_[kCells];
  StepFlags flags_;

  const uint32_t facts_ = find_facts();
  Walker<Team, const std::byte> slots_ = walk<PackedSlots>(sweep_.slots, 0);
  Walker<Team, const std::byte> recorded_ =
      walk<Recorded>(sweep_.records, shape_.record.template state_offset<Step>());
  Walker<Team, const std::byte> dy_ = walk<T>(sweep_.dy, 0);
  Walker<Team, std::byte> gradients_{sweep_.gradients, batch_,
                                     first_unit_ * static_cast<int>(sizeof(PackedSlots)), steps_ - 1, -1};
};

}  // namespace caulk::gpu::nvidia::team
