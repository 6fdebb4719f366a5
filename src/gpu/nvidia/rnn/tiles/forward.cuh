// A multiplying thread of the forward sweep. pipeline.cuh has the split of work and the synchronisation.
//
// The sums start as the biases. The product of x comes first, since it waits for no other block, and so it
// runs while h travels. A thread then has every slot of its cells. It publishes their h before it stores
// anything else. A record's h is the one that its step found, so the step before writes it.
//
// A unit that only pads has zero weights, but an infinite x makes it NaN. No product sees that: the map of h
// ends with the last real unit, and a record's h is cleared.
#pragma once

#include "gpu/nvidia/rnn/tiles/cells.cuh"

namespace caulk::gpu::nvidia::tiles {

template <Precision kPrecision, CellKind kKind, int kUnits>
class ForwardThread {
 public:
  using Sweep = rnn::ForwardSweep;
  using T = typename Arithmetic<kPrecision>::T;
  static constexpr int kColumns = gate_count(kKind) * kUnits;

  CAULK_DEVICE ForwardThread(const Params<Sweep>& p, Shared& shared, const Item& first, int warpgroup)
      : p_(p),
        warpgroup_(warpgroup),
        items_(p.tiling, first, warpgroup),
        biases_(shared.biases[warpgroup]),
        multiplier_(p.tiling, shared, warpgroup) {}

  CAULK_DEVICE void run() {
    items_.for_each([&](const Item& item) { begin(Mine(p_, item, warpgroup_)); });
    multiplier_.await_resident_weights();
    CAULK_UNROLL_BY(1)
    for (int step = 0; step < steps_of(p_); ++step)
      items_.for_each([&](const Item& item) CAULK_INLINED { advance(step, item); });
    items_.for_each([&](const Item& item) {
      const Mine cells(p_, item, warpgroup_);
      cells.for_each_run([&](int group, int r) { cells.give_last_states(group, r, false); });
    });
  }

 private:
  using Step = gpu::Step<kKind, typename Arithmetic<kPrecision>::Math>;
  using Slots = typename Step::Slots;
  using Mine = Cells<T, Step, Sweep, kUnits>;
  static constexpr int kGroups = kUnits / kGroupUnits;
  // The registers hold the results of so many runs at once.
  static constexpr int kRuns = kGroups <= 2 ? kGroups * kThreadRows : 1;
  static_assert(Step::kSlots * kUnits * sizeof(float) <= sizeof(Shared::biases[0]));

  struct Sums {
    float gates[kColumns / 2];
    float apart[kUnits / 2];  // It has slot 0, if the recurrent product does not feed that.
  };
  static_assert(Step::kFirstRecurrentSlot <= 1);

  struct Results {
    Slots active[kRunUnits];
    typename Step::Advanced advanced[kRunUnits];
  };

  CAULK_DEVICE void begin(const Mine& cells) {
    cells.for_each_run([&](int group, int r) {
      const Run<float> h = cells.take_first_states(group, r, true);
      const auto rounded = narrow_run<T>([&](int u) { return h.at[u]; });
      ptx::store_if(true, cells.exchanged(0, r) + group * kGroupUnits, narrow_run<T>([&](int u) {
                      return h.at[u] *
                             cells.sweep.kept.template factor<float>(cells.row(r), cells.unit(group) + u);
                    }));
      if (cells.sweep.records && cells.steps() > 0)
        record_h(cells.row_of(cells.sweep.records, 0, r), cells, group, true, cells.marks(0, r).is_active,
                 rounded);
    });
    if (steps_of(p_) > 0) multiplier_.publish();
  }

  // They lie by slot in shared memory. Most blocks have the same units in every item, and so do this once.
  CAULK_DEVICE void hold_biases(int unit_tile) {
    if (unit_tile == held_biases_) return;
    held_biases_ = unit_tile;
    ptx::sync_warpgroup(kFirstBiasBarrier + warpgroup_);
    const int place = static_cast<int>(threadIdx.x) % kWarpgroupThreads;
    const int unit = unit_tile * kUnits + place;
    if (place < kUnits) {
      const Slots biases =
          unit < p_.layer.shape.hidden ? load_slots<float, Step>(p_.layer.biases[blockIdx.y], unit) : Slots{};
      CAULK_UNROLL
      for (int s = 0; s < Step::kSlots; ++s) biases_[s * kUnits + place] = biases.at[s];
    }
    ptx::sync_warpgroup(kFirstBiasBarrier + warpgroup_);
  }

