// The backward sweep of a crew. Turn n takes the nth step from the end.
//
// Work: each thread finds the gradients of one unit's gates in one row, and sends them. A block multiplies
// one part of all those, so that it reads no more than it does forward, and has then a share of the gradient
// of its own and its neighbours' h. With several tiles, one's shares travel during the next ones' products.
//
// Data: the gradients of the states stay in shared memory, in fp32, where each thread reads only what it
// wrote.
//
// Synchronisation: a block's product of turn n + 2 follows its receiving every neighbour's share of n + 1,
// sent after that neighbour took its shares of n. Gradients for turn n + 2 follow the neighbours' products of
// n + 1, which between them hold what every owner sent after its own and its neighbours' products of n.
#pragma once

#include "gpu/nvidia/rnn/grid/product.cuh"

namespace caulk::gpu::nvidia::grid {

template <Precision kPrecision, CellKind kKind>
class BackwardThread {
  using Arithmetic = nvidia::Arithmetic<kPrecision>;
  using T = typename Arithmetic::T;
  using Step = gpu::Step<kKind, typename Arithmetic::Math>;
  using State = typename Step::State;
  using Slots = typename Step::Slots;
  using Recorded = rnn::RecordLayout::State<T, Step>;
  static constexpr int kGates = gate_count(kKind);
  using Budget = RegisterBudget<Arithmetic, kGates, true>;
  using Recurrence = Product<Arithmetic, kGates, Budget>;
  static constexpr bool kAsksEarly = Budget::kHoldsSharesThroughAProduct;

 public:
  using Sweep = rnn::BackwardSweep;

  struct Shared {
    typename Recurrence::Shared product;
    typename Outbox<Arithmetic, kGates>::Shared outbox;
    State carried[kMostTiles][kThreads];
    Pack<float, Step::kSlots> sums[kThreads];
    KeptCells kept;
  };

  CAULK_DEVICE BackwardThread(const Params<Sweep>& p, Shared& shared, uint4* shared_weights)
      : job_(p),
        sweep_(p.sweeps[job_.direction]),
        shape_(p.shape),
        shared_(shared),
        product_(p, job_, shared.product, shared_weights),
        outbox_(shared.outbox, p.crew),
        shares_(p.crew) {}

  CAULK_DEVICE void run() {
    for (int tile = 0; job_.has_tile(tile); ++tile) {
      carried(tile) = job_.has_cell(tile)
                          ? load_states<T, State>(sweep_.from, job_.row(tile), shape_.hidden, crew_unit())
                          : State{};
    }
    sums() = {};
    shared_.kept.find(sweep_.kept, job_);
    product_.open();
    // The cells of one turn take the product of the turn before, and the first turn's take none.
    for (Place due{0, 0}; due.turn <= steps(); due = after(due, 1)) {
      const Inputs inputs = read_inputs(due);
      if (kAsksEarly) request_shares(due, job_.has_tile(1));
      const Place multiplied = after({due.turn - 1, due.tile}, lead());
      if (multiplied.turn >= 0 && multiplied.turn < steps()) {
        shares_.send(job_.message(multiplied.turn, multiplied.tile), job_.has_cell(multiplied.tile),
                     product_.multiply(multiplied.turn, multiplied.tile));
      }
      if (!kAsksEarly) request_shares(due, true);
      retreat(due, inputs);
    }
    product_.close();
    for (int tile = 0; has_place(tile); ++tile) end(tile);
  }

 private:
  struct Place {
    int turn;
    int tile;
  };

  struct Inputs {
    Pack<T, Step::kSlots> slots;
    Recorded recorded;
    T dy;
    StepFlags flags;
  };

  // By how many tiles the products run ahead of the cells that take them.
  CAULK_DEVICE int lead() const {
    if (kGates == 1 || !job_.has_tile(1)) return 0;
    return kAsksEarly && job_.has_tile(3) ? 2 : 1;
  }
  // Two tiles on at most.
  CAULK_DEVICE Place after(Place place, int count) const {
    const int tile = place.tile + count;
    if (job_.has_tile(tile)) return {place.turn, tile};
    return {place.turn + 1, count == 2 && !job_.has_tile(tile - 1) ? 1 : 0};
  }
  CAULK_DEVICE void request_shares(Place due, bool may_be_sent) {
    shares_.request(job_.message(due.turn - 1, due.tile), job_.has_cell(due.tile), may_be_sent);
  }
  CAULK_DEVICE int steps() const { return static_cast<int>(sweep_.time.steps); }
  CAULK_DEVICE int step_of(Place place) const { return steps() - 1 - place.turn; }
  CAULK_DEVICE State& carried(int tile) const { return shared_.carried[tile][threadIdx.x]; }
  CAULK_DEVICE auto& sums() const { return shared_.sums[threadIdx.x]; }
  // Whether gate rows have a place for the cell.
  CAULK_DEVICE bool has_place(int tile) const {
    return job_.has_cell(tile) && crew_unit() < shape_.padded_hidden;
  }

