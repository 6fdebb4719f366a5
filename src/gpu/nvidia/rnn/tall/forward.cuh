// A thread of a tall team.
//
// Work: the weights are wgmma's A operand and the tile's rows its N. Of a warp's 16 results, result g and
// g + 8 belong to unit g / 2: slots 0 and 2 if g is even, and 1 and 3 if it is odd. A lane gets those for two
// rows in every eight, and swaps one row with the lane four away, so that each has whole cells:
//
//                  row 2 q     row 2 q + 1                 row 2 q       row 2 q + 1
//      g even    slots 0, 2    slots 0, 2        ->      slots 0 to 3
//      g odd     slots 1, 3    slots 1, 3                                slots 0 to 3
//
// One more warpgroup has a warp that loads x, one that sends h and the records, and two that store y.
//
// Data: the weights stay in registers, but for some of x's in shared memory. The states stay in their
// thread's registers, in fp32. Every block holds all of h, rounded. x arrives through a ring, and its product
// runs while h travels. Outputs are gathered in shared memory, so that they leave in whole sectors.
//
// Synchronisation: a block *publishes* a turn when all its warps have written their h and their outputs, and
// they write no more until those are stored. h has two buffers, each with a barrier that counts this block's
// sender and the other blocks' bytes. A block publishes the next h only after its products have read this
// one, so whoever has all of the next knows that this buffer is free in every block. The same holds for the
// two buffers in L2.
#pragma once

#include "gpu/nvidia/rnn/tall/team.cuh"

namespace caulk::gpu::nvidia::tall {

template <class Team>
class ForwardThread {
  using T = typename Team::T;
  using Step = typename Team::Step;
  using State = typename Step::State;
  using Slots = typename Step::Slots;
  static constexpr int kRows = Team::kRows;
  static constexpr int kCells = kRows / 8;
  static constexpr int kSliceFragments = kSliceBytes / 32;

 public:
  CAULK_DEVICE ForwardThread(const Params& p, typename Team::Shared& shared, int warpgroup)
      : p_(p),
        sweep_(Team::sweep(p)),
        shared_(shared),
        warpgroup_(warpgroup),
        x_(shared.x, p.input_stages),
        published_(shared.published, 1) {}

  CAULK_DEVICE void run() {
    begin();
    ptx::wait_for_phase(shared_.weights_arrived(), 0);
    CAULK_UNROLL_BY(1)
    for (int step = 0; step < Team::steps(p_); ++step) advance(step);
    CAULK_UNROLL
    for (int j = 0; j < kCells; ++j) {
      const int row = in_register(own_row(j));
      if (row < Team::rows(p_))
        store_states<T>(states_[j], sweep_.to, Team::place(p_, row), shape().hidden, unit());
    }
  }

 private:
  [[nodiscard]] CAULK_DEVICE const rnn::CellShape& shape() const { return p_.layer.shape; }
  static CAULK_DEVICE unsigned unit_in_block() { return threadIdx.x / 8; }
  static CAULK_DEVICE int unit() {
    return Team::rank() * Team::kBlockUnits + static_cast<int>(unit_in_block());
  }
  static CAULK_DEVICE bool is_odd() { return (threadIdx.x & 4) != 0; }
  static CAULK_DEVICE int own_row(int j) {
    return 8 * j + static_cast<int>(threadIdx.x % 4 * 2 + threadIdx.x / 4 % 2);
  }

  template <int kCount>
  static CAULK_DEVICE void load_fragments(uint4 (&fragments)[kCount], const std::byte* from) {
    CAULK_UNROLL
    for (int i = 0; i < kCount; ++i)
      fragments[i] = __ldg(rnn::as<uint4>(from) + i * kWarpgroupThreads + threadIdx.x % kWarpgroupThreads);
  }

  CAULK_DEVICE void begin() {
    load_fragments(input_, Team::weights(p_, warpgroup_));
    load_fragments(recurrent_,
                   Team::weights(p_, warpgroup_) + p_.order.input_stages * p_.order.weight_bytes());
    CAULK_UNROLL
    for (int i = 0; i < 2; ++i)
      biases_[i] = unit() < shape().hidden
                       ? rnn::as<float>(p_.layer.biases[blockIdx.y])[4 * unit() + 2 * i + (is_odd() ? 1 : 0)]
                       : 0;
    uint32_t undropped = 0;
    CAULK_UNROLL
    for (int j = 0; j < kCells; ++j) {
      const uint32_t place = Team::place(p_, own_row(j));
      const bool loads = own_row(j) < Team::rows(p_) && !sweep_.time.is_cut(0, place);
      states_[j] = loads ? load_states<T, State>(sweep_.from, place, shape().hidden, unit()) : State{};
      if (own_row(j) < Team::rows(p_) && sweep_.kept.keeps(place, unit())) undropped |= 1U << j;
    }
    shared_.undropped[threadIdx.x] = undropped;
    write_dropped_h(0);
    publish();
  }

