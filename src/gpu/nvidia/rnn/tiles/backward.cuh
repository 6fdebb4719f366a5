// A multiplying thread of the backward sweep. pipeline.cuh has the split of work and the synchronisation.
//
// Round n takes the nth step from the end. Its product brings the gradient of h from the gate rows that the
// round before wrote, so publishing costs no store of its own. The last round has no step, and only passes
// that gradient on. Records are asked for before the product, which hides their latency.
#pragma once

#include "gpu/nvidia/rnn/tiles/cells.cuh"

namespace caulk::gpu::nvidia::tiles {

template <Precision kPrecision, CellKind kKind, int kUnits>
class BackwardThread {
 public:
  using Sweep = rnn::BackwardSweep;
  using T = typename Arithmetic<kPrecision>::T;
  static constexpr int kColumns = kUnits;

  CAULK_DEVICE BackwardThread(const Params<Sweep>& p, Shared& shared, const Item& first, int warpgroup)
      : p_(p),
        warpgroup_(warpgroup),
        items_(p.tiling, first, warpgroup),
        multiplier_(p.tiling, shared, warpgroup) {}

  CAULK_DEVICE void run() {
    items_.for_each([&](const Item& item) { begin(Mine(p_, item, warpgroup_)); });
    // Other lanes add to the sums that a lane has cleared.
    sync_wave();
    multiplier_.await_resident_weights();
    CAULK_UNROLL_BY(1)
    for (int round = 0; round <= steps_of(p_); ++round) {
      items_.for_each([&](const Item& item)
                          CAULK_INLINED { retreat(round, Mine(p_, item, warpgroup_), item.number); });
    }
    items_.for_each([&](const Item& item) {
      const Mine cells(p_, item, warpgroup_);
      cells.for_each_run([&](int group, int r) { cells.give_last_states(group, r, true); });
    });
  }

 private:
  using Step = gpu::Step<kKind, typename Arithmetic<kPrecision>::Math>;
  using Slots = typename Step::Slots;
  using Recorded = rnn::RecordLayout::State<T, Step>;
  using Mine = Cells<T, Step, Sweep, kUnits>;
  static constexpr int kGroups = kUnits / kGroupUnits;
  static constexpr int kWordUnits = 4 / sizeof(T);
  static constexpr int kRunSlots = kRunUnits * Step::kSlots;
  // The registers hold the inputs of so many groups at once, and the results of so many.
  static constexpr int kGroupsAhead = kGroups > 2 && sizeof(T) == 4 ? 1 : std::min(kGroups, 2);
  static constexpr int kGroupsAtOnce = kGroups <= 2 ? kGroups : 1;

  using RunSlots = Pack<T, kRunSlots>;  // They are by unit.

  struct Inputs {
    Words<RunSlots> slots;
    Words<Run<Recorded>> recorded;
    Words<Run<T>> dy;
    Run<float> h;
  };

  struct Results {
    Slots gradients[kRunUnits];
    Run<float> h;
  };

  // The thread's first run in each array of one row.
  struct Row {
    RowMarks marks;
    const std::byte* slots;
    const Recorded* recorded;
    const T* dy;
  };

  [[nodiscard]] CAULK_DEVICE const rnn::CellShape& shape() const { return p_.layer.shape; }

  [[nodiscard]] CAULK_DEVICE float* slot_sums(const Mine& cells, uint32_t row, int group) const {
    return rnn::as<float>(cells.sweep.slot_sums) +
           (int64_t{row} * shape().padded_hidden + cells.unit(group)) * Step::kSlots;
  }

  CAULK_DEVICE void begin(const Mine& cells) const {
    cells.for_each_run([&](int group, int r) {
      cells.take_first_states(group, r, false);
      if (cells.sweep.is_first)
        *reinterpret_cast<Pack<float, kRunSlots>*>(slot_sums(cells, cells.row(r), group)) = {};
    });
  }

