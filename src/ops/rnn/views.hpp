// What the layer driver hands to kernels: plain values that point into memory that someone else owns.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "base/inline.hpp"
#include "base/sizes.hpp"
#include "caulk/caulk.h"
#include "math/carry.hpp"
#include "math/marks.hpp"
#include "ops/rnn/norm.hpp"
#include "ops/rnn/record.hpp"

namespace caulk::rnn {

inline constexpr int kMaxDirections = 2;
// One launch takes so many at most. They are a layer's directions, or the layers of a wavefront.
inline constexpr int kMostSweeps = 4;

// A [steps, batch] array of rows, or none if `data` is null. Strides count bytes; a step's may be negative.
template <class Byte>
struct BasicSequence {
  Byte* data = nullptr;
  int64_t step_stride = 0, batch_stride = 0;

  CAULK_INLINE explicit operator bool() const { return data != nullptr; }

  [[nodiscard]] CAULK_INLINE Byte* at(int64_t step, int64_t row) const {
    return data + step * step_stride + row * batch_stride;
  }
  [[nodiscard]] BasicSequence from_byte(int64_t offset) const {
    return {data != nullptr ? data + offset : nullptr, step_stride, batch_stride};
  }
  [[nodiscard]] BasicSequence from_step(int64_t step) const { return from_byte(step * step_stride); }
  [[nodiscard]] BasicSequence from_row(int64_t row) const { return from_byte(row * batch_stride); }
  [[nodiscard]] BasicSequence<const std::byte> as_const() const { return {data, step_stride, batch_stride}; }
};
using Sequence = BasicSequence<std::byte>;
using ConstSequence = BasicSequence<const std::byte>;

template <class T>
CAULK_INLINE T* as(std::byte* bytes) {
  return reinterpret_cast<T*>(bytes);
}
template <class T>
CAULK_INLINE const T* as(const std::byte* bytes) {
  return reinterpret_cast<const T*>(bytes);
}

// A sequence as the caller may hold it: strided, or packed if `packing` says so.
template <class Byte>
struct BasicSeries {
  BasicSequence<Byte> rows;
  caulk_packing packing{};
  int64_t packed_steps = 0;  // the entries of `packing.step_starts`

  [[nodiscard]] CAULK_INLINE bool is_packed() const { return packing.step_starts != nullptr; }

  // A packed step ends where the next one begins, or where the array ends.
  [[nodiscard]] CAULK_INLINE bool has_place(int64_t step, int64_t row) const {
    if (!is_packed()) return true;
    const int64_t start = packing.step_starts[step];
    const int64_t next = step + 1 < packed_steps ? packing.step_starts[step + 1] : packing.rows;
    const int64_t end = next < packing.rows ? next : packing.rows;
    return start >= 0 && start < end && row < end - start;
  }

  // Null where it has no place.
  [[nodiscard]] CAULK_INLINE Byte* find(int64_t step, int64_t row) const {
    if (!is_packed()) return rows.at(step, row);
    return has_place(step, row) ? rows.at(0, packing.step_starts[step] + row) : nullptr;
  }
  [[nodiscard]] BasicSeries from_byte(int64_t offset) const {
    return {rows.from_byte(offset), packing, packed_steps};
  }
  [[nodiscard]] BasicSeries from_step(int64_t step) const {
    if (is_packed()) return {rows, {packing.step_starts + step, packing.rows}, packed_steps - step};
    return {rows.from_step(step), packing};
  }
  [[nodiscard]] BasicSeries<const std::byte> as_const() const {
    return {rows.as_const(), packing, packed_steps};
  }
};
using Series = BasicSeries<std::byte>;
using ConstSeries = BasicSeries<const std::byte>;

// Evenly spaced rows of a padded width, each aligned to CAULK_ALIGNMENT: what a product takes.
template <class Byte>
struct BasicMatrix {
  Byte* data = nullptr;
  int64_t rows = 0;
  int64_t pitch = 0;  // bytes