  CAULK_DEVICE void write_h(int turn, int j, float h) const {
    shared_.h[turn & 1][Team::rank()].of(unit_in_block(), own_row(j)) = narrow<T>(h);
  }

  CAULK_DEVICE void write_dropped_h(int turn) const {
    const uint32_t undropped = shared_.undropped[in_register(threadIdx.x)];
    CAULK_UNROLL
    for (int j = 0; j < kCells; ++j)
      write_h(turn, j, states_[j].h * sweep_.kept.template factor_if<float>((undropped >> j & 1) != 0));
  }

  CAULK_DEVICE void publish() {
    ptx::fence_shared_for_engines();
    arrive_as_warp(published_.full());
    published_.move_on();
  }

  CAULK_DEVICE void start_input_product(float (&sums)[kRows / 2]) const {
    const uint32_t x = shared_.x_stage(p_, x_.stage());
    x_.wait_until_full();
    if (int left = p_.input_slices - Team::kRegisterSlices; left > 0) {
      uint32_t a = shared_.weights(p_, warpgroup_);
      uint32_t b = x + Team::kRegisterSlices * Team::kBoxBytes;
      CAULK_UNROLL_BY(1)
      do {
        ptx::begin_products();
        CAULK_UNROLL
        for (int k = 0; k < kSliceBytes; k += 32)
          ptx::wgmma<T, kRows>(sums, ptx::swizzled_rows(a, k), ptx::swizzled_rows(b, k));
        ptx::commit_products();
        a += kPartSliceBytes;
        b += Team::kBoxBytes;
      } while (--left > 0);
      // Sums that are in flight cannot meet those of the other branch.
      ptx::wait_for_products<0>();
      ptx::fence_sums(sums);
    }
    ptx::begin_products();
    CAULK_UNROLL
    for (int i = 0; i < Team::kRegisterSlices * kSliceFragments; ++i)
      ptx::wgmma<T, kRows>(
          sums, input_[i],
          ptx::swizzled_rows(x, i / kSliceFragments * Team::kBoxBytes + i % kSliceFragments * 32));
    ptx::commit_products();
  }

  CAULK_DEVICE void start_recurrent_product(float (&sums)[kRows / 2], int step) const {
    const uint32_t h = ptx::address_of(shared_.h[step & 1]);
    ptx::wait_for_phase(shared_.h_arrived(step), step >> 1 & 1);
    ptx::begin_products();
    CAULK_UNROLL
    for (int i = 0; i < Team::kUnits / 16; ++i)
      ptx::wgmma<T, kRows>(sums, recurrent_[i], ptx::interleaved_rows<kRows>(h, i * kRows * 32));
    ptx::commit_products();
  }

  CAULK_DEVICE void advance(int step) {
    float sums[kRows / 2];
    CAULK_UNROLL
    for (int i = 0; i < kRows / 2; ++i) sums[i] = Step::kFirstRecurrentSlot > 0 ? 0 : biases_[i / 2 % 2];
    ptx::fence_sums(sums);
    start_input_product(sums);
    ptx::wait_for_products<0>();
    ptx::arrive_if(lane_index() == 0, x_.empty());
    x_.move_on();
    float apart[kCells];
    if constexpr (Step::kFirstRecurrentSlot > 0) set_apart(sums, apart);
    start_recurrent_product(sums, step);
    published_.wait_until_empty();
    // A unit that only pads the team stays zero. So are its weights, but 0 x infinity is NaN.
    const StepFlags marks = unit() < shape().hidden ? shared_.marks[own_row(0)] : StepFlags{};
    ptx::wait_for_products<0>();
    ptx::fence_sums(sums);

    const bool records = can_record(Team::kWarpgroups, kRows) && p_.record_offsets[kRecordedH] != 0;
    if (shape().has_forms) {
      records ? apply_cells<true, true>(step, sums, apart, marks)
              : apply_cells<true, false>(step, sums, apart, marks);
    } else {
      records ? apply_cells<false, true>(step, sums, apart, marks)
              : apply_cells<false, false>(step, sums, apart, marks);
    }
    publish();
  }