  // Calls `body(index among a gate's sums, bias)`.
  template <class Body>
  CAULK_DEVICE void for_each_bias(int slot, Body body) const {
    CAULK_UNROLL
    for (int group = 0; group < kGroups; ++group) {
      const Run<float> biases =
          reinterpret_cast<const Run<float>*>(biases_ + slot * kUnits + group * kGroupUnits)[lane_place()];
      CAULK_UNROLL
      for (int i = 0; i < kThreadRows * kRunUnits; ++i)
        body(sum_index(group, i / kRunUnits, i % kRunUnits), biases.at[i % kRunUnits]);
    }
  }

  // Between the products, a gate that keeps them apart moves on to its second slot. Such a cell gets its
  // biases only now, since the compiler serialises two products that share only some of their registers.
  CAULK_DEVICE void set_apart(Sums& sums) const {
    constexpr int kApart = input_gate(kKind, 0);
    for_each_bias(0, [&](int i, float bias) { sums.apart[i] = sums.gates[kApart * kUnits / 2 + i] + bias; });
    CAULK_UNROLL
    for (int gate = 0; gate < Step::kGates; ++gate) {
      for_each_bias(Step::kFirstRecurrentSlot + gate, [&](int i, float bias) {
        float& sum = sums.gates[gate * kUnits / 2 + i];
        sum = gate == kApart ? bias : sum + bias;
      });
    }
  }

  CAULK_DEVICE void start_sums(Sums& sums, const Mine& cells, int step) const {
    CAULK_UNROLL
    for (int gate = 0; gate < Step::kGates; ++gate) {
      for_each_bias(gate, [&](int i, float bias) {
        sums.gates[gate * kUnits / 2 + i] = Step::kFirstRecurrentSlot > 0 ? 0 : bias;
      });
    }
    if (p_.tiling.input_stages > 0) return;
    // The layer skips its input product.
    CAULK_UNROLL
    for (int run = 0; run < kGroups * kThreadRows; ++run) {
      const int group = run / kThreadRows;
      const int r = run % kThreadRows;
      const auto x = load_if<Run<T>>(cells.has_place(group, r),
                                     rnn::as<T>(cells.row_of(cells.sweep.input, step, r)) + cells.unit(group))
                         .values();
      CAULK_UNROLL
      for (int i = 0; i < Step::kGates * kRunUnits; ++i)
        sums.gates[sum_index(i / kRunUnits * kGroups + group, r, i % kRunUnits)] +=
            widen(x.at[i % kRunUnits]);
    }
  }

