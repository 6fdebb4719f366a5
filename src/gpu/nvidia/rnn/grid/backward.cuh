// The backward sweep of a crew. Turn n takes the nth step from the end.
//
// Work: each thread finds the gradients of one unit's gates in one row, and sends them. A block multiplies
// one part of all those, so that it reads no more than it does forward, and has then a share of the gradient
// of its own and its neighbours' h. With several tiles, one's shares travel during the next one's product.
//
// Data: the gradients of the states stay in shared memory, in fp32, where each thread reads only what it
// wrote.
//
// Synchronisation: a block's product of turn n + 2 follows its receiving every neighbour's share of n + 1,
// sent after that neighbour took its shares of n. Gradients for turn n + 2 follow the neighbours' products of
// n + 1, which between them hold what every owner sent after its own and its neighbours' products of n.
#pragma once

#include "gpu/nvidia/rnn/grid/cells.cuh"
#include "gpu/nvidia/rnn/grid/product.cuh"

namespace caulk::gpu::nvidia::grid {

template <Precision kPrecision, CellKind kKind, Limits kLimits>
class BackwardThread {
  using Arithmetic = nvidia::Arithmetic<kPrecision>;
  using T = typename Arithmetic::T;
  using Step = gpu::Step<kKind, typename Arithmetic::Math>;
  using State = typename Step::State;
  using Slots = typename Step::Slots;
  using Recorded = rnn::RecordLayout::State<T, Step>;
  static constexpr int kGates = gate_count(kKind);
  using Recurrence = Product<Arithmetic, kGates, kLimits>;
  // By so many tiles the products run ahead of the cells that take them, if there are several.
  static constexpr int kLead = kGates == 1 ? 0 : 1;

 public:
  using Sweep = rnn::BackwardSweep;

  struct Shared {
    typename Recurrence::Shared product;
    typename Outbox<Arithmetic, kGates>::Shared outbox;
    Cells<State> cells;
    Pack<float, Step::kSlots> sums[kThreads];
    Moves slots, recorded, dy, gradients;
  };

  CAULK_DEVICE BackwardThread(const Params<Sweep>& p, Shared& shared, uint4* shared_weights)
      : job_(p, kLimits),
        sweep_(p.sweeps[p.jobs[blockIdx.y].sweep]),
        shape_(p.shape),
        shared_(shared),
        product_(p, job_, shared.product, shared_weights, kLead),
        outbox_(shared.outbox, p.crew),
        shares_(p.crew) {}

  CAULK_DEVICE void run() {
    for (int tile = 0; job_.has_tile(tile); ++tile)
      shared_.cells.template load<T>(job_, tile, sweep_.from, false, sweep_.kept, shape_);
    sums() = {};
    product_.open();
    sync_block();
    Inputs inputs = read_inputs({0, 0});
    // The cells of one turn take the product of the turn before, and the first turn's take none.
    for (int turn = 0; turn <= job_.steps; ++turn) {
      StepFlags flags = schedule_.of(job_, turn);
      int tile = 0;
      do {
        multiply({turn - 1, tile});
        retreat({turn, tile}, flags.of_row(0), inputs);
        inputs = read_inputs(job_.after({turn, tile}));
        product_.follow_sending({turn, tile});
        flags = flags.without_first_row();
      } while (job_.has_tile(++tile));
    }
    for (int tile = 0; has_place(tile); ++tile) end(tile);
  }

 private:
  struct Inputs {
    Pack<T, Step::kSlots> slots;
    Recorded recorded;
    T dy;
  };

  template <class Value>
  static CAULK_DEVICE int offset_of() {
    return crew_unit() * static_cast<int>(sizeof(Value));
  }
  CAULK_DEVICE auto& sums() const { return shared_.sums[threadIdx.x]; }
  CAULK_DEVICE GateLayout slots_layout() const { return saved_slots_layout(shape_, kGateOrder); }
  // Whether gate rows have a place for the cell.
  CAULK_DEVICE bool has_place(int tile) const {
    return job_.has_cell(tile) && crew_unit() < shape_.padded_hidden;
  }

