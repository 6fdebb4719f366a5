// Which cells of a tile a thread has, and where their states wait between rounds.
//
// A tile's units are in *groups* of 16. Of each, lane 4 g + q of warp w has a *run* of four neighbours, from
// unit 4 q, in rows 16 w + g and 16 w + g + 8. wgmma gives a lane pairs of columns, so the weights are packed
// with unit 4 q + 2 p + e in column 8 p + 2 q + e.
//
// The state that every step needs, an LSTM's c or a GRU's h, is the *kept* one. It stays in registers if the
// warpgroup has one tile, and otherwise in scratch. Any other h reaches the next step through the product,
// and goes to scratch only to cross padded steps. A thread reads there only what it wrote itself.
#pragma once

#include <bit>

#include "gpu/nvidia/rnn/tiles/pipeline.cuh"

namespace caulk::gpu::nvidia::tiles {

inline constexpr int kGroupUnits = 16;
inline constexpr int kThreadRows = 2;

template <class T>
using Run = Pack<T, kRunUnits>;

// Where a thread's sums have a unit of a run. `group` counts through all the tile's columns.
CAULK_DEVICE constexpr int sum_index(int group, int row, int unit) {
  return 8 * group + unit / 2 * 4 + 2 * row + unit % 2;
}

// 16-bit values are rounded two at a time.
template <class T>
CAULK_DEVICE auto narrow_four(float a, float b, float c, float d) {
  if constexpr (std::is_same_v<T, float>) {
    return float4{a, b, c, d};
  } else {
    return uint2{ptx::pack_pair<T>(a, b), ptx::pack_pair<T>(c, d)};
  }
}

// Gives `value_of(unit)` for a run, as it lies in memory.
template <class T, class Function>
CAULK_DEVICE auto narrow_run(Function value_of) {
  return narrow_four<T>(value_of(0), value_of(1), value_of(2), value_of(3));
}

// As whole words, 16-bit values share registers, and nothing waits for them until they are used.
template <class Values>
struct Words {
  uint32_t at[sizeof(Values) / 4] = {};

  CAULK_DEVICE void load_if(bool loads, const void* from) {
    ptx::load_if<sizeof(Values) / 4>(loads, from, at);
  }
  [[nodiscard]] CAULK_DEVICE Values values() const { return std::bit_cast<Values>(*this); }
};

// Gives zeros unless it loads.
template <class Values>
CAULK_DEVICE Words<Values> load_if(bool loads, const void* from) {
  Words<Values> words;
  words.load_if(loads, from);
  return words;
}

// What a round does to a row.
struct RowMarks : Marks {
  bool is_next_active;  // The next step is the one that forward takes after this.
};

template <class T, class Step, class Sweep, int kUnits>
class Cells {
  using State = typename Step::State;
  static constexpr int kKeptPlane = Step::kHasC ? 1 : 0;

 public:
  CAULK_DEVICE Cells(const Params<Sweep>& p, const Item& item, int warpgroup)
      : sweep(p.layer.sweeps[blockIdx.y]),
        p_(p),
        first_unit_(item.unit_tile * kUnits + static_cast<int>(threadIdx.x % 4) * kRunUnits),
        groups_(p.layer.shape.padded_hidden / kGroupUnits - item.unit_tile * (kUnits / kGroupUnits)) {
    const int tile_row = item.first_row(p.tiling, (p.tiling.height - 1) * warpgroup);
    const auto in_tile = static_cast<int>(threadIdx.x / kLanes % kWarpgroupWarps * 16 + threadIdx.x / 4 % 8);
    first_row_ = tile_row + in_tile;
    rows_left_ = min(p.tiling.tile_rows, p.layer.batch - tile_row) - in_tile;
    states_ = reinterpret_cast<Run<float>*>(p.states[blockIdx.y]) +
              int64_t{item.unit_tile} * (kUnits / kGroupUnits) * p.layer.batch * 4 +
              (int64_t{first_row_} * 4 + threadIdx.x % 4);
  }

  [[nodiscard]] CAULK_DEVICE int steps() const { return static_cast<int>(sweep.time.steps); }
  [[nodiscard]] CAULK_DEVICE bool has_row(int r) const { return 8 * r < rows_left_; }
  // This counts the rows of all members.
  [[nodiscard]] CAULK_DEVICE uint32_t row(int r) const { return p_.first_row + first_row_ + 8 * r; }
  [[nodiscard]] CAULK_DEVICE int unit(int group) const { return first_unit_ + group * kGroupUnits; }

  // Whether our own arrays, which are padded, have the run.
  [[nodiscard]] CAULK_DEVICE bool has_group(int group) const { return group < groups_; }
  [[nodiscard]] CAULK_DEVICE bool has_place(int group, int r) const { return has_row(r) && has_group(group); }
  // How many of the run's units the network has, if that is from 0 to 4.
  [[nodiscard]] CAULK_DEVICE int real_units(int group) const { return p_.layer.shape.hidden - unit(group); }

  // A step outside the sweep is padding.
  [[nodiscard]] CAULK_DEVICE RowMarks marks(int step, int r) const {
    const auto has = [&](unsigned which) { return has_row(r) && which < static_cast<unsigned>(steps()); };
    if (sweep.time.is_plain()) return {{has(step), false, has(step)}, has(step + 1)};
    return {has(step) ? sweep.time.marks(static_cast<uint32_t>(step), row(r)) : Marks{},
            has(step + 1) && sweep.time.is_active(step + 1, row(r))};
  }

