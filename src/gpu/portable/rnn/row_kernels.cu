// Each thread takes a few elements of one row, straight from and to global memory, and depends on no other.
#include "gpu/portable/rnn/row_kernels.hpp"

#include "gpu/portable/rnn/unit_runs.cuh"
#include "math/dropout.hpp"

namespace caulk::gpu {
namespace {

using rnn::as;

template <class T, class Adjust>
CAULK_DEVICE void copy_packs(const rnn::RowCopy& given, Adjust adjust) {
  const int64_t lines = given.steps * given.batch;
  const int64_t packs = ceil_div(given.padded_width, kCopiedElements);
  for_each_element(lines, packs, [&](int64_t line, int64_t pack) {
    const auto& p = read_anew(given);
    const int64_t step = line / p.batch;
    const int64_t row = line % p.batch;
    const int64_t first = pack * kCopiedElements;
    const bool is_active = p.is_active(step, row);
    if (p.to.is_packed() && !p.is_within_length(step, row)) return;
    std::byte* to = p.to.find(step, row);
    if (to == nullptr) return;

    const std::byte* from = is_active ? p.from.find(step, row) : nullptr;
    Pack<T, kCopiedElements> values{};
    if (from != nullptr && first < p.width)
      values = load_pack<kCopiedElements>(as<T>(from) + first, p.width - first);
    adjust(values, step, row, first);
    if (p.accumulates) {
      const auto old = load_pack<kCopiedElements>(as<T>(to) + first, p.padded_width - first);
      CAULK_UNROLL
      for (int i = 0; i < kCopiedElements; ++i)
        values.at[i] = narrow<T>(widen(values.at[i]) + widen(old.at[i]));
    }
    store_pack(values, as<T>(to) + first, p.padded_width - first);
  });
}

template <class T>
CAULK_KERNEL(kElementwiseThreads) copy(CAULK_PARAMS rnn::RowCopy p) {
  follow_stream();
  using Values = Pack<T, kCopiedElements>;
  if (p.kept) {
    return copy_packs<T>(p, [&](Values& values, int64_t /*step*/, int64_t row, int64_t first) {
      const uint32_t kept = p.kept.bits(row, first);
      CAULK_UNROLL
      for (int i = 0; i < kCopiedElements; ++i)
        values.at[i] =
            narrow<T>(widen(values.at[i]) * ((kept >> i & 1) != 0 ? p.kept.scale.as<Wide<T>>() : 0));
    });
  }
  if (p.dropout.probability == 0) return copy_packs<T>(p, [](Values&, int64_t, int64_t, int64_t) {});

  const DropoutMask mask(p.dropout, p.dropout_layer);
  const auto scale = static_cast<Wide<T>>(p.dropout_scale);
  copy_packs<T>(p, [&](Values& values, int64_t step, int64_t row, int64_t first) {
    uint32_t kept = 0;
    CAULK_UNROLL
    for (int i = 0; i < kCopiedElements; i += DropoutMask::kGroup) {
      kept |= mask.kept(p.first_time + step, row, (first + i) / DropoutMask::kGroup) << i;
    }
    CAULK_UNROLL
    for (int i = 0; i < kCopiedElements; ++i) {
      values.at[i] = narrow<T>((kept >> i & 1) != 0 ? widen(values.at[i]) * scale : 0);
    }
  });
}

CAULK_KERNEL(kElementwiseThreads) draw(CAULK_PARAMS rnn::KeptDraw p) {
  follow_stream();
  const DropoutMask mask(p.dropout, p.layer);
  for_each_element(p.rows, p.kept.row_words, [&](int64_t row, int64_t word) {
    p.kept.words[row * p.kept.row_words + word] = mask.kept_of_sixteen(row, word);
  });
}

template <class T, CellKind kKind>
CAULK_KERNEL(kElementwiseThreads) spread_skipped(CAULK_PARAMS UnitMap p) {
  follow_stream();
  using Run = Runs<T>;
  Run::for_each(p.to.rows, p.gates.padded_hidden, [&](int64_t row, int64_t first) {
    const auto x = Run::template at<T>(p.from.at(row), first);
    typename Run::template Of<Pack<T, slot_count(kKind)>> slots{};
    CAULK_UNROLL
    for (int u = 0; u < Run::kUnits; ++u) {
      CAULK_UNROLL
      for (int s = 0; s < gate_count(kKind); ++s) slots.at[u].at[s] = x.at[u];
    }
    Run::store_slots(slots, p.to.at(row), first, p.gates);
  });
}

template <class T, CellKind kKind>
CAULK_KERNEL(kElementwiseThreads) merge_skipped(CAULK_PARAMS UnitMap p) {
  follow_stream();
  using Run = Runs<T>;
  Run::for_each(p.to.rows, p.gates.padded_hidden, [&](int64_t row, int64_t first) {
    const auto slots = Run::template fetch_slots<T, slot_count(kKind)>(p.from.at(row), first, p.gates);
    auto& stored = Run::template at<T>(p.to.at(row), first);
    auto results = p.accumulates ? stored : typename Run::template Of<T>{};
    CAULK_UNROLL
    for (int u = 0; u < Run::kUnits; ++u) {
      Wide<T> sum = widen(results.at[u]);
      CAULK_UNROLL
      for (int s = 0; s < gate_count(kKind); ++s) sum += widen(slots.at[u].at[s]);
      results.at[u] = narrow<T>(sum);
    }
    stored = results;
  });
}

template <class T, CellKind kKind>
CAULK_KERNEL(kElementwiseThreads) activate(CAULK_PARAMS UnitMap p) {
  follow_stream();
  using Step = ExactStep<T, kKind>;
  using Run = Runs<T>;
  Run::for_each(p.to.rows, p.gates.padded_hidden, [&](int64_t row, int64_t first) {
    auto units = Run::template fetch_slots<T, Step::kSlots>(p.from.at(row), first, p.gates);
    CAULK_UNROLL
    for (int u = 0; u < Run::kUnits; ++u) {
      const auto biases = load_slots<Wide<T>, Step>(p.biases.of(row), first + u);
      units.at[u] = narrow_slots<T, Step>(Step::recomputed(biases, widen_slots<Step>(units.at[u])));
    }
    Run::store_slots(units, p.to.at(row), first, p.gates);
  });
}

template <class T, CellKind kKind>
RowKernels instantiate() {
  return {early_kernel_of<rnn::RowCopy, copy<T>>(kElementwiseThreads),
          early_kernel_of<rnn::KeptDraw, draw>(kElementwiseThreads),
          early_kernel_of<UnitMap, spread_skipped<T, kKind>>(kElementwiseThreads),
          early_kernel_of<UnitMap, merge_skipped<T, kKind>>(kElementwiseThreads),
          early_kernel_of<UnitMap, activate<T, kKind>>(kElementwiseThreads)};
}

}  // namespace

RowKernels row_kernels(Dtype dtype, CellKind cell) {
  return with_type(dtype, [&]<class T>() {
    return with_cell(cell, []<CellKind kKind>() { return instantiate<T, kKind>(); });
  });
}

}  // namespace caulk::gpu