  CAULK_DEVICE void advance(int step, const Item& item) {
    const Mine cells(p_, item, warpgroup_);
    hold_biases(item.unit_tile);
    const bool is_last = step + 1 == steps_of(p_);
    const RowMarks marks[kThreadRows] = {cells.marks(step, 0), cells.marks(step, 1)};
    if (step == 0 || !p_.tiling.has_one_tile_each()) {
      CAULK_UNROLL
      for (int run = 0; run < kGroups * kThreadRows; ++run)
        cells.fetch_kept(kept_[run], run / kThreadRows, run % kThreadRows);
    }

    // The widest tiles have no registers to hold h through the product, nor those of a GRU the mask.
    constexpr bool kHoldsMask = kRuns > 1 || Step::kFirstRecurrentSlot == 0;
    uint32_t undropped = kHoldsMask && cells.sweep.kept ? cells.undropped_units() : 0;
    Run<float> h[kRuns];
    const auto fetch_waiting_h = [&](int first) CAULK_INLINED {
      for (Run<float>& none : h) none = {};
      if (!cells.sweep.time.may_have_padding()) return;
      CAULK_UNROLL
      for (int run = first; run < first + kRuns; ++run)
        h[run - first] =
            cells.fetch_h_if(!marks[run % kThreadRows].is_active, run / kThreadRows, run % kThreadRows);
    };
    if (kRuns > 1) fetch_waiting_h(0);
    Sums sums;
    start_sums(sums, cells, step);
    multiplier_.await_turn(step, item.number);
    multiplier_.multiply_input(sums.gates);
    if constexpr (Step::kFirstRecurrentSlot > 0) set_apart(sums);
    multiplier_.multiply_recurrent(sums.gates, is_last, item.number);

    CAULK_UNROLL
    for (int first = 0; first < kGroups * kThreadRows; first += kRuns) {
      Results results[kRuns];
      if (kRuns == 1) fetch_waiting_h(first);
      CAULK_UNROLL
      for (int run = first; run < first + kRuns; ++run) {
        const int group = run / kThreadRows;
        const int r = run % kThreadRows;
        results[run - first] = apply_cells(sums, group, r, h[run - first], marks[r]);
        ptx::store_if(cells.has_place(group, r), cells.exchanged(step + 1, r) + group * kGroupUnits,
                      carried_h<T>(results[run - first]));
      }
      if (cells.sweep.kept) {
        if (!kHoldsMask) undropped = cells.undropped_units();
        // This overwrites what was just stored, so that a sweep with no dropout pays only for the branch.
        CAULK_UNROLL
        for (int run = first; run < first + kRuns; ++run) {
          const int group = run / kThreadRows;
          const int r = run % kThreadRows;
          ptx::store_if(cells.has_place(group, r), cells.exchanged(step + 1, r) + group * kGroupUnits,
                        narrow_run<T>([&](int u) {
                          return results[run - first].advanced[u].carried.h * cells.factor(undropped, run, u);
                        }));
        }
      }
      if (first + kRuns == kGroups * kThreadRows && !is_last) multiplier_.publish();
      store(results, cells, step, first, marks);
    }
    if (is_last || !p_.tiling.has_one_tile_each()) {
      CAULK_UNROLL
      for (int run = 0; run < kGroups * kThreadRows; ++run)
        cells.store_kept(kept_[run], run / kThreadRows, run % kThreadRows);
    }
  }

  template <class Rounded>
  static CAULK_DEVICE auto carried_h(const Results& results) {
    return narrow_run<Rounded>([&](int u) { return results.advanced[u].carried.h; });
  }

  CAULK_DEVICE Results apply_cells(const Sums& sums, int group, int r, const Run<float>& h, Marks marks) {
    Run<float>& kept = kept_[group * kThreadRows + r];
    Results results;
    CAULK_UNROLL
    for (int u = 0; u < kRunUnits; ++u) {
      Slots slots;
      CAULK_UNROLL
      for (int gate = 0; gate < Step::kGates; ++gate)
        slots.at[Step::kFirstRecurrentSlot + gate] = sums.gates[sum_index(gate * kGroups + group, r, u)];
      if constexpr (Step::kFirstRecurrentSlot > 0) slots.at[0] = sums.apart[sum_index(group, r, u)];
      results.active[u] = Step::activate(slots);
      results.advanced[u] = Step::forward(results.active[u], Mine::joined(kept.at[u], h.at[u]), marks,
                                          p_.layer.shape.clip.narrow);
      kept.at[u] = Mine::kept_of(results.advanced[u].carried);
    }
    return results;
  }

  CAULK_DEVICE void store(const Results (&results)[kRuns], const Mine& cells, int step, int first,
                          const RowMarks (&marks)[kThreadRows]) const {
    const auto for_each_run = [&](auto body) CAULK_INLINED {
      CAULK_UNROLL
      for (int i = 0; i < kRuns; ++i) body(results[i], (first + i) / kThreadRows, (first + i) % kThreadRows);
    };
    const auto store_output = [&](const rnn::Sequence& to, float Step::State::* which) CAULK_INLINED {
      const auto place_of = [&](int group, int r) {
        return rnn::as<T>(cells.row_of(to, step, r)) + cells.unit(0) + group * kGroupUnits;
      };
      const auto rounded = [&](const Results& result) {
        return narrow_run<T>([&](int u) { return result.advanced[u].output.*which; });
      };
      for_each_run([&](const Results& result, int group, int r) {
        ptx::store_if(p_.has_whole_runs && cells.has_row(r) && cells.real_units(group) > 0,
                      place_of(group, r), rounded(result));
      });
      if (p_.has_whole_runs) return;
      for_each_run([&](const Results& result, int group, int r) {
        const auto values = std::bit_cast<Run<T>>(rounded(result));
        CAULK_UNROLL
        for (int u = 0; u < kRunUnits; ++u)
          ptx::store_if(cells.has_row(r) && u < cells.real_units(group), place_of(group, r) + u,
                        values.at[u]);
      });
    };
    for_each_run([&](const Results& result, int group, int r) {
      const bool is_changed = marks[r].is_active || marks[r].is_cleared;
      cells.store_h_if(is_changed && !marks[r].is_next_active, carried_h<float>(result), group, r);
    });
    store_output(cells.sweep.y, &Step::State::h);
    if (Step::kHasC && cells.sweep.cells) store_output(cells.sweep.cells, &Step::State::c);
    if (!cells.sweep.records) return;
    for_each_run([&](const Results& result, int group, int r) {
      std::byte* const record = cells.row_of(cells.sweep.records, step, r);
      const rnn::RecordLayout& layout = p_.layer.shape.record;
      const bool stores = cells.has_place(group, r);
      record_slots(record, cells.unit(group), stores && layout.has_slots(), result.active);
      if constexpr (Step::kHasC) {
        ptx::store_if(stores, layout.c<T>(record) + cells.unit(group),
                      narrow_run<float>([&](int u) { return result.advanced[u].recorded.c; }));
      }
      record_h(record + cells.sweep.records.step_stride, cells, group, stores && step + 1 < cells.steps(),
               marks[r].is_next_active, carried_h<T>(result));
    });
  }

