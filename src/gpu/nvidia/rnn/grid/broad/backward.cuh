// The backward sweep of a broad crew. Turn n takes the nth step from the end. A thread's gradients of the
// states stay in its registers.
#pragma once

#include <bit>

#include "gpu/nvidia/rnn/grid/broad/product.cuh"

namespace caulk::gpu::nvidia::grid::broad {

// As the other kernels' Shares, but with a run in each word.
template <int kParts>
class Shares {
 public:
  CAULK_DEVICE explicit Shares(const Crew& crew)
      : inbox_(in_register(kParts * crew.operand_bytes() + blockIdx.x * kParts * kShareBytes +
                           16 * lane_index())),
        to_first_(in_register(inbox_ - blockIdx.x % kParts * (kParts - 1) * kShareBytes)) {}

  CAULK_DEVICE void send(const Tile& tile, int turn, const Run<Pack<float, kParts>> (&shares)[kRows]) {
    const Message message = tile.message(turn, to_first_);
    CAULK_UNROLL
    for (int i = 0; i < kWords; ++i) {
      Run<float> run;
      CAULK_UNROLL
      for (int u = 0; u < kRunUnits; ++u) run.at[u] = shares[i % kRows].at[u].at[i / kRows];
      if constexpr (kParts == 1) {
        whole_[i] = run;
      } else {
        ptx::post_if(true, message.bytes + i / kRows * kParts * kShareBytes + i % kRows * kRowBytes,
                     message.tagged(std::bit_cast<ptx::WideWord>(run)));
      }
    }
  }

  CAULK_DEVICE void receive(const Tile& tile, int turn, Run<float> (&sums)[kRows]) const {
    if constexpr (kParts == 1) {
      CAULK_UNROLL
      for (int j = 0; j < kRows; ++j) sums[j] = whole_[j];
    } else {
      const Message message = tile.message(turn, inbox_);
      for (Patience patience; !try_to_sum(message, sums);) patience.spend();
    }
  }

 private:
  static constexpr int kWords = kParts * kRows;
  static constexpr int kRowBytes = kShareBytes / kRows;

  static CAULK_DEVICE bool try_to_sum(const Message& message, Run<float> (&sums)[kRows]) {
    ptx::WideWord words[kWords];
    CAULK_UNROLL
    for (int i = 0; i < kWords; ++i) words[i] = ptx::poll(message.bytes + i * kRowBytes);
    uint32_t differences = 0;
    CAULK_UNROLL
    for (int i = 0; i < kWords; ++i) {
      uint4 word = ptx::parts_of(words[i]);
      differences |= word.x ^ message.tag;
      word.x = Message::untagged(word.x);
      CAULK_UNROLL
      for (int u = 0; u < kRunUnits; ++u)
        sums[i % kRows].at[u] =
            (i < kRows ? 0 : sums[i % kRows].at[u]) + std::bit_cast<Run<float>>(word).at[u];
    }
    return !any_in_wave((differences & 1) != 0);
  }

  const uint32_t inbox_, to_first_;
  Run<float> whole_[kRows];
};

template <Precision kPrecision, CellKind kKind>
class BackwardThread {
  using Arithmetic = nvidia::Arithmetic<kPrecision>;
  using T = typename Arithmetic::T;
  using Step = gpu::Step<kKind, typename Arithmetic::Math>;
  using State = typename Step::State;
  using Slots = typename Step::Slots;
  using Recorded = rnn::RecordLayout::State<T, Step>;
  static constexpr int kGates = gate_count(kKind);
  using Recurrence = Product<Arithmetic, kGates>;

 public:
  using Sweep = rnn::BackwardSweep;

  CAULK_DEVICE BackwardThread(const Params<Sweep>& p, uint4* weights)
      : p_(p),
        sweep_(p.sweeps[p.jobs[blockIdx.y].sweep]),
        shape_(p.shape),
        tile_(p),
        product_(p.crew, tile_, weights),
        outbox_(p.crew),
        shares_(p.crew) {}

  CAULK_DEVICE void run() {
    product_.load(p_.crew, p_.jobs[blockIdx.y].weights);
    sync_block();
    if (!tile_.exists()) return;
    begin();
    // The cells of one turn take the product of the turn before, and the first turn's take none.
    for (int turn = 0; turn <= tile_.steps(); ++turn) {
      if (turn > 0) multiply(turn - 1);
      Inputs inputs[kRows];
      CAULK_UNROLL
      for (int j = 0; j < kRows; ++j) inputs[j] = read_inputs(tile_.steps() - 1 - turn, j);
      if (turn > 0) add_shares(turn - 1);
      if (turn < tile_.steps()) retreat(turn, inputs);
    }
    if (has_place()) end();
  }

 private:
  struct Inputs {
    FetchedSlots<T, Step::kSlots> slots;
    Run<Recorded> recorded;
    Run<T> dy, dc;
    Marks marks;
  };

  // Whether gate rows have a place for the cells.
  CAULK_DEVICE bool has_place() const { return Tile::first_unit() < shape_.padded_hidden; }

  CAULK_DEVICE void begin() {
    CAULK_UNROLL
    for (int i = 0; i < kRows * kRunUnits; ++i) {
      const int j = i / kRunUnits, u = i % kRunUnits;
      carried_[j][u] =
          load_states<T, State>(sweep_.from, tile_.row(j), shape_.hidden, Tile::first_unit() + u);
    }
    factors_ = Factors(sweep_.kept, tile_);
  }

