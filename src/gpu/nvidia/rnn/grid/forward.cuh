// The forward sweep of a crew.
//
// Work: for each tile the block multiplies all of h by its own units' weights, and then each thread applies
// the cell to one unit of one row and sends the new h. With several tiles, one's h travels while the next is
// computed.
//
// Data: states stay in shared memory, in fp32, where each thread reads only what it wrote.
//
// Synchronisation: a thread that sends h for step n + 2 has a product of all of step n + 1's, and every block
// sent its part of that after its own product of step n.
//
// Precision: the tag takes a bit from one in eight 16-bit terms, which is harmless while h is as small as a
// gated cell makes it. A crew that finds a larger initial h leaves its job to the next launch, which takes a
// second turn in each step, for the lost bits. What holds for steps above then holds for turns. One kernel
// for both was up to 8% slower.
#pragma once

#include "gpu/nvidia/rnn/grid/cells.cuh"
#include "gpu/nvidia/rnn/grid/product.cuh"

namespace caulk::gpu::nvidia::grid {

template <Precision kPrecision, CellKind kKind, Limits kLimits, bool kTakesTwoTurns = false>
class ForwardThread {
  using Arithmetic = nvidia::Arithmetic<kPrecision>;
  using T = typename Arithmetic::T;
  using Step = gpu::Step<kKind, typename Arithmetic::Math>;
  using State = typename Step::State;
  using Slots = typename Step::Slots;
  static constexpr int kGates = gate_count(kKind);
  using Recurrence = Product<Arithmetic, kGates, kLimits>;
  using Results = typename Recurrence::Results;
  static constexpr bool kMayTakeTwoTurns = may_take_two_turns(kPrecision, kKind);

 public:
  using Sweep = rnn::ForwardSweep;

  struct Shared {
    typename Recurrence::Shared product;
    typename Outbox<Arithmetic, 1>::Shared outbox;
    Cells<State> cells;
    Pack<float, Step::kSlots> biases[kBlockUnits];
    Moves input, y, record;
  };

  CAULK_DEVICE ForwardThread(const Params<Sweep>& p, Shared& shared, uint4* shared_weights)
      : job_(p, kLimits),
        sweep_(p.sweeps[p.jobs[blockIdx.y].sweep]),
        shape_(p.shape),
        shared_(shared),
        product_(p, job_, shared.product, shared_weights, 0),
        outbox_(shared.outbox, p.crew),
        vote_(p) {
    if (cell_row() == 0)
      shared.biases[cell_unit()] = rnn::as<Pack<float, Step::kSlots>>(p.jobs[blockIdx.y].biases)[crew_unit()];
  }

  CAULK_DEVICE void run() {
    if (kTakesTwoTurns && !vote_.any_holds()) return;
    // In two turns, this sends again what the launch before sent.
    bool is_large = false;
    for (int tile = 0; job_.has_tile(tile); ++tile) is_large |= is_too_large_to_round(begin(tile));
    constexpr bool kVotes = kMayTakeTwoTurns && !kTakesTwoTurns;
    if constexpr (kVotes) vote_.cast(is_large);
    product_.open();
    if (kVotes && vote_.any_holds()) return;
    sync_block();
    take_steps();
    for (int tile = 0; job_.has_cell(tile); ++tile)
      store_states<T>(shared_.cells.state(tile), sweep_.to, job_.row(tile), shape_.hidden, crew_unit());
  }

 private:
  using Input = Pack<T, kGates>;

  CAULK_DEVICE bool is_real(int tile) const { return job_.has_cell(tile) && crew_unit() < shape_.hidden; }

  // Returns the thread's first h.
  CAULK_DEVICE float begin(int tile) {
    shared_.cells.template load<T>(job_, tile, sweep_.from,
                                   job_.has_cell(tile) && sweep_.time.is_cut(0, job_.row(tile)), sweep_.kept,
                                   shape_);
    const float h = shared_.cells.state(tile).h;
    send({0, tile}, h * shared_.cells.factor(tile));
    return h;
  }

  CAULK_DEVICE void take_steps() {
    Results of_first_turn[kTakesTwoTurns ? kMostTiles : 1];
    read_input({0, 0});
    for (int step = 0; step < job_.steps; ++step) {
      const int turn = kTakesTwoTurns ? 2 * step + 1 : step;
      for (int tile = 0; kTakesTwoTurns && job_.has_tile(tile); ++tile)
        of_first_turn[tile] = take_first_turn({turn - 1, tile});
      StepFlags flags = schedule_.of(job_, step);
      int tile = 0;
      do {
        advance(step, {turn, tile}, flags.of_row(0), kTakesTwoTurns ? &of_first_turn[tile] : nullptr);
        flags = flags.without_first_row();
      } while (job_.has_tile(++tile));
    }
  }

