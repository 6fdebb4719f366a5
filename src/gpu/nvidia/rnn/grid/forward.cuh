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

#include "gpu/nvidia/rnn/grid/product.cuh"

namespace caulk::gpu::nvidia::grid {

// A ReLU's h has no bound to tell a large one by.
constexpr bool may_take_two_turns(Precision precision, CellKind cell) {
  return is_16_bit(precision) && cell != CellKind::kRelu;
}

template <Precision kPrecision, CellKind kKind, bool kTakesTwoTurns = false>
class ForwardThread {
  using Arithmetic = nvidia::Arithmetic<kPrecision>;
  using T = typename Arithmetic::T;
  using Step = gpu::Step<kKind, typename Arithmetic::Math>;
  using State = typename Step::State;
  using Slots = typename Step::Slots;
  static constexpr int kGates = gate_count(kKind);
  using Recurrence = Product<Arithmetic, kGates, RegisterBudget<Arithmetic, kGates, false>>;
  using Results = typename Recurrence::Results;
  static constexpr bool kMayTakeTwoTurns = may_take_two_turns(kPrecision, kKind);

 public:
  using Sweep = rnn::ForwardSweep;

  struct Shared {
    typename Recurrence::Shared product;
    typename Outbox<Arithmetic, 1>::Shared outbox;
    State states[kMostTiles][kThreads];
    Pack<float, Step::kSlots> biases[kBlockUnits];
    KeptCells kept;
  };

  CAULK_DEVICE ForwardThread(const Params<Sweep>& p, Shared& shared, uint4* shared_weights)
      : job_(p),
        sweep_(p.sweeps[job_.direction]),
        shape_(p.shape),
        shared_(shared),
        product_(p, job_, shared.product, shared_weights),
        outbox_(shared.outbox, p.crew),
        vote_(p) {
    // The first product's barriers follow.
    if (cell_row() == 0)
      shared.biases[cell_unit()] = rnn::as<Pack<float, Step::kSlots>>(p.jobs[blockIdx.y].biases)[crew_unit()];
  }

  CAULK_DEVICE void run() {
    shared_.kept.find(sweep_.kept, job_);
    if constexpr (kTakesTwoTurns) {
      if (!vote_.any_holds()) return;
      // This sends again what the launch before sent.
      for (int tile = 0; job_.has_tile(tile); ++tile) begin(tile);
      product_.open();
      take_steps_in_two_turns();
    } else {
      bool is_large = false;
      for (int tile = 0; job_.has_tile(tile); ++tile) is_large |= is_too_large_to_round(begin(tile));
      if constexpr (kMayTakeTwoTurns) vote_.cast(is_large);
      product_.open();
      if (kMayTakeTwoTurns && vote_.any_holds()) return product_.close();
      take_steps();
    }
    product_.close();
    for (int tile = 0; job_.has_cell(tile); ++tile)
      store_states<T>(state(tile), sweep_.to, job_.row(tile), shape_.hidden, crew_unit());
  }

 private:
  // This flag is beside the marks, so that one register holds all through the product.
  static constexpr uint32_t kIsKept = 8;

  struct Inputs {
    Pack<T, kGates> gates;
    StepFlags flags;
  };

  CAULK_DEVICE State& state(int tile) const { return shared_.states[tile][threadIdx.x]; }
  CAULK_DEVICE float factor(int tile) const { return shared_.kept.factor(sweep_.kept, tile); }
  CAULK_DEVICE bool is_real(int tile) const { return job_.has_cell(tile) && crew_unit() < shape_.hidden; }

  CAULK_DEVICE uint32_t steps() const { return static_cast<uint32_t>(sweep_.time.steps); }

  static CAULK_DEVICE bool is_too_large_to_round(float h) { return fabsf(h) > 8 && fabsf(h) < INFINITY; }

  CAULK_DEVICE void take_steps() {
    for (uint32_t step = 0; step < steps(); ++step) {
      for (int tile = 0; job_.has_tile(tile); ++tile) {
        const Inputs inputs = read_inputs(step, tile);
        advance(step, step + 1, tile, inputs, product_.multiply(step, tile));
      }
    }
  }