  [[nodiscard]] CAULK_DEVICE Row row_of(const Mine& cells, int step, int r) const {
    const Sweep& sweep = cells.sweep;
    const int unit = cells.unit(0);
    return {cells.marks(step, r),
            cells.row_of(sweep.slots, step, r) +
                unit * sizeof(T) * (shape().record.has_slots() ? Step::kSlots : 1),
            shape().record.template state<T, Step>(cells.row_of(sweep.records, step, r)) + unit,
            rnn::as<T>(cells.row_of(sweep.dy, step, r)) + unit};
  }

  // Asks for the inputs of kCount runs. A padded step's records may hold anything, and are not read.
  template <int kCount>
  CAULK_DEVICE void fetch(const Mine& cells, const Row (&rows)[kThreadRows], int first,
                          Inputs* inputs) const {
    const auto for_each_run = [&](auto body) CAULK_INLINED {
      CAULK_UNROLL
      for (int run = first; run < first + kCount; ++run) {
        const Row& row = rows[run % kThreadRows];
        body(inputs[run], row, run / kThreadRows, run % kThreadRows,
             row.marks.is_active && cells.has_group(run / kThreadRows));
      }
    };
    for_each_run([&](Inputs& to, const Row& row, int group, int r, bool reads) {
      to = {.h = cells.fetch_h_if(!row.marks.is_next_active, group, r)};
      if constexpr (Step::kReadsState) to.recorded.load_if(reads, row.recorded + group * kGroupUnits);
    });
    if (p_.has_whole_runs) {
      for_each_run([&](Inputs& to, const Row& row, int group, int /*r*/, bool reads) {
        to.dy.load_if(reads && cells.sweep.dy && cells.real_units(group) > 0, row.dy + group * kGroupUnits);
      });
    } else {
      // dy is still aligned to words, and a 16-bit row of odd length ends with a zero.
      for_each_run([&](Inputs& to, const Row& row, int group, int /*r*/, bool reads) {
        const int units = reads && cells.sweep.dy ? cells.real_units(group) : 0;
        CAULK_UNROLL
        for (int u = 0; u < kRunUnits; u += kWordUnits)
          ptx::load_if<1>(u < units, row.dy + group * kGroupUnits + u, to.dy.at + u / kWordUnits);
      });
    }
    if (Step::kSlots == 1 || shape().record.has_slots()) {
      for_each_run([&](Inputs& to, const Row& row, int group, int /*r*/, bool reads) {
        to.slots.load_if(reads, rnn::as<T>(row.slots) + group * kGroupUnits * Step::kSlots);
      });
    } else {
      for_each_run([&](Inputs& to, const Row& row, int group, int /*r*/, bool reads) {
        to.slots = fetch_by_slot(reads, rnn::as<T>(row.slots) + group * kGroupUnits);
      });
    }
  }

  // The lean mode has recomputed them in the gate rows.
  CAULK_DEVICE Words<RunSlots> fetch_by_slot(bool reads, const T* from) const {
    RunSlots slots;
    CAULK_UNROLL
    for (int s = 0; s < Step::kSlots; ++s) {
      const Run<T> slot = load_if<Run<T>>(reads, from + s * shape().padded_hidden).values();
      CAULK_UNROLL
      for (int u = 0; u < kRunUnits; ++u) slots.at[u * Step::kSlots + s] = slot.at[u];
    }
    return std::bit_cast<Words<RunSlots>>(slots);
  }

  CAULK_DEVICE void call_to_l2(const Mine& cells, const Row& row, int group) const {
    const bool reads = row.marks.is_active && cells.has_group(group);
    const int offset = group * kGroupUnits;
    ptx::prefetch_if(reads && shape().record.has_slots(), rnn::as<T>(row.slots) + offset * Step::kSlots);
    ptx::prefetch_if(reads && Step::kReadsState, row.recorded + offset);
    ptx::prefetch_if(reads && cells.sweep.dy && cells.real_units(group) > 0, row.dy + offset);
  }

