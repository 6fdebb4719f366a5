// Work: the product is that of the other grid kernels. Then each thread takes one unit of one row through the
// step.
//
// Synchronisation: for a sum over a row, each block posts its part in a word that also holds the number of
// the turn, and reads every block's. A word is next written after a product, which holds what every block
// sent after reading it.
#include "gpu/nvidia/rnn/grid/normed/kernels.hpp"

#include <bit>

#include "gpu/nvidia/rnn/grid/cells.cuh"
#include "gpu/nvidia/rnn/grid/product.cuh"
#include "gpu/portable/rnn/normed_row.cuh"

namespace caulk::gpu::nvidia::grid::normed {
namespace {

// The step needs many more registers than a plain one does.
constexpr Limits kLimits{.tiles = 1, .k_tiles = kAnyWork.k_tiles, .register_fragments = 17};
constexpr int kGates = gate_count(CellKind::kLstm);

// One turn of one row, whose units the crew shares. The two rows of a warp may take different paths.
template <class T>
class CrewRow : public UnitAccess<T> {
 public:
  template <class Sweep>
  CAULK_DEVICE CrewRow(const Params<Sweep>& p, int turn)
      : UnitAccess<T>{p.shape.hidden, p.shape.padded_hidden},
        owners_(p.crew.owners),
        tag_(turn + 1),
        next_(reinterpret_cast<ptx::WideWord*>(p.posts + blockIdx.y * posted_bytes(p.crew)) +
              cell_row() * kPosts * owners_) {}

  template <class Body>
  CAULK_DEVICE void for_each(Body body) const {
    body(crew_unit());
  }

  // Every thread adds the same numbers in the same order.
  template <int kCount>
  CAULK_DEVICE void total(float (&values)[kCount]) const {
    constexpr int kWords = ceil_div(kCount, 2);
    add_across_lanes(values);
    CAULK_UNROLL
    for (int i = 0; i < kWords; ++i) {
      const uint4 word{tag_, 0, __float_as_uint(values[2 * i]),
                       __float_as_uint(values[(2 * i + 1) % kCount])};
      ptx::post_if(cell_unit() == 0, next_ + i * owners_ + blockIdx.x, std::bit_cast<ptx::WideWord>(word));
    }
    CAULK_UNROLL
    for (float& value : values) value = 0;
    for (int first = 0; first < owners_; first += kBlocksAtOnce * kBlockUnits) {
      for (Patience patience; !try_to_add(first, values);) patience.spend();
    }
    add_across_lanes(values);
    next_ += kWords * owners_;
  }

  static CAULK_DEVICE void store_one(float value, float* to) {
    if (crew_unit() == 0) *to = value;
  }

 private:
  // A lane waits for the words of so many blocks together.
  static constexpr int kBlocksAtOnce = 2;

  static CAULK_DEVICE uint32_t own_lanes() { return 0xFFFFU << (threadIdx.x & kBlockUnits); }

  template <int kCount>
  static CAULK_DEVICE void add_across_lanes(float (&values)[kCount]) {
    CAULK_UNROLL
    for (int distance = 1; distance < kBlockUnits; distance *= 2) {
      CAULK_UNROLL
      for (float& value : values) value += __shfl_xor_sync(own_lanes(), value, distance);
    }
  }

  template <int kCount>
  CAULK_DEVICE bool try_to_add(int first, float (&sums)[kCount]) const {
    constexpr int kWords = ceil_div(kCount, 2);
    const auto block = [&](int j) { return first + j * kBlockUnits + cell_unit(); };
    ptx::WideWord words[kBlocksAtOnce * kWords];
    CAULK_UNROLL
    for (int i = 0; i < kBlocksAtOnce * kWords; ++i)
      words[i] = ptx::poll(next_ + i % kWords * owners_ + min(block(i / kWords), owners_ - 1));
    bool is_late = false;
    CAULK_UNROLL
    for (const ptx::WideWord word : words) is_late |= ptx::parts_of(word).x != tag_;
    if (__any_sync(own_lanes(), is_late) != 0) return false;
    CAULK_UNROLL
    for (int i = 0; i < kBlocksAtOnce * kCount; ++i) {
      const int j = i / kCount, k = i % kCount;
      const uint4 word = ptx::parts_of(words[j * kWords + k / 2]);
      if (block(j) < owners_) sums[k] += __uint_as_float(k % 2 == 0 ? word.z : word.w);
    }
    return true;
  }

