// The forward sweep of a broad crew. A thread's states stay in its registers.
#pragma once

#include "gpu/nvidia/rnn/grid/broad/product.cuh"

namespace caulk::gpu::nvidia::grid::broad {

template <Precision kPrecision, CellKind kKind>
class ForwardThread {
  using Arithmetic = nvidia::Arithmetic<kPrecision>;
  using T = typename Arithmetic::T;
  using Step = gpu::Step<kKind, typename Arithmetic::Math>;
  using State = typename Step::State;
  using Slots = typename Step::Slots;
  static constexpr int kGates = gate_count(kKind);
  using Recurrence = Product<Arithmetic, kGates>;

 public:
  using Sweep = rnn::ForwardSweep;

  CAULK_DEVICE ForwardThread(const Params<Sweep>& p, uint4* weights)
      : p_(p),
        sweep_(p.sweeps[p.jobs[blockIdx.y].sweep]),
        shape_(p.shape),
        tile_(p),
        product_(p.crew, tile_, weights),
        outbox_(p.crew) {}

  CAULK_DEVICE void run() {
    const bool is_large = tile_.exists() && begin();
    if constexpr (may_take_two_turns(kPrecision, kKind)) Vote(p_).cast(is_large);
    product_.load(p_.crew, p_.jobs[blockIdx.y].weights);
    if (may_take_two_turns(kPrecision, kKind) && Vote(p_).any_holds()) return;
    sync_block();
    if (!tile_.exists()) return;
    // No sooner, since a launch that takes two turns would find it, and lays its messages out in another way.
    send(0);
    for (int step = 0; step < tile_.steps(); ++step) advance(step);
    CAULK_UNROLL
    for (int i = 0; i < kRows * kRunUnits; ++i) {
      const int j = i / kRunUnits, u = i % kRunUnits;
      if (tile_.has_row(j))
        store_states<T>(states_[j][u], sweep_.to, tile_.row(j), shape_.hidden, Tile::first_unit() + u);
    }
  }

 private:
  // Returns whether any first h is too large to round.
  CAULK_DEVICE bool begin() {
    bool is_large = false;
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) {
      const bool is_cut = sweep_.time.is_cut(0, tile_.row(j));
      CAULK_UNROLL
      for (int u = 0; u < kRunUnits; ++u) {
        states_[j][u] =
            is_cut ? State{}
                   : load_states<T, State>(sweep_.from, tile_.row(j), shape_.hidden, Tile::first_unit() + u);
        is_large |= is_too_large_to_round(states_[j][u].h);
      }
    }
    factors_ = Factors(sweep_.kept, tile_);
    return is_large;
  }

  CAULK_DEVICE void send(int step) const {
    Run<float> h[kRows];
    CAULK_UNROLL
    for (int i = 0; i < kRows * kRunUnits; ++i) {
      const int j = i / kRunUnits, u = i % kRunUnits;
      h[j].at[u] = states_[j][u].h * factors_.of(j, u);
    }
    outbox_.send(tile_, step, 0, h);
  }

  CAULK_DEVICE FetchedSlots<T, kGates> read_input(int step, int j) const {
    const GateLayout layout = input_layout(shape_, sweep_);
    const std::byte* row = sweep_.input.at(step, tile_.row(j));
    // A different lane prefetches each gate.
    ptx::prefetch_if(lane_place() < kGates && step + kPrefetchSteps < tile_.steps(),
                     rnn::as<T>(row + kPrefetchSteps * sweep_.input.step_stride) +
                         lane_place() * layout.padded_hidden + Tile::first_unit());
    return {row, Tile::first_unit(), layout};
  }

  CAULK_DEVICE void advance(int step) {
    FetchedSlots<T, kGates> fetched[kRows];
    Marks marks[kRows];
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) {
      fetched[j] = read_input(step, j);
      marks[j] = sweep_.time.marks(static_cast<uint32_t>(step), tile_.row(j));
    }
    typename Recurrence::Results results;
    product_.multiply(step, results);

    // No registers are free to hold these through the product.
    const auto biases =
        rnn::as<Run<Pack<float, Step::kSlots>>>(p_.jobs[blockIdx.y].biases)[Tile::first_unit() / kRunUnits];
    const Run<Pack<T, kGates>> inputs[]{fetched[0].unpacked(kGateOrder), fetched[1].unpacked(kGateOrder)};
    Slots active[kRows][kRunUnits];
    typename Step::Advanced advanced[kRows][kRunUnits];
    CAULK_UNROLL
    for (int i = 0; i < kRows * kRunUnits; ++i) {
      const int j = i / kRunUnits, u = i % kRunUnits;
      active[j][u] =
          Step::activate(Step::sum(widen_slots<Step>(biases.at[u]), widen_gates<Step>(inputs[j].at[u]),
                                   widen_gates<Step>(results[j].at[u])));
      advanced[j][u] =
          Step::forward(active[j][u], states_[j][u], tile_.marks_of_cell(marks[j], j, u), shape_.clip.narrow);
      states_[j][u] = advanced[j][u].carried;
    }
    send(step + 1);
    CAULK_UNROLL
    for (int j = 0; j < kRows; ++j) {
      if (!tile_.has_row(j)) break;
      store_output(sweep_.y, step, j, advanced[j], &State::h);
      if (Step::kHasC && sweep_.cells) store_output(sweep_.cells, step, j, advanced[j], &State::c);
      if (sweep_.records) record(sweep_.records.at(step, tile_.row(j)), active[j], advanced[j]);
    }
  }

  CAULK_DEVICE void store_output(const rnn::Sequence& to, int step, int j,
                                 const typename Step::Advanced* advanced, float State::* which) const {
    Run<T> values;
    CAULK_UNROLL
    for (int u = 0; u < kRunUnits; ++u) values.at[u] = narrow<T>(advanced[u].output.*which);
    store_pack(values, rnn::as<T>(to.at(step, tile_.row(j))) + Tile::first_unit(), tile_.units_left());
  }

  // This is store_record for a run.
  CAULK_DEVICE void record(std::byte* to, const Slots* active,
                           const typename Step::Advanced* advanced) const {
    Run<Pack<T, Step::kSlots>> slots;
    Run<float> c;
    Run<T> h;
    CAULK_UNROLL
    for (int u = 0; u < kRunUnits; ++u) {
      slots.at[u] = narrow_slots<T, Step>(Step::encoded(active[u]));
      c.at[u] = advanced[u].recorded.c;
      h.at[u] = narrow<T>(advanced[u].recorded.h);
    }
    const rnn::RecordLayout& layout = shape_.record;
    const int first = Tile::first_unit();
    if (layout.has_slots()) Runs<T>::store_slots(slots, to, first, {GateOrder::kByUnit});
    if (Step::kHasC) Runs<T>::from(layout.c<T>(to) + first) = c;
    if (first < shape_.padded_output) Runs<T>::from(layout.h<T>(to) + first) = h;
  }

  const Params<Sweep>& p_;
  const Sweep& sweep_;
  const rnn::CellShape& shape_;
  const Tile tile_;
  const Recurrence product_;
  const Outbox<Arithmetic, 1> outbox_;
  Factors factors_;
  State states_[kRows][kRunUnits];
};

}  // namespace caulk::gpu::nvidia::grid::broad