  [[nodiscard]] CAULK_INLINE Byte* at(int64_t row) const { return data + row * pitch; }
  [[nodiscard]] BasicMatrix from_byte(int64_t offset) const { return {data + offset, rows, pitch}; }
  [[nodiscard]] BasicMatrix some_rows(int64_t first, int64_t most) const {
    return {at(first), std::min(most, rows - first), pitch};
  }
  [[nodiscard]] BasicSequence<Byte> in_steps_of(int64_t batch) const { return {data, batch * pitch, pitch}; }
  [[nodiscard]] BasicMatrix<const std::byte> as_const() const { return {data, rows, pitch}; }
};
using Matrix = BasicMatrix<std::byte>;
using ConstMatrix = BasicMatrix<const std::byte>;

// A dense [batch, width] state or gradient of one. Null reads as zero and is not written.
template <class Byte>
struct BasicState {
  Byte* data = nullptr;
  bool is_wide = false;  // holds Wide<T> and not T
};

template <class Byte>
struct BasicStates {
  BasicState<Byte> h, c;
  [[nodiscard]] BasicStates<const std::byte> as_const() const {
    return {{h.data, h.is_wide}, {c.data, c.is_wide}};
  }
};
using States = BasicStates<std::byte>;
using ConstStates = BasicStates<const std::byte>;

// A number in both types that kernels compute in, so that none has to convert it.
struct Scalar {
  double wide = 0;
  float narrow = 0;

  // One that is too large for a float becomes infinite there.
  static Scalar of(double value) {
    constexpr double kLargest = std::numeric_limits<float>::max();
    return {value, value > kLargest ? std::numeric_limits<float>::infinity() : static_cast<float>(value)};
  }

  template <class Real>
  [[nodiscard]] CAULK_INLINE Real as() const {
    return std::is_same_v<Real, float> ? static_cast<Real>(narrow) : static_cast<Real>(wide);
  }
};

struct CellShape {
  int32_t hidden, output;
  int32_t padded_hidden, padded_output;
  RecordLayout record;
  bool projected;
  Norm norm;
  Scalar clip;  // It is infinite for none.
  Scalar epsilon;
  bool has_forms;  // It clips, has recurrent dropout, or may give c at every step.
};

// Recurrent dropout's mask for one layer and direction, if there is one: a bit for each unit of h that is
// kept.
struct KeptUnits {
  static constexpr int kWordUnits = 16;

  uint16_t* words = nullptr;
  int32_t row_words = 0;
  Scalar scale{1, 1};

  CAULK_INLINE explicit operator bool() const { return words != nullptr; }

  [[nodiscard]] CAULK_INLINE bool keeps(int64_t row, uint32_t unit) const {
    return words == nullptr || (bits(row, unit) & 1) != 0;
  }

  // Of a mask that exists: the bits from `unit` to the end of its word, or zero past the row's end.
  [[nodiscard]] CAULK_INLINE uint32_t bits(int64_t row, uint32_t unit) const {
    const uint32_t word = unit / kWordUnits;
    return word < static_cast<uint32_t>(row_words) ? words[row * row_words + word] >> unit % kWordUnits : 0;
  }

  // What a unit of h is multiplied by on its way into the recurrent product.
  template <class Real>
  [[nodiscard]] CAULK_INLINE Real factor(int64_t row, uint32_t unit) const {
    return factor_if<Real>(keeps(row, unit));
  }
  template <class Real>
  [[nodiscard]] CAULK_INLINE Real factor_if(bool is_kept) const {
    return is_kept ? scale.as<Real>() : 0;
  }
};

// Draws that mask for some rows. `layer` stands for the layer and direction.
struct KeptDraw {
  KeptUnits kept;
  int64_t rows;
  caulk_dropout dropout;
  int64_t layer;
};

// A row whose length is out of range is active throughout, so that the NaN in its records reaches its
// gradients.
CAULK_INLINE int64_t active_steps(const int32_t* lengths, int64_t row) {
  return static_cast<uint32_t>(lengths[row]);
}

// The steps of one sweep, numbered in the order in which forward takes them. Every sequence in a sweep is
// numbered so too, and so kernels know nothing of directions or chunks.
struct Timeline {
  int64_t steps;
  int64_t first_time;  // of step 0, in the caller's sequence
  bool reversed;
  const int32_t* lengths;
  ConstSequence resets, mask;

  [[nodiscard]] CAULK_INLINE int64_t time_of(int64_t step) const {
    return reversed ? first_time - step : first_time + step;
  }

  // Some of the steps, numbered from zero again.
  [[nodiscard]] Timeline piece(int64_t first, int64_t count) const {
    return {count, time_of(first), reversed, lengths, resets.from_step(first), mask.from_step(first)};
  }