  const int owners_;
  const uint32_t tag_;
  mutable ptx::WideWord* next_;
};

// A thread sends kTerms to each product.
template <class Arithmetic, int kTerms>
struct Shared {
  typename Product<Arithmetic, kGates, kLimits>::Shared product;
  typename Outbox<Arithmetic, kTerms>::Shared outbox;
};

template <Precision kPrecision>
CAULK_KERNEL(kThreads, 1) normed_forward(CAULK_PARAMS Params<rnn::ForwardSweep> p) {
  using Arithmetic = nvidia::Arithmetic<kPrecision>;
  using T = typename Arithmetic::T;
  auto& shared = shared_memory<Shared<Arithmetic, 1>>();
  const Job job(p, kLimits);
  Product<Arithmetic, kGates, kLimits> product(p, job, shared.product, reinterpret_cast<uint4*>(&shared + 1),
                                               0);
  Outbox<Arithmetic, 1> outbox(shared.outbox, p.crew);
  Schedule schedule(p.step.sweep.time, p.shape.padded_hidden, false);
  const uint32_t row = job.row(0);
  const auto send = [&](int turn) {
    const float h = job.has_cell(0) ? widen(rnn::as<T>(p.step.operand.at(row))[crew_unit()]) : 0;
    const float term = Arithmetic::template operand_of<CellKind::kLstm>(h);
    outbox.send(job, {turn, 0}, &term);
  };

  send(0);
  product.open();
  sync_block();
  for (int step = 0; step < job.steps; ++step) {
    const Marks marks = schedule.of(job, step).of_row(0);
    ptx::prefetch_if(
        job.has_cell(0) && cell_unit() < kGates && step + 1 < job.steps,
        rnn::as<T>(p.step.sweep.input.at(step + 1, row)) + cell_unit() * p.shape.padded_hidden + crew_unit());
    product.multiply({step, 0});
    product.await_results();
    if (job.has_cell(0)) {
      const auto results = product.results();
      CAULK_UNROLL
      for (int gate = 0; gate < kGates; ++gate)
        rnn::as<float>(p.step.product.at(row))[gate * p.shape.padded_hidden + crew_unit()] = results.at[gate];
      advance_normed<T>(CrewRow<T>(p, step), p.step, step, row, marks);
    }
    send(step + 1);
    product.follow_sending({step + 1, 0});
  }
}

template <Precision kPrecision>
CAULK_KERNEL(kThreads, 1) normed_backward(CAULK_PARAMS Params<rnn::BackwardSweep> p) {
  using Arithmetic = nvidia::Arithmetic<kPrecision>;
  using T = typename Arithmetic::T;
  auto& shared = shared_memory<Shared<Arithmetic, kGates>>();
  const Job job(p, kLimits);
  Product<Arithmetic, kGates, kLimits> product(p, job, shared.product, reinterpret_cast<uint4*>(&shared + 1),
                                               0);
  Outbox<Arithmetic, kGates> outbox(shared.outbox, p.crew);
  Shares<kGates> shares(p.crew);
  Schedule schedule(p.step.sweep.time, p.shape.padded_hidden, true);
  const uint32_t row = job.row(0);
  const bool has_unit = job.has_cell(0) && crew_unit() < p.shape.padded_hidden;

  product.open();
  sync_block();
  for (int turn = 0; turn < job.steps; ++turn) {
    const Place place{turn, 0};
    const Marks marks = schedule.of(job, turn).of_row(0);
    float terms[kGates] = {};
    if (has_unit) {
      retreat_normed<T>(CrewRow<T>(p, turn), p.step, job.steps - 1 - turn, row, marks);
      CAULK_UNROLL
      for (int gate = 0; gate < kGates; ++gate)
        terms[gate] = rnn::as<float>(p.step.product.at(row))[gate * p.shape.padded_hidden + crew_unit()];
    }
    outbox.send(job, place, terms);
    product.follow_sending(place);
    // Each thread prefetches one 32-byte sector of the next record.
    const int byte = (static_cast<int>(blockIdx.x) * kBlockUnits + cell_unit()) * 32;
    ptx::prefetch_if(job.has_cell(0) && byte < p.shape.record.bytes() && turn + 1 < job.steps,
                     p.step.sweep.records.at(job.steps - 2 - turn, row) + byte);
    product.multiply(place);
    product.await_results();
    shares.send(job, place, product.results());
    shares.request(job, place, true);
    const float sum = shares.receive(job, place);
    if (!has_unit) continue;
    if (p.step.sweep.kept) {
      rnn::as<float>(p.step.dropped.at(row))[crew_unit()] = sum;
    } else {
      rnn::as<float>(p.step.h.at(row))[crew_unit()] += sum;
    }
  }
}

template <class Sweep, class Shared, void (*kFunction)(Params<Sweep>)>
Kernel<Params<Sweep>> sweep_kernel() {
  static_assert(sizeof(Shared) <= kOwnSharedBytes);
  return cooperative_kernel_of<Params<Sweep>, kFunction>(kThreads, sizeof(Shared));
}

}  // namespace

Kernels kernels(Precision precision) {
  return with_precision(precision, []<Precision kPrecision>() {
    using Arithmetic = nvidia::Arithmetic<kPrecision>;
    return Kernels{
        sweep_kernel<rnn::ForwardSweep, Shared<Arithmetic, 1>, normed_forward<kPrecision>>(),
        sweep_kernel<rnn::BackwardSweep, Shared<Arithmetic, kGates>, normed_backward<kPrecision>>()};
  });
}

}  // namespace caulk::gpu::nvidia::grid::normed