  template <class Value>
  CAULK_DEVICE Value read(const rnn::ConstSequence& sequence, int offset, Place place) const {
    const std::byte* mine = sequence.at(static_cast<uint32_t>(step_of(place)), job_.row(place.tile)) +
                            offset + crew_unit() * sizeof(Value);
    ptx::prefetch_if(step_of(place) >= kPrefetchSteps, mine - kPrefetchSteps * sequence.step_stride);
    return *rnn::as<Value>(mine);
  }

  // Past the last turn, and outside the network, they are those of a padded step.
  CAULK_DEVICE Inputs read_inputs(Place place) const {
    Inputs inputs{};
    if (step_of(place) < 0 || !job_.has_cell(place.tile) || crew_unit() >= shape_.hidden) return inputs;
    inputs.flags = {in_register(StepFlags::bits_of(
        sweep_.time.marks(static_cast<uint32_t>(step_of(place)), job_.row(place.tile)), 0))};
    if (saved_slots_layout(shape_, kGateOrder).order == GateOrder::kByUnit) {
      inputs.slots = read<Pack<T, Step::kSlots>>(sweep_.slots, 0, place);
    } else {
      CAULK_UNROLL
      for (int s = 0; s < Step::kSlots; ++s)
        inputs.slots.at[s] = read<T>(sweep_.slots, s * shape_.padded_hidden * sizeof(T), place);
    }
    if (Step::kReadsState)
      inputs.recorded = read<Recorded>(sweep_.records, shape_.record.template state_offset<Step>(), place);
    if (sweep_.dy) inputs.dy = read<T>(sweep_.dy, 0, place);
    return inputs;
  }

  CAULK_DEVICE void retreat(Place place, const Inputs& inputs) {
    const int step = step_of(place);
    // No register is free to hold this through the product.
    const T dc = Step::kHasC && shape_.has_forms && sweep_.dc && inputs.flags.of_row(0).is_active
                     ? read<T>(sweep_.dc, 0, place)
                     : T{};
    const auto slopes =
        Step::slopes_of(widen_slots<Step>(inputs.slots), widen(inputs.recorded), shape_.clip.narrow);
    const float dy = widen(inputs.flags.of_row(0).is_active ? inputs.dy : T{});
    const float factor = !shape_.has_forms ? 1 : shared_.kept.factor(sweep_.kept, place.tile);
    State incoming = carried(place.tile);

    if (place.turn > 0) incoming.h += factor * shares_.receive(job_.message(place.turn - 1, place.tile));
    incoming.c = Step::gradient_of_c(incoming.c, widen(dc), inputs.flags.of_row(0));
    const auto [gradients, previous] = Step::backward(slopes, incoming, dy, inputs.flags.of_row(0));
    carried(place.tile) = previous;
    if (step < 0) return;
    outbox_.send(job_.message(place.turn, place.tile), job_.has_cell(place.tile),
                 gradients.at + Step::kFirstRecurrentSlot);

    if (!has_place(place.tile)) return;
    store_slots<T, Step>(gradients, sweep_.gradients.at(static_cast<uint32_t>(step), job_.row(place.tile)),
                         crew_unit(), {kGateOrder, shape_.padded_hidden});
    auto added = sums();
    CAULK_UNROLL
    for (int s = 0; s < Step::kSlots; ++s) added.at[s] += gradients.at[s];
    sums() = added;
  }

  // A thread's sums cover all its rows, and go to the first.
  CAULK_DEVICE void end(int tile) const {
    const uint32_t row = job_.row(tile);
    store_states<T>(sweep_.time.is_cut(0, row) ? State{} : carried(tile), sweep_.to, row, shape_.hidden,
                    crew_unit());
    add_slot_sums<Step>(tile == 0 ? widen_slots<Step>(sums()) : Slots{}, sweep_,
                        int64_t{row} * shape_.padded_hidden + crew_unit());
  }

  const Job job_;
  const Sweep& sweep_;
  const rnn::CellShape& shape_;
  Shared& shared_;
  Recurrence product_;
  Outbox<Arithmetic, kGates> outbox_;
  Shares<kGates> shares_;
};

}  // namespace caulk::gpu::nvidia::grid