  CAULK_DEVICE void multiply(int turn) {
    typename Recurrence::Results shares;
    product_.multiply(turn, shares);
    shares_.send(tile_, turn, shares);
  }

  CAULK_DEVICE void add_shares(int turn) {
    Run<float> sums[kRows];
    shares_.receive(tile_, turn, sums);
    CAULK_UNROLL
    for (int i = 0; i < kRows * kRunUnits; ++i) {
      const int j = i / kRunUnits, u = i % kRunUnits;
      carried_[j][u].h += factors_.of(j, u) * sums[j].at[u];
    }
  }

  CAULK_DEVICE Inputs read_inputs(int step, int j) const {
    Inputs inputs{};
    if (step < 0 || !has_place()) return inputs;
    const int first = Tile::first_unit();
    const auto row_of = [&](const rnn::ConstSequence& sequence, int prefetched_byte) {
      const std::byte* row = sequence.at(step, tile_.row(j));
      ptx::prefetch_if(step >= kPrefetchSteps, row - kPrefetchSteps * sequence.step_stride + prefetched_byte);
      return row;
    };
    const auto read_gradient = [&](const rnn::ConstSequence& sequence) {
      if (!sequence || tile_.units_left() <= 0) return Run<T>{};
      return load_pack<kRunUnits>(rnn::as<T>(row_of(sequence, first * sizeof(T))) + first,
                                  tile_.units_left());
    };
    // Where slots lie apart, a different lane prefetches each.
    const GateLayout layout = saved_slots_layout(shape_, kGateOrder);
    const int slot = layout.order == GateOrder::kByUnit
                         ? first * Step::kSlots
                         : lane_place() % Step::kSlots * layout.padded_hidden + first;
    inputs.slots = {row_of(sweep_.slots, slot * sizeof(T)), first, layout};
    if (Step::kReadsState) {
      const int offset = shape_.record.template state_offset<Step>() + first * sizeof(Recorded);
      inputs.recorded = *rnn::as<Run<Recorded>>(row_of(sweep_.records, offset) + offset);
    }
    inputs.dy = read_gradient(sweep_.dy);
    if (Step::kHasC) inputs.dc = read_gradient(sweep_.dc);
    inputs.marks = sweep_.time.marks(static_cast<uint32_t>(step), tile_.row(j));
    return inputs;
  }

  CAULK_DEVICE void retreat(int turn, const Inputs (&inputs)[kRows]) {
    const GateOrder order = saved_slots_layout(shape_, kGateOrder).order;
    const Run<Pack<T, Step::kSlots>> slots[]{inputs[0].slots.unpacked(order),
                                             inputs[1].slots.unpacked(order)};
    Run<float> terms[kGates][kRows];
    Run<Pack<T, Step::kSlots>> rows[kRows];
    CAULK_UNROLL
    for (int i = 0; i < kRows * kRunUnits; ++i) {
      const int j = i / kRunUnits, u = i % kRunUnits;
      const Inputs& in = inputs[j];
      const Marks marks = tile_.marks_of_cell(in.marks, j, u);
      const State of_output = marks.is_active ? State{widen(in.dy.at[u]), widen(in.dc.at[u])} : State{};
      const auto [gradients, previous] = Step::backward(
          Step::slopes_of(widen_slots<Step>(slots[j].at[u]), widen(in.recorded.at[u]), shape_.clip.narrow),
          {carried_[j][u].h, Step::gradient_of_c(carried_[j][u].c, of_output.c, marks)}, of_output.h, marks);
      carried_[j][u] = previous;
      rows[j].at[u] = narrow_slots<T, Step>(gradients);
      CAULK_UNROLL
      for (int s = 0; s < Step::kSlots; ++s) slot_sums_[u].at[s] += gradients.at[s];
      CAULK_UNROLL
      for (int gate = 0; gate < kGates; ++gate)
        terms[gate][j].at[u] = gradients.at[Step::kFirstRecurrentSlot + gate];
    }
    CAULK_UNROLL
    for (int gate = 0; gate < kGates; ++gate) outbox_.send(tile_, turn, gate, terms[gate]);
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) {
      if (!has_place() || !tile_.has_row(j)) break;
      Runs<T>::store_slots(rows[j], sweep_.gradients.at(tile_.steps() - 1 - turn, tile_.row(j)),
                           Tile::first_unit(), {kGateOrder, shape_.padded_hidden});
    }
  }

  // A thread's sums cover both its rows, and go to the first.
  CAULK_DEVICE void end() const {
    CAULK_UNROLL
    for (int i = 0; i < kRows * kRunUnits; ++i) {
      const int j = i / kRunUnits, u = i % kRunUnits;
      if (!tile_.has_row(j)) return;
      const uint32_t row = tile_.row(j);
      const int unit = Tile::first_unit() + u;
      store_states<T>(sweep_.time.is_cut(0, row) ? State{} : carried_[j][u], sweep_.to, row, shape_.hidden,
                      unit);
      add_slot_sums<Step>(j == 0 ? slot_sums_[u] : Slots{}, sweep_,
                          int64_t{row} * shape_.padded_hidden + unit);
    }
  }

  const Params<Sweep>& p_;
  const Sweep& sweep_;
  const rnn::CellShape& shape_;
  const Tile tile_;
  const Recurrence product_;
  const Outbox<Arithmetic, kGates> outbox_;
  Shares<kGates> shares_;
  Factors factors_;
  State carried_[kRows][kRunUnits];
  Slots slot_sums_[kRunUnits] = {};
};

}  // namespace caulk::gpu::nvidia::grid::broad