  CAULK_DEVICE Results take_first_turn(Place place) {
    product_.multiply(place);
    product_.await_results();
    const Results results = job_.warp_has_a_cell(place.tile) ? product_.results() : Results{};
    send({place.turn + 1, place.tile},
         outbox_.lost_part(shared_.cells.state(place.tile).h * shared_.cells.factor(place.tile)));
    product_.follow_sending(job_.after(place));
    return results;
  }

  CAULK_DEVICE void send(Place place, float h) {
    const float term = Arithmetic::template operand_of<kKind>(h);
    outbox_.send(job_, place, &term);
  }

  // For each step and tile in order, just before its operand is asked for: to wait for one read is to wait
  // for all.
  CAULK_DEVICE void read_input(Place place) {
    const int steps_left = job_.has_cell(place.tile) ? job_.steps - place.turn : 0;
    // A different thread prefetches each gate.
    inputs_.prefetch_if(steps_left > kPrefetchSteps && cell_unit() < kGates,
                        cell_unit() * gate_pitch_ * static_cast<int>(sizeof(T)));
    input_ = steps_left > 0 ? fetch_slots<T, kGates>(inputs_.place(), 0, {kGateOrder, gate_pitch_}) : Input{};
    inputs_.advance(!job_.has_tile(place.tile + 1));
  }

  CAULK_DEVICE void advance(int step, Place place, Marks marks, const Results* earlier) {
    const int tile = place.tile;
    Slots given = widen_slots<Step>(shared_.biases[cell_unit()]);
    const State previous = shared_.cells.state(tile);
    const float factor = shared_.cells.factor(tile);
    product_.multiply(place, [&]() CAULK_INLINED {
      given = Step::with_input(given, widen_gates<Step>(input_));
      if (job_.has_tile(1)) read_input(job_.after({step, tile}));
    });
    product_.await_results();
    if (job_.warp_has_a_cell(tile)) {
      Slots slots = Step::with_recurrent(given, widen_gates<Step>(product_.results()));
      if (earlier != nullptr) slots = Step::with_recurrent(slots, widen_gates<Step>(*earlier));
      const Slots active = Step::activate(slots);
      const auto advanced = Step::forward(active, previous, marks, shape_.clip.narrow);
      send({place.turn + 1, tile}, advanced.carried.h * factor);
      store(step, tile, active, advanced);
    }
    if (!job_.has_tile(1)) read_input({step + 1, 0});
    product_.follow_sending(job_.after(place));
    const bool ends_turn = !job_.has_tile(tile + 1);
    y_.advance(ends_turn);
    record_.advance(ends_turn);
  }

  CAULK_DEVICE void store(int step, int tile, const Slots& active, const typename Step::Advanced& advanced) {
    shared_.cells.state(tile) = advanced.carried;
    ptx::store_if(is_real(tile), y_.place(), narrow<T>(advanced.output.h));
    if (Step::kHasC && shape_.has_forms && sweep_.cells && is_real(tile))
      rnn::as<T>(sweep_.cells.at(step, job_.row(tile)))[crew_unit()] = narrow<T>(advanced.output.c);
    if (records_ != 0 && job_.has_cell(tile))
      store_record<T, Step>(active, advanced.recorded, shape_, record_.place(), crew_unit());
  }

  const Job job_;
  const Sweep& sweep_;
  const rnn::CellShape& shape_;
  Shared& shared_;
  Recurrence product_;
  Outbox<Arithmetic, 1> outbox_;
  const Vote vote_;
  Schedule schedule_{sweep_.time, shape_.hidden, false};
  const int gate_pitch_ = in_register(input_layout(shape_, sweep_).padded_hidden);
  const int records_ = in_register(sweep_.records ? 1 : 0);
  Input input_{};
  Walker<const std::byte> inputs_{shared_.input, sweep_.input, job_,
                                  crew_unit() * static_cast<int>(sizeof(T)), false};
  Walker<std::byte> y_{shared_.y, sweep_.y, job_, crew_unit() * static_cast<int>(sizeof(T)), false};
  Walker<std::byte> record_{shared_.record, sweep_.records, job_, 0, false};
};

}  // namespace caulk::gpu::nvidia::grid