  [[nodiscard]] CAULK_INLINE bool may_have_padding() const { return lengths != nullptr || mask; }
  [[nodiscard]] CAULK_INLINE bool is_plain() const { return !may_have_padding() && !resets; }

  [[nodiscard]] CAULK_INLINE bool is_within_length(int64_t step, int64_t row) const {
    return lengths == nullptr || time_of(step) < active_steps(lengths, row);
  }

  // Any other step is *padded*. It passes the state on, and its output and gradients are zero.
  [[nodiscard]] CAULK_INLINE bool is_active(int64_t step, int64_t row) const {
    return is_within_length(step, row) && (!mask || *mask.at(step, row) != std::byte{0});
  }

  // The step whose reset cuts a boundary. Boundary k, from 0 to `steps`, lies just before step k.
  [[nodiscard]] CAULK_INLINE int64_t marked_step(int64_t boundary) const {
    return reversed ? boundary - 1 : boundary;
  }

  // Whether the state becomes zero at a boundary.
  [[nodiscard]] CAULK_INLINE bool is_cut(int64_t boundary, int64_t row) const {
    const int64_t step = marked_step(boundary);
    return resets && step >= 0 && step < steps && is_within_length(step, row) &&
           *resets.at(step, row) != std::byte{0};
  }

  // A kernel that is short of registers gives it 32-bit numbers.
  template <class Index>
  [[nodiscard]] CAULK_INLINE Marks marks(Index step, Index row) const {
    if (is_plain()) return kPlainStep;
    const bool active = is_active(step, row);
    const bool is_cleared = is_cut(step + 1, row);
    return {active, is_cleared, active && !is_cleared};
  }
};

struct ForwardSweep {
  Timeline time;
  ConstSequence input;  // These gate rows hold the input product, without bias. Nothing reads them later.
  Sequence y;
  Sequence records;  // none in inference
  ConstStates from;
  States to;             // may be `from`
  bool takes_x = false;  // `input` is x itself
  Sequence cells;        // These get c after each step, if it is wanted.
  KeptUnits kept;
  caulk_rnn_norms norms{};
};

// Takes the steps from last to first.
struct BackwardSweep {
  Timeline time;
  ConstSequence records;
  ConstSequence slots;  // the start of `records`, or what recompute_slots left in the rows of `gradients`
  ConstSequence dy;     // none for zero; its rows are whole, aligned 4-byte words
  Sequence gradients;   // gate rows
  ConstStates from;
  States to;      // may be `from`
  bool is_first;  // of its layer's chunks; a later one adds to `slot_sums`
  // [batch, slot columns] of Wide<T>. Only the sum of its rows is defined: the sum of all rows of
  // `gradients`.
  std::byte* slot_sums;  // A layer-normalised LSTM has NormLayout's instead.
  ConstSequence dc;      // It is the gradient of ForwardSweep::cells, and is held like `dy`.
  KeptUnits kept;
  caulk_rnn_norms norms;
};

// to = from, row by row; zero beyond `width`, and zero in a padded step unless `to` is packed.
struct RowCopy {
  ConstSeries from;
  Series to;  // may be `from`
  int64_t steps, batch;
  int64_t width, padded_width;
  int64_t first_time;
  const int32_t* lengths;
  bool accumulates;  // to += from
  caulk_dropout dropout;
  int64_t dropout_layer;
  double dropout_scale;
  ConstSequence mask;  // A step that it skips reads as zero.
  KeptUnits kept;

  [[nodiscard]] CAULK_INLINE bool is_within_length(int64_t step, int64_t row) const {
    return lengths == nullptr || first_time + step < active_steps(lengths, row);
  }
  [[nodiscard]] CAULK_INLINE bool is_active(int64_t step, int64_t row) const {
    return is_within_length(step, row) && (!mask || *mask.at(step, row) != std::byte{0});
  }
};

// Fills with NaN all that forward wrote for each row whose length is not from 0 to `steps`, or whose packed
// positions do not all exist.
struct BadLengths {
  struct Output {
    Series array;  // may have no data
    int64_t entries, row_bytes;
  };

  const int32_t* lengths;
  int64_t steps, batch;
  Output y, saved, h, c, cells;
};

// Both arrays hold Wide<T>, in a multiple of kPadding elements.
struct SumCarry {
  std::byte* sums;
  std::byte* totals;
  int64_t elements;
  Carry kind;
};

}  // namespace caulk::rnn