  // It is zero in a padded step and a padded unit.
  template <class Rounded>
  CAULK_DEVICE void record_h(std::byte* record, const Mine& cells, int group, bool stores, bool is_active,
                             Rounded h) const {
    auto words = std::bit_cast<Pack<uint32_t, sizeof(T)>>(h);
    const int bits = is_active ? cells.real_units(group) * 8 * int{sizeof(T)} : 0;
    CAULK_UNROLL
    for (int i = 0; i < int{sizeof(T)}; ++i) words.at[i] &= __funnelshift_lc(~0U, 0, max(bits - 32 * i, 0));
    ptx::store_if(stores, p_.layer.shape.record.template h<T>(record) + cells.unit(group),
                  std::bit_cast<Rounded>(words));
  }

  // A store that fills only half of each sector takes over twice as long. So where a run's slots are several
  // stores, two neighbouring lanes trade halves, and write first the even lane's sector and then the odd
  // lane's.
  static CAULK_DEVICE void record_slots(std::byte* record, int unit, bool stores,
                                        const Slots (&active)[kRunUnits]) {
    using Four = decltype(narrow_four<T>(0, 0, 0, 0));
    Pack<Four, Step::kSlots> slots;
    CAULK_UNROLL
    for (int i = 0; i < Step::kSlots; ++i) {
      slots.at[i] = narrow_run<T>([&](int j) {
        const int index = i * kRunUnits + j;
        return Step::encoded(active[index / Step::kSlots]).at[index % Step::kSlots];
      });
    }
    std::byte* const own = record + unit / kRunUnits * sizeof(slots);
    if constexpr (Step::kSlots == 1) {
      ptx::store_if(stores, own, slots.at[0]);
    } else {
      const bool is_odd = lane_index() % 2 == 1;
      std::byte* const pair = own - (is_odd ? sizeof(slots) - 16 : 0);
      const auto sectors = std::bit_cast<Pack<Pack<float, 8>, sizeof(slots) / 32>>(slots);
      CAULK_UNROLL
      for (int i = 0; i < int{sizeof(slots)} / 32; ++i) {
        Run<float> first;
        Run<float> second;
        CAULK_UNROLL
        for (int w = 0; w < 4; ++w) {
          const float low = sectors.at[i].at[w];
          const float high = sectors.at[i].at[4 + w];
          const float traded = shuffle_xor(is_odd ? low : high, 1);
          first.at[w] = is_odd ? traded : low;
          second.at[w] = is_odd ? high : traded;
        }
        ptx::store_if(stores, pair + 32 * i, std::bit_cast<float4>(first));
        ptx::store_if(stores, pair + 32 * i + sizeof(slots), std::bit_cast<float4>(second));
      }
    }
  }

  const Params<Sweep>& p_;
  const int warpgroup_;
  const OwnItems items_;
  float* const biases_;
  int held_biases_ = -1;
  Multiplier<T, kColumns> multiplier_;
  Run<float> kept_[kGroups * kThreadRows] = {};
};

}  // namespace caulk::gpu::nvidia::tiles