  // For each place in order. It comes before a lone tile's operand is asked for, since to wait for one read
  // is to wait for all.
  CAULK_DEVICE Inputs read_inputs(Place place) {
    const int turns_left =
        job_.has_cell(place.tile) && crew_unit() < shape_.hidden ? job_.steps - place.turn : 0;
    const bool looks_ahead = turns_left > kPrefetchSteps;
    const bool is_by_unit = slots_layout().order == GateOrder::kByUnit;
    // Where slots lie apart, a different thread prefetches each.
    slots_.prefetch_if(looks_ahead && (is_by_unit || cell_unit() < Step::kSlots),
                       is_by_unit ? 0 : cell_unit() * shape_.padded_hidden * static_cast<int>(sizeof(T)));
    if (Step::kReadsState) recorded_.prefetch_if(looks_ahead);
    dy_.prefetch_if(looks_ahead && has_dy_ != 0);
    Inputs inputs{};
    if (turns_left > 0) {
      // One by one in either order, since to take a word apart would wait for it.
      inputs.slots = fetch_slots<T, Step::kSlots>(
          slots_.place(), 0, {GateOrder::kBySlot, is_by_unit ? 1 : shape_.padded_hidden});
      if (Step::kReadsState) inputs.recorded = *rnn::as<Recorded>(recorded_.place());
      if (has_dy_ != 0) inputs.dy = *rnn::as<T>(dy_.place());
    }
    const bool ends_turn = !job_.has_tile(place.tile + 1);
    slots_.advance(ends_turn);
    if (Step::kReadsState) recorded_.advance(ends_turn);
    dy_.advance(ends_turn);
    return inputs;
  }

  // Does the product that is next in turn, and asks for the shares of the one that is `due`.
  CAULK_DEVICE void multiply(Place due) {
    const Place place = kLead > 0 && job_.has_tile(1) ? job_.after(due) : due;
    const auto request_shares = [&]() CAULK_INLINED { shares_.request(job_, due, job_.has_tile(1)); };
    if (place.turn < 0 || place.turn >= job_.steps) return request_shares();
    product_.multiply(place, request_shares);
    product_.await_results();
    if (job_.warp_has_a_cell(place.tile)) shares_.send(job_, place, product_.results());
  }

  CAULK_DEVICE void retreat(Place place, Marks marks, const Inputs& inputs) {
    const bool is_a_step = place.turn < job_.steps;
    if (job_.warp_has_a_cell(place.tile)) {
      const auto slopes =
          Step::slopes_of(widen_slots<Step>(inputs.slots), widen(inputs.recorded), shape_.clip.narrow);
      const float factor = shared_.cells.factor(place.tile);
      State incoming = shared_.cells.state(place.tile);
      incoming.c = Step::gradient_of_c(incoming.c, read_dc(place, marks.is_active), marks);
      if (place.turn > 0) incoming.h += factor * shares_.receive(job_, {place.turn - 1, place.tile});
      const auto [gradients, previous] =
          Step::backward(slopes, incoming, marks.is_active ? widen(inputs.dy) : 0, marks);
      if (is_a_step) outbox_.send(job_, place, gradients.at + Step::kFirstRecurrentSlot);
      shared_.cells.state(place.tile) = previous;
      if (is_a_step && has_place(place.tile)) store(gradients);
    }
    gradients_.advance(!job_.has_tile(place.tile + 1));
  }

  // No register is free to hold this through the product.
  CAULK_DEVICE float read_dc(Place place, bool is_active) const {
    if (!Step::kHasC || !shape_.has_forms || !sweep_.dc || !is_active) return 0;
    const int step = job_.steps - 1 - place.turn;
    const std::byte* mine = sweep_.dc.at(step, job_.row(place.tile)) + offset_of<T>();
    ptx::prefetch_if(step >= kPrefetchSteps, mine - kPrefetchSteps * sweep_.dc.step_stride);
    return widen(*rnn::as<T>(mine));
  }

  CAULK_DEVICE void store(const Slots& gradients) {
    store_slots<T, Step>(gradients, gradients_.place(), 0, {kGateOrder, shape_.padded_hidden});
    auto added = sums();
    CAULK_UNROLL
    for (int s = 0; s < Step::kSlots; ++s) added.at[s] += gradients.at[s];
    sums() = added;
  }

  // A thread's sums cover all its rows, and go to the first.
  CAULK_DEVICE void end(int tile) const {
    const uint32_t row = job_.row(tile);
    store_states<T>(sweep_.time.is_cut(0, row) ? State{} : shared_.cells.state(tile), sweep_.to, row,
                    shape_.hidden, crew_unit());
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
  Schedule schedule_{sweep_.time, shape_.hidden, true};
  const int has_dy_ = in_register(sweep_.dy ? 1 : 0);
  Walker<const std::byte> slots_{
      shared_.slots, sweep_.slots, job_,
      slots_layout().order == GateOrder::kByUnit ? offset_of<Pack<T, Step::kSlots>>() : offset_of<T>(), true};
  Walker<const std::byte> recorded_{shared_.recorded, sweep_.records, job_,
                                    shape_.record.template state_offset<Step>() + offset_of<Recorded>(),
                                    true};
  Walker<const std::byte> dy_{shared_.dy, sweep_.dy, job_, offset_of<T>(), true};
  Walker<std::byte> gradients_{shared_.gradients, sweep_.gradients, job_, offset_of<T>(), true};
};

}  // namespace caulk::gpu::nvidia::grid