  // Makes the kept gradient the whole of c's. dc is aligned like dy.
  CAULK_DEVICE void complete_dc(const Mine& cells, const Row (&rows)[kThreadRows], int step) {
    CAULK_UNROLL
    for (int run = 0; run < kGroups * kThreadRows; ++run) {
      const int group = run / kThreadRows;
      const RowMarks& marks = rows[run % kThreadRows].marks;
      const std::byte* from =
          cells.row_of(cells.sweep.dc, step, run % kThreadRows) + cells.unit(group) * sizeof(T);
      const int units = marks.is_active && cells.sweep.dc ? cells.real_units(group) : 0;
      Words<Run<T>> dc;
      CAULK_UNROLL
      for (int u = 0; u < kRunUnits; u += kWordUnits)
        ptx::load_if<1>(u < units, from + u * sizeof(T), dc.at + u / kWordUnits);
      ptx::prefetch_if(units > 0 && step > 0, from - cells.sweep.dc.step_stride);
      CAULK_UNROLL
      for (int u = 0; u < kRunUnits; ++u)
        kept_[run].at[u] = Step::gradient_of_c(kept_[run].at[u], widen(dc.values().at[u]), marks);
    }
  }

  CAULK_DEVICE void retreat(int round, const Mine& cells, int item) {
    constexpr int kRuns = kGroups * kThreadRows;
    constexpr int kRunsAhead = kGroupsAhead * kThreadRows;
    constexpr int kRunsAtOnce = kGroupsAtOnce * kThreadRows;
    const int step = cells.steps() - 1 - round;
    const bool is_last = round == steps_of(p_);
    const Row rows[kThreadRows] = {row_of(cells, step, 0), row_of(cells, step, 1)};
    Inputs inputs[kRuns];
    if (round == 0 || !p_.tiling.has_one_tile_each()) {
      CAULK_UNROLL
      for (int run = 0; run < kRuns; ++run)
        cells.fetch_kept(kept_[run], run / kThreadRows, run % kThreadRows);
    }
    fetch<kRunsAhead>(cells, rows, 0, inputs);
    CAULK_UNROLL
    for (int run = kRunsAhead; run < kRuns; ++run)
      call_to_l2(cells, rows[run % kThreadRows], run / kThreadRows);

    if (Step::kHasC && (cells.sweep.dc || cells.sweep.time.resets)) complete_dc(cells, rows, step);
    const uint32_t undropped = cells.sweep.kept ? cells.undropped_units() : 0;

    float sums[kUnits / 2] = {};
    if (round > 0) {
      multiplier_.await_turn(round - 1, item);
      multiplier_.multiply_recurrent(sums, is_last, item);
    }
    if (cells.sweep.kept) {
      CAULK_UNROLL
      for (int i = 0; i < kRuns * kRunUnits; ++i) {
        const int run = i / kRunUnits;
        sums[sum_index(run / kThreadRows, run % kThreadRows, i % kRunUnits)] *=
            cells.factor(undropped, run, i % kRunUnits);
      }
    }

    CAULK_UNROLL
    for (int first = 0; first < kRuns; first += kRunsAtOnce) {
      Results results[kGroupsAtOnce][kThreadRows];
      CAULK_UNROLL
      for (int run = first; run < first + kRunsAtOnce; ++run) {
        const int group = run / kThreadRows;
        const int r = run % kThreadRows;
        const Results& result = results[(run - first) / kThreadRows][r] =
            apply_cells(sums, group, r, inputs[run], rows[r].marks);
        T* const gates = rnn::as<T>(cells.row_of(cells.sweep.gradients, step, r)) + cells.unit(0);
        CAULK_UNROLL
        for (int s = 0; s < Step::kSlots; ++s) {
          ptx::store_if(step >= 0 && cells.has_place(group, r),
                        gates + s * shape().padded_hidden + group * kGroupUnits,
                        narrow_run<T>([&](int u) { return result.gradients[u].at[s]; }));
        }
      }
      if (first + kRunsAtOnce == kRuns && !is_last) multiplier_.publish();
      if (first + kRunsAhead < kRuns) fetch<kRunsAtOnce>(cells, rows, (first + kRunsAhead) % kRuns, inputs);
      CAULK_UNROLL
      for (int run = first; run < first + kRunsAtOnce; ++run) {
        const int r = run % kThreadRows;
        const auto& of_group = results[(run - first) / kThreadRows];
        cells.store_h_if(!rows[r].marks.is_active, std::bit_cast<float4>(of_group[r].h), run / kThreadRows,
                         r);
        if (r == 0) add_to_slot_sums(of_group, cells, run / kThreadRows);
      }
    }
    if (is_last || !p_.tiling.has_one_tile_each()) {
      CAULK_UNROLL
      for (int run = 0; run < kRuns; ++run)
        cells.store_kept(kept_[run], run / kThreadRows, run % kThreadRows);
    }
  }

