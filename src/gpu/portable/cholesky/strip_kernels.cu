// Wide solves, inverses and gradients.
//
// Work: a group of lanes takes one tile of one strip. For a matrix of several tiles a block is a relay, whose
// waves take the tiles of the same strips.
//
// Data: a matrix of one tile is read once and written once. In a larger one, finished tiles come back from
// the result, through shared memory or straight to the tensor cores.
//
// Synchronisation: a group lies within a wave, and strips share nothing. Within a strip it is as in
// relay.cuh. Under the diagonal, a tile's mirror image belongs to the same strip.
#include "gpu/portable/cholesky/strip_kernels.hpp"

#include "gpu/portable/cholesky/relay.cuh"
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

template <class T, int kOrder, bool kOnTensorCores>
struct ManyTiles : Strip<T, kOrder> {
  using Strip<T, kOrder>::Strip;

  CAULK_DEVICE void run(const StripStep& step, int s) {
    for (int p = 0; p < step.pass_count; ++p) run_pass(step.passes[p], step.leg, s);
    if (!step.publishes) return;
    const auto verdict = this->judge();
    const int first = s + static_cast<int>(blockIdx.y) * relay_waves() + relay_wave();
    for (int r = first; r < this->count_; r += static_cast<int>(gridDim.y) * relay_waves()) {
      this->read(this->result().as_const(), r);
      this->publish(r, s, verdict);
    }
  }

 private:
  // On tensor cores the sums take the registers, while the tile and its diagonal one wait in shared memory.
  CAULK_DEVICE void run_pass(StripPass pass, int leg, int s) {
    const int lowest = pass.is_lower ? s : 0;
    const auto place_of = [&](int tile) { return pass.descends ? this->count_ - 1 - tile : lowest + tile; };
    const bool conjugates = this->job().solving.conjugates == pass.descends;
    struct Nothing {};
    std::conditional_t<kOnTensorCores, TensorProduct<T>, Nothing> product;
    const auto begin = [&](int tile, bool is_resumed, [[maybe_unused]] bool finishes) {
      take_source(is_resumed ? Source::kResult : pass.source, place_of(tile), s);
      this->conjugate_if(conjugates);
      if constexpr (kOnTensorCores) {
        this->stage_column();
        if (finishes) this->load_diagonal(place_of(tile));
        product = {};
      }
    };
    const auto subtract = [&](int tile, int first, int end) {
      if constexpr (kOnTensorCores) {
        const int nearest = place_of(pass.descends ? end - 1 : first);
        this->add_to(product, pass.descends ? this->factor().transposed() : this->factor(),
                     this->result().as_const(), place_of(tile), nearest, nearest + end - first);
      } else {
        for (int known = first; known < end; ++known) {
          this->stage(this->result().as_const(), place_of(known));
          this->subtract(this->factor(), place_of(tile), place_of(known), pass.descends, conjugates);
        }
      }
    };
    const auto end = [&](int tile, bool finishes) {
      const int r = place_of(tile);
      if constexpr (kOnTensorCores) {
        this->take_staged();
        this->subtract(product);
      } else if (finishes) {
        this->load_diagonal(r);
      }
      if (finishes) pass.descends ? this->descend(this->order_of(r)) : this->ascend(this->order_of(r));
      this->conjugate_if(conjugates);
      this->write(this->result(), r);
      product = {};
    };
    run_relay(leg, this->count_ - lowest, begin, subtract, end);
  }

  CAULK_DEVICE void take_source(Source source, int r, int s) {
    if (source == Source::kIdentity) return this->set_diagonal(r == s ? 1 : 0);
    if (source == Source::kProduct) return this->template multiply<kOnTensorCores>(r, s);
    const bool is_adjoint = source == Source::kAdjointOfResult;
    const MatrixView<const T> from = source == Source::kSides ? this->sides() : this->result().as_const();
    this->read(is_adjoint ? from.transposed() : from, r);
    this->conjugate_if(is_adjoint);
  }
};

// On tensor cores, floats take the registers of doubles.
template <class T, bool kOnTensorCores>
constexpr int kMostWaves = kOnTensorCores && sizeof(T) == 4 ? 12 : 8;

template <class T, int kOrder, bool kOnTensorCores>
CAULK_KERNEL((kMostWaves<T, kOnTensorCores> * kRelayLanes),
             (kOnTensorCores ? 1 : kResidentBlocks<T, kOrder> / 8))
in_tiles(CAULK_PARAMS StripStep step) {
  using B = Block<T, kOrder>;
  const unsigned strips = count_strips<kOrder>(step.job);
  const auto strip = static_cast<int>(blockIdx.x % strips);
  const int group = B::group() % kGroups<T, kOrder>;
  follow_stream();
  ManyTiles<T, kOrder, kOnTensorCores>(step.job, shared_memory_of_wave<B>().groups[group],
                                       int64_t{blockIdx.x / strips} * kGroups<T, kOrder> + group, strip)
      .run(step, strip);
}

template <class T, int kOrder, bool kOnTensorCores>
RelayKernel<StripStep> relay_of() {
  static_assert(kThreads<T, kOrder> == kRelayLanes);
  return {
      early_kernel_of<StripStep, in_tiles<T, kOrder, kOnTensorCores>>(kRelayLanes, sizeof(Block<T, kOrder>)),
      kMostWaves<T, kOnTensorCores>};
}

template <class T, int kOrder = kIsComplex<T> ? 8 : 4>
StripKernels smallest_for(int n, bool on_tensor_cores) {
  StripKernels kernels{kOrder, kGroups<T, kOrder>,
                       kernel_of<Job, in_one_tile<T, kOrder>>(kThreads<T, kOrder>, sizeof(Block<T, kOrder>))};
  if constexpr (kOrder < kLargestOrder<T>) {
    if (n > kOrder) return smallest_for<T, 2 * kOrder>(n, on_tensor_cores);
  } else {
    kernels.in_tiles = on_tensor_cores ? relay_of<T, kOrder, kMayHaveTensorCores && !kIsComplex<T>>()
                                       : relay_of<T, kOrder, false>();
  }
  return kernels;
}

}  // namespace

StripKernels strip_kernels(Scalar scalar, int n, bool on_tensor_cores) {
  return with_scalar(scalar, [=]<class T>() { return smallest_for<T>(n, on_tensor_cores); });
}

}  // namespace caulk::gpu