  template <bool kHasForms, bool kRecords>
  CAULK_DEVICE void apply_cells(int step, const float* sums, const float* apart, StepFlags marks) {
    CAULK_UNROLL
    for (int j = 0; j < kCells; ++j) {
      Slots slots = swap_rows(sums + 4 * j);
      if constexpr (Step::kFirstRecurrentSlot > 0) slots.at[0] = apart[j];
      const Slots activated = Step::activate(slots);
      const auto advanced =
          Step::forward(activated, states_[j], marks.of_row(j), clip_of<kHasForms>(shape()));
      states_[j] = advanced.carried;
      write_h(step + 1, j, advanced.carried.h);
      T& y = shared_.y.of(unit_in_block(), own_row(j));
      y = narrow<T>(advanced.output.h);
      if constexpr (kHasForms && Step::kHasC) {
        ptx::store_shared_if(
            p_.cells_offset != 0,
            ptx::address_of(&y) - ptx::address_of(&shared_.y) + ptx::address_of(&shared_.cells(p_)),
            narrow<T>(advanced.output.c).bits);
      }
      if constexpr (kRecords) record(j, Step::encoded(activated), advanced.recorded);
    }
    if (kHasForms && sweep_.kept) write_dropped_h(step + 1);
  }

  // This is store_record, into the boxes that the copy engine will store.
  CAULK_DEVICE void record(int j, const Slots& slots, const State& found) const {
    const auto put = [&](int part, auto value) {
      const int row_bytes = kPartUnits * unit_bytes(part);
      const uint32_t place = own_row(0) * row_bytes + unit_in_block() % kPartUnits * unit_bytes(part);
      const uint32_t swizzled = place ^ (place >> 3 & (row_bytes - 16));
      ptx::store_shared_if(p_.record_offsets[part] != 0,
                           shared_.record(p_, part, warpgroup_) + swizzled + 8 * j * row_bytes, value);
    };
    put(kRecordedH, narrow<T>(found.h).bits);
    if constexpr (Step::kHasC) put(kRecordedC, found.c);
    put(kRecordedSlots,
        uint2{ptx::pack_pair<T>(slots.at[0], slots.at[1]), ptx::pack_pair<T>(slots.at[2], slots.at[3])});
  }

  // The first slot has no weights for h and the last none for x, but 0 x infinity is NaN. So between the
  // products the first is taken out, and the last starts again. The biases come only now, since the compiler
  // serialises two products that share only some of their registers.
  CAULK_DEVICE void set_apart(float (&sums)[kRows / 2], float (&first_slots)[kCells]) const {
    static_assert(Step::kFirstRecurrentSlot == 1 && Step::kGates == 3);
    ptx::fence_sums(sums);
    CAULK_UNROLL
    for (int i = 0; i < kRows / 2; ++i) sums[i] = (i % 4 >= 2 && is_odd() ? 0 : sums[i]) + biases_[i / 2 % 2];
    CAULK_UNROLL
    for (int j = 0; j < kCells; ++j) first_slots[j] = swap_rows(sums + 4 * j).at[0];
    ptx::fence_sums(sums);
  }

  static CAULK_DEVICE Slots swap_rows(const float* sums) {
    Slots slots;
    CAULK_UNROLL
    for (int i = 0; i < 4; i += 2) {
      const float other = shuffle_xor(is_odd() ? sums[i] : sums[i + 1], 4);
      slots.at[i] = is_odd() ? other : sums[i];
      slots.at[i + 1] = is_odd() ? sums[i + 1] : other;
    }
    return slots;
  }

  const Params& p_;
  const rnn::ForwardSweep& sweep_;
  typename Team::Shared& shared_;
  const int warpgroup_;
  RingCursor x_, published_;
  uint4 input_[Team::kRegisterSlices * kSliceFragments], recurrent_[Team::kUnits / 16];
  float biases_[2];
  State states_[kCells];
};

template <class Team>
CAULK_KERNEL(Team::kThreads, 1) tall_sweep(CAULK_PARAMS Params p) {
  constexpr int kAtLaunch = kBlockRegisters / Team::kThreads / 8 * 8;
  constexpr int kServing = Team::kWarpgroups == 2 ? 40 : 32;
  constexpr int kMultiplying = (kAtLaunch + (kAtLaunch - kServing) / Team::kWarpgroups) / 8 * 8;
  extern __shared__ __align__(1024) std::byte swizzled_memory[];
  auto& shared = *reinterpret_cast<typename Team::Shared*>(swizzled_memory);
  if (threadIdx.x == 0) shared.open();
  ptx::sync_cluster();
  // The shuffle tells the compiler that a warp's lanes all have the same.
  const int warp = shuffle(warp_index(), 0, kLanes);
  const int role = warp - Team::kWarpgroups * kWarpgroupWarps;
  if (role < 0) {
    ptx::take_registers<kMultiplying>();
    ForwardThread<Team>(p, shared, warp / kWarpgroupWarps).run();
  } else {
    ptx::give_up_registers<kServing>();
    if (role == 0 && lane_index() == 0) load_inputs<Team>(p, shared);
    if (role == 1 && lane_index() == 0) send_outputs<Team>(p, shared);
    if (role >= 2) Storer<Team>(p, shared).run();
    sync_wave();
  }
  // No block's memory may go away under another's copy.
  ptx::sync_cluster();
}

}  // namespace caulk::gpu::nvidia::tall
