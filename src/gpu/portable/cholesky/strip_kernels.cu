// Wide solves, inverses and gradients.
//
// Work: a group of lanes takes one strip of one matrix, a tile at a time.
//
// Data: a matrix of one tile is read once and written once. In a larger one, finished tiles come back from
// the result through shared memory.
//
// Synchronisation: groups share nothing, and a group lies within a wave. In any one launch, a strip reads
// only tiles that it or an earlier launch wrote. Under the diagonal, a tile's mirror image belongs to the
// same strip.
#include "gpu/portable/cholesky/strip_kernels.hpp"

#include "gpu/portable/cholesky/strip.cuh"

namespace caulk::gpu {
namespace {

using cholesky::Job;
using Source = StripPass::Source;

// A complex tile is smaller, since its products take four times the code.
template <class T>
constexpr int kLargestOrder = kIsComplex<T> ? 16 : 32;

template <class T, int kOrder>
constexpr int kThreads = kOrder == kLargestOrder<T> ? 32 : 128;

template <class T, int kOrder>
constexpr int kGroups = kThreads<T, kOrder> / kOrder;

// A thread may have about three times the registers that its column takes.
template <class T, int kOrder>
constexpr int kResidentBlocks = (sizeof(T) * kOrder > 128 ? 256 : 512) / kThreads<T, kOrder>;

template <class T, int kOrder>
struct Block {
  typename Strip<T, kOrder>::Shared groups[kGroups<T, kOrder>];

  static CAULK_DEVICE int group() { return static_cast<int>(threadIdx.x / kOrder); }
  static CAULK_DEVICE auto& own() { return shared_memory<Block>().groups[group()]; }
};

template <int kOrder>
CAULK_DEVICE unsigned count_strips(const Job& job) {
  return static_cast<unsigned>(ceil_div(job.derives() ? int64_t{job.n} : job.solving.right_sides, kOrder));
}

template <class T, int kOrder>
struct LoneTile : Strip<T, kOrder> {
  using Strip<T, kOrder>::Strip;

  // To ascend with L is to conjugate, ascend with its conjugate, and conjugate again.
  CAULK_DEVICE void run() {
    const Job& job = this->job();
    const bool differentiates = job.deriving.kind == cholesky::Deriving::Kind::kFactorGradient;
    if (differentiates) {
      this->multiply(0, 0);
    } else if (job.derives()) {
      this->set_diagonal(1);
    } else {
      this->read(this->sides(), 0);
    }
    this->load_diagonal(0);
    this->conjugate_if(job.solving.conjugates);
    if (job.solving.ascends && !differentiates) {
      this->conjugate_if(true);
      this->ascend(job.n);
      this->conjugate_if(true);
    }
    CAULK_UNROLL_BY(1)
    for (int left = differentiates ? 2 : int{job.solving.descends}; left > 0; --left) {
      this->descend(job.n);
      if (left == 2) this->take_adjoint();
    }
    this->conjugate_if(job.solving.conjugates);
    job.derives() ? this->publish(0, 0, this->judge()) : this->write(this->result(), 0);
  }
};

template <class T, int kOrder>
CAULK_KERNEL((kThreads<T, kOrder>), (kResidentBlocks<T, kOrder>)) in_one_tile(CAULK_PARAMS Job job) {
  using B = Block<T, kOrder>;
  const unsigned strips = count_strips<kOrder>(job);
  const int64_t item = int64_t{blockIdx.x} * kGroups<T, kOrder> + B::group();
  const int64_t index = strips == 1 ? item : item / strips;
  LoneTile<T, kOrder>(job, B::own(), index, item - index * strips).run();
}

template <class T, int kOrder>
struct ManyTiles : Strip<T, kOrder> {
  using Strip<T, kOrder>::Strip;

  CAULK_DEVICE void run(const StripStep& step, int s) {
    const bool takes_all = step.turn == StripStep::kAllTurns;
    const int own_turn = step.turn + static_cast<int>(blockIdx.y);
    const auto end_of = [&](int turns) { return takes_all || own_turn >= turns ? turns : own_turn + 1; };
    for (int p = 0; p < step.pass_count; ++p) {
      const StripPass pass = step.passes[p];
      const int lowest = pass.is_lower ? s : 0;
      const auto tile_at = [&](int turn) { return pass.descends ? this->count_ - 1 - turn : lowest + turn; };
      const bool conjugates = this->job().solving.conjugates == pass.descends;
      for (int turn = takes_all ? 0 : own_turn; turn < end_of(this->count_ - lowest); ++turn) {
        const int r = tile_at(turn);
        begin(step.turn > 0 ? Source::kResult : pass.source, r, s);
        this->conjugate_if(conjugates);
        for (int known = step.turn > 0 ? step.turn - 1 : 0; known < (takes_all ? turn : step.turn); ++known) {
          this->stage(this->result().as_const(), tile_at(known));
          this->subtract(this->factor(), r, tile_at(known), pass.descends, conjugates);
        }
        if (takes_all || turn == step.turn) {
          this->load_diagonal(r);
          pass.descends ? this->descend(this->order_of(r)) : this->ascend(this->order_of(r));
        }
        this->conjugate_if(conjugates);
        this->write(this->result(), r);
      }
    }
    if (!step.publishes) return;
    const auto verdict = this->judge();
    for (int turn = takes_all ? 0 : own_turn; turn < end_of(this->count_ - s); ++turn) {
      this->read(this->result().as_const(), s + turn);
      this->publish(s + turn, s, verdict);
    }
  }

 private:
  CAULK_DEVICE void begin(Source source, int r, int s) {
    if (source == Source::kIdentity) return this->set_diagonal(r == s ? 1 : 0);
    if (source == Source::kProduct) return this->multiply(r, s);
    const bool is_adjoint = source == Source::kAdjointOfResult;
    const MatrixView<const T> from = source == Source::kSides ? this->sides() : this->result().as_const();
    this->read(is_adjoint ? from.transposed() : from, r);
    this->conjugate_if(is_adjoint);
  }
};

template <class T, int kOrder>
CAULK_KERNEL((kThreads<T, kOrder>), (kResidentBlocks<T, kOrder>)) in_tiles(CAULK_PARAMS StripStep step) {
  using B = Block<T, kOrder>;
  const unsigned strips = count_strips<kOrder>(step.job);
  const auto strip = static_cast<int>(blockIdx.x % strips);
  follow_stream();
  ManyTiles<T, kOrder>(step.job, B::own(), int64_t{blockIdx.x / strips} * kGroups<T, kOrder> + B::group(),
                       strip)
      .run(step, strip);
}

template <class T, int kOrder = kIsComplex<T> ? 8 : 4>
StripKernels smallest_for(int n) {
  constexpr std::size_t kShared = sizeof(Block<T, kOrder>);
  StripKernels kernels{kOrder, kGroups<T, kOrder>,
                       kernel_of<Job, in_one_tile<T, kOrder>>(kThreads<T, kOrder>, kShared)};
  if constexpr (kOrder < kLargestOrder<T>) {
    if (n > kOrder) return smallest_for<T, 2 * kOrder>(n);
  } else {
    kernels.in_tiles = early_kernel_of<StripStep, in_tiles<T, kOrder>>(kThreads<T, kOrder>, kShared);
  }
  return kernels;
}

}  // namespace

StripKernels strip_kernels(Scalar scalar, int n) {
  return with_scalar(scalar, [n]<class T>() { return smallest_for<T>(n); });
}

}  // namespace caulk::gpu