  CAULK_DEVICE Results apply_cells(const float* sums, int group, int r, const Inputs& inputs, Marks marks) {
    Run<float>& kept = kept_[group * kThreadRows + r];
    Results results;
    CAULK_UNROLL
    for (int u = 0; u < kRunUnits; ++u) {
      Slots slots;
      CAULK_UNROLL
      for (int s = 0; s < Step::kSlots; ++s)
        slots.at[s] = widen(inputs.slots.values().at[u * Step::kSlots + s]);
      auto incoming = Mine::joined(kept.at[u], inputs.h.at[u]);
      incoming.h += sums[sum_index(group, r, u)];
      const auto [gradients, previous] =
          Step::backward(Step::slopes_of(slots, widen(inputs.recorded.values().at[u]), shape().clip.narrow),
                         incoming, widen(inputs.dy.values().at[u]), marks);
      results.gradients[u] = gradients;
      results.h.at[u] = previous.h;
      kept.at[u] = Mine::kept_of(previous);
    }
    return results;
  }

  // Sums a warp's 16 rows into its first. Each shuffle halves what a lane is left with, and then only that
  // lane ever adds to those sums, so their order is fixed.
  CAULK_DEVICE void add_to_slot_sums(const Results (&results)[kThreadRows], const Mine& cells,
                                     int group) const {
    float values[kRunSlots];
    CAULK_UNROLL
    for (int i = 0; i < kRunSlots; ++i) {
      values[i] = results[0].gradients[i / Step::kSlots].at[i % Step::kSlots] +
                  results[1].gradients[i / Step::kSlots].at[i % Step::kSlots];
    }
    float* to = slot_sums(cells, cells.row(0) - threadIdx.x / 4 % 8, group);
    const bool adds = any_in_wave(cells.has_place(group, 0));
    halve<kLanes / 2>(values, to, adds);
  }

  template <int kDistance, int kCount>
  static CAULK_DEVICE void halve(const float (&values)[kCount], float* to, bool adds) {
    if constexpr (kDistance < 4) {
      CAULK_UNROLL
      for (int i = 0; i < kCount; ++i) ptx::add_if(adds, to + i, values[i]);
    } else {
      constexpr int kHalf = kCount / 2;
      const bool is_upper = (lane_index() & kDistance) != 0;
      float kept[kCount - kHalf];
      CAULK_UNROLL
      for (int i = 0; i < kCount - kHalf; ++i) {
        kept[i] = select(is_upper, values[i + kHalf], values[i]) +
                  shuffle_xor(select(is_upper, values[i], values[i + kHalf]), kDistance);
      }
      halve<kDistance / 2>(kept, to + (is_upper ? kHalf : 0), adds && (kHalf > 0 || !is_upper));
    }
  }

  const Params<Sweep>& p_;
  const int warpgroup_;
  const OwnItems items_;
  Multiplier<T, kColumns> multiplier_;
  Run<float> kept_[kGroups * kThreadRows] = {};
};

}  // namespace caulk::gpu::nvidia::tiles
