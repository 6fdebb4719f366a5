// rnn::RowCopy on the CPU.
#include <algorithm>
#include <cstdint>

#include "cpu/tasks.hpp"
#include "math/dropout.hpp"
#include "ops/rnn/views.hpp"

#if defined(CAULK_CPU_RNN_COPY_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_RNN_COPY_INL
#undef CAULK_CPU_RNN_COPY_INL
#else
#define CAULK_CPU_RNN_COPY_INL
#endif

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

template <class Real>
void drop_elements(const DropoutMask& mask, Real scale, int64_t time, int64_t row, Real* values,
                   int64_t width) {
  for (int64_t first = 0; first < width; first += DropoutMask::kGroup) {
    const uint32_t kept = mask.kept(time, row, first / DropoutMask::kGroup);
    for (int k = 0; k < DropoutMask::kGroup; ++k)
      values[first + k] = (kept >> k & 1) != 0 ? values[first + k] * scale : 0;
  }
}

// `line` has room for a padded row.
template <class T>
void copy_rows(const rnn::RowCopy& copy, Range rows, Wide<T>* line) {
  const DropoutMask mask(copy.dropout, copy.dropout_layer);
  for (int64_t step = 0; step < copy.steps; ++step) {
    for (int64_t row = rows.first; row < rows.end(); ++row) {
      const bool is_active = copy.is_active(step, row);
      T* to = copy.is_within_length(step, row) || !copy.to.is_packed() ? rnn::as<T>(copy.to.find(step, row))
                                                                       : nullptr;
      if (to == nullptr) continue;
      convert_row(is_active ? rnn::as<T>(copy.from.find(step, row)) : nullptr, copy.width, line,
                  round_up(copy.width, DropoutMask::kGroup));
      if (copy.dropout.probability != 0) {
        drop_elements(mask, static_cast<Wide<T>>(copy.dropout_scale), copy.first_time + step, row, line,
                      copy.width);
      }
      for (int64_t unit = 0; copy.kept && unit < copy.width; ++unit)
        line[unit] *= copy.kept.factor<Wide<T>>(row, unit);
      if (copy.accumulates) add_row(to, copy.width, line);
      convert_row(line, copy.width, to, copy.padded_width);
    }
  }
}

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