  // These two are for a sweep with recurrent dropout. The first gives a bit for each unit of each run.
  [[nodiscard]] CAULK_DEVICE uint32_t undropped_units() const {
    uint32_t bits = 0;
    CAULK_UNROLL
    for (int run = 0; run < kUnits / kGroupUnits * kThreadRows; ++run) {
      const int r = run % kThreadRows;
      if (has_row(r)) bits |= (sweep.kept.bits(row(r), unit(run / kThreadRows)) & 0xF) << kRunUnits * run;
    }
    return bits;
  }
  [[nodiscard]] CAULK_DEVICE float factor(uint32_t undropped, int run, int u) const {
    return sweep.kept.template factor_if<float>((undropped >> (kRunUnits * run + u) & 1) != 0);
  }

  template <class Byte>
  [[nodiscard]] CAULK_DEVICE Byte* row_of(const rnn::BasicSequence<Byte>& sequence, int step, int r) const {
    return sequence.at(static_cast<uint32_t>(step), row(r));
  }

  // The thread's first run in the h that a turn multiplies.
  [[nodiscard]] CAULK_DEVICE T* exchanged(int turn, int r) const {
    const uint32_t index = (turn & 1) * p_.layer.batch + first_row_ + 8 * r;
    return rnn::as<T>(p_.exchange[blockIdx.y]) +
           (uint64_t{index} * static_cast<uint32_t>(p_.layer.shape.padded_hidden) + first_unit_);
  }

  static CAULK_DEVICE State joined(float kept, float h) {
    if constexpr (Step::kReadsH) return {kept, 0};
    return {h, Step::kHasC ? kept : 0};
  }
  static CAULK_DEVICE float kept_of(State state) { return Step::kHasC ? state.c : state.h; }

  CAULK_DEVICE void fetch_kept(Run<float>& kept, int group, int r) const {
    if constexpr (Step::kReadsState)
      kept = load_if<Run<float>>(has_place(group, r), state(kKeptPlane, group, r)).values();
  }
  CAULK_DEVICE void store_kept(const Run<float>& kept, int group, int r) const {
    ptx::store_if(Step::kReadsState && has_place(group, r), state(kKeptPlane, group, r),
                  std::bit_cast<float4>(kept));
  }

  // These two are for an h that is not kept.
  [[nodiscard]] CAULK_DEVICE Run<float> fetch_h_if(bool loads, int group, int r) const {
    return Step::kReadsH ? Run<float>{}
                         : load_if<Run<float>>(loads && has_place(group, r), state(0, group, r)).values();
  }
  CAULK_DEVICE void store_h_if(bool stores, float4 h, int group, int r) const {
    if constexpr (!Step::kReadsH) ptx::store_if(stores && has_place(group, r), state(0, group, r), h);
  }

  // Calls `body(group, r)` for each run that has a place. It is for the ends of a sweep, and so is a loop.
  template <class Body>
  CAULK_DEVICE void for_each_run(Body body) const {
    CAULK_UNROLL_BY(1)
    for (int i = 0; i < kUnits / kGroupUnits * kThreadRows; ++i) {
      if (has_place(i / kThreadRows, i % kThreadRows)) body(i / kThreadRows, i % kThreadRows);
    }
  }

  // These two move a run's states between the sweep's and scratch. The first returns h.
  CAULK_DEVICE Run<float> take_first_states(int group, int r, bool obeys_cut) const {
    const bool is_cut = obeys_cut && sweep.time.is_cut(0, row(r));
    Run<float> h;
    Run<float> c;
    CAULK_UNROLL
    for (int u = 0; u < kRunUnits; ++u) {
      const State first =
          is_cut ? State{}
                 : load_states<T, State>(sweep.from, row(r), p_.layer.shape.hidden, unit(group) + u);
      h.at[u] = first.h;
      c.at[u] = first.c;
    }
    *state(0, group, r) = h;
    if constexpr (Step::kHasC) *state(1, group, r) = c;
    return h;
  }

  CAULK_DEVICE void give_last_states(int group, int r, bool obeys_cut) const {
    const bool is_cut = obeys_cut && sweep.time.is_cut(0, row(r));
    const auto h = load_if<Run<float>>(!is_cut, state(0, group, r)).values();
    const auto c = load_if<Run<float>>(!is_cut && Step::kHasC, state(1, group, r)).values();
    CAULK_UNROLL
    for (int u = 0; u < kRunUnits; ++u)
      store_states<T>(State{h.at[u], c.at[u]}, sweep.to, row(r), p_.layer.shape.hidden, unit(group) + u);
  }

  const Sweep& sweep;

 private:
  [[nodiscard]] CAULK_DEVICE Run<float>* state(int plane, int group, int r) const {
    const int groups_before = plane * (p_.layer.shape.padded_hidden / kGroupUnits) + group;
    return states_ + int64_t{groups_before} * p_.layer.batch * 4 + r * kLanes;
  }

  const Params<Sweep>& p_;
  int first_unit_, groups_, first_row_, rows_left_;
  Run<float>* states_;
};

}  // namespace caulk::gpu::nvidia::tiles