  CAULK_DEVICE void take_steps_in_two_turns() {
    Results of_first_turn[kMostTiles];
    for (uint32_t turn = 0; turn < 2 * steps(); ++turn) {
      for (int tile = 0; job_.has_tile(tile); ++tile) {
        Results recurrent = product_.multiply(turn, tile);
        if (turn % 2 == 0) {
          of_first_turn[tile] = recurrent;
          send(turn + 1, tile, outbox_.lost_part(state(tile).h * factor(tile)));
          continue;
        }
        CAULK_UNROLL
        for (int gate = 0; gate < kGates; ++gate) recurrent.at[gate] += of_first_turn[tile].at[gate];
        advance(turn / 2, turn + 1, tile, read_inputs(turn / 2, tile), recurrent);
      }
    }
  }

  CAULK_DEVICE void send(uint32_t turn, int tile, float h) {
    const float term = Arithmetic::template operand_of<kKind>(h);
    outbox_.send(job_.message(turn, tile), job_.has_cell(tile), &term);
  }

  // Returns the thread's first h.
  CAULK_DEVICE float begin(int tile) {
    const bool loads = job_.has_cell(tile) && !sweep_.time.is_cut(0, job_.row(tile));
    const State first =
        loads ? load_states<T, State>(sweep_.from, job_.row(tile), shape_.hidden, crew_unit()) : State{};
    state(tile) = first;
    send(0, tile, first.h * factor(tile));
    return first.h;
  }

  CAULK_DEVICE Inputs read_inputs(uint32_t step, int tile) const {
    if (!is_real(tile)) return {};
    const Marks marks = sweep_.time.marks(step, job_.row(tile));
    const std::byte* first = sweep_.input.at(step, job_.row(tile)) + crew_unit() * sizeof(T);
    const GateLayout layout = input_layout(shape_, sweep_);
    // A thread for each gate.
    ptx::prefetch_if(cell_unit() < kGates && step + kPrefetchSteps < static_cast<uint32_t>(sweep_.time.steps),
                     first + kPrefetchSteps * sweep_.input.step_stride +
                         cell_unit() * layout.padded_hidden * static_cast<int>(sizeof(T)));
    return {fetch_slots<T, kGates>(first, 0, layout),
            {in_register(StepFlags::bits_of(marks, 0) | (shared_.kept.keeps(tile) ? kIsKept : 0))}};
  }

  CAULK_DEVICE void advance(uint32_t step, uint32_t next_turn, int tile, const Inputs& inputs,
                            const Results& recurrent) {
    const Slots active =
        Step::activate(Step::sum(widen_slots<Step>(shared_.biases[cell_unit()]),
                                 widen_gates<Step>(inputs.gates), widen_gates<Step>(recurrent)));
    const auto advanced = Step::forward(active, state(tile), inputs.flags.of_row(0), shape_.clip.narrow);
    send(next_turn, tile,
         advanced.carried.h * sweep_.kept.template factor_if<float>((inputs.flags.bits & kIsKept) != 0));
    state(tile) = advanced.carried;

    if (is_real(tile))
      rnn::as<T>(sweep_.y.at(step, job_.row(tile)))[crew_unit()] = narrow<T>(advanced.output.h);
    if (Step::kHasC && shape_.has_forms && sweep_.cells && is_real(tile))
      rnn::as<T>(sweep_.cells.at(step, job_.row(tile)))[crew_unit()] = narrow<T>(advanced.output.c);
    if (!sweep_.records || !job_.has_cell(tile)) return;
    store_record<T, Step>(active, advanced.recorded, shape_.record, sweep_.records.at(step, job_.row(tile)),
                          crew_unit());
  }

  const Job job_;
  const Sweep& sweep_;
  const rnn::CellShape& shape_;
  Shared& shared_;
  Recurrence product_;
  Outbox<Arithmetic, 1> outbox_;
  const Vote vote_;
};

}  // namespace caulk::gpu::nvidia::grid
