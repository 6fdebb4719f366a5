// What a back end does for the layer driver. One object is one variant, prepared for one problem.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include "base/device.hpp"
#include "base/layout.hpp"
#include "base/status.hpp"
#include "ops/rnn/problem.hpp"
#include "ops/rnn/views.hpp"
#include "ops/rnn/wavefront.hpp"
#include "ops/rnn/weights.hpp"
#include "ops/variants.hpp"

namespace caulk::rnn {

// What a variant may go by when it chooses a run's images.
struct RunTraits {
  Pass pass;
  caulk_stream stream;
  int64_t batch;
  bool is_prepared;
  int64_t members = 1;  // Only a GPU is given more. They share the batch, and each matrix's rows, in order.
  Wavefront wavefront{};

  [[nodiscard]] int64_t member_rows() const { return batch / members; }
};

struct Run : RunTraits {
  Scratch scratch;
  Weights weights;
  ImageSet images;                  // The run reads these. Prepared weights have others too.
  std::byte* spare_rows = nullptr;  // There is room for Kernels::spare_row_bytes in each row of each sweep.
};

// One direction's gradients, summed in Wide<T> so that chunks add up without loss. Null stands for zero.
// Each member's follow those of the last.
struct GradientSums {
  const std::byte* input;  // these three have Kernels::our_extent
  const std::byte* recurrent;
  const std::byte* projection;
  const std::byte* slots;  // BackwardSweep::slot_sums

  [[nodiscard]] const std::byte* of(Tensor matrix) const {
    if (matrix == Tensor::kInput) return input;
    return matrix == Tensor::kRecurrent ? recurrent : projection;
  }
};

// sums = gradient' operand, for the matrix whose product takes `operand` and whose result has `gradient`. A
// row whose gradient is zero adds nothing, whatever its operand holds.
struct GradientProduct {
  Tensor matrix;
  ConstMatrix gradient, operand;
  std::byte* sums;
  bool is_in_place;  // `sums` is the caller's tensor, of T and not of Wide<T>
  bool accumulates;
  bool is_operand_scratch = false;  // so that it may be changed where it lies
};

// A piece on its way from one layer of a wavefront to the next, through the input matrix of `layer`. Forward
// it goes from x to the gates, and backward from the gates' gradients to dx.
struct Handover {
  int64_t layer;
  ConstMatrix from;
  Matrix to;
};

// A matrix's sums are carried after about so many additions, and the slots' after about so many steps.
inline constexpr int64_t kAdditionsOfACarry = 128;
inline constexpr int64_t kStepsOfACarry = 1024;

// How many steps a chunk should have, if a cap does not ask for fewer.
struct ChunkPreference {
  int64_t bytes;  // of gate rows
  int64_t steps;
  int64_t backward_bytes = bytes;

  // Backward's chunks are as even as they can be. Forward's scratch stops growing with the steps.
  [[nodiscard]] int64_t steps_for(const Problem& problem, Pass pass) const;
};

// A whole step in one call, with its own form of prepared weights.
class Stepper {
 public:
  Stepper() = default;
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;
  virtual ~Stepper() = default;

  [[nodiscard]] virtual int64_t prepared_bytes() const = 0;
  [[nodiscard]] virtual int64_t workspace_bytes() const = 0;
  virtual Status prepare(const caulk_rnn_prepare_args& args) const = 0;
  // Making the device current is left to this, since the CPU has no time for that.
  virtual Status step(const caulk_rnn_step_args& args) const = 0;
};

// The order of the columns in a gate row, and so in a record's slots, is the back end's own. All its variants
// share a record's. No matrix given to these functions is empty; a sweep may have no steps.
class Kernels {
 public:
  Kernels() = default;
  Kernels(const Kernels&) = delete;
  Kernels& operator=(const Kernels&) = delete;
  virtual ~Kernels() = default;

  [[nodiscard]] virtual Share share() const { return Share::kBoth; }
  void leave_backward_to(std::unique_ptr<Kernels> other) { backward_ = std::move(other); }
  [[nodiscard]] bool leaves_backward() const { return backward_ != nullptr; }
  [[nodiscard]] const Kernels& of(Pass pass) const {
    return pass == Pass::kBackward && backward_ ? *backward_ : *this;
  }

  // The variant's own scratch. The driver's follows it.
  [[nodiscard]] virtual const Layout& layout(Pass pass) const = 0;
  [[nodiscard]] virtual ChunkPreference chunk_preference() const = 0;
  // The variant's scratch for each row of a chunk, which a cap can therefore shrink.
  [[nodiscard]] virtual int64_t spare_row_bytes() const { return 0; }

  // For chunks of so many steps. It has one layer, or else WeightLayout::layers_at_once.
  [[nodiscard]] virtual Wavefront wavefront_for(const RunTraits& /*run*/, int64_t /*steps*/,
                                                bool /*has_dropout*/) const {
    return {};
  }
  // They go from the highest layer down.
  virtual Status hand_over(const Run& /*run*/, std::span<const Handover> /*pieces*/) const {
    return unsupported("the variant takes one layer at a time");
  }

  // For a stepping plan. Without one, the driver runs a forward pass of one step.
  virtual Status make_stepper(std::unique_ptr<Stepper>* /*stepper*/) const { return {}; }

  virtual Status copy(const Run& run, const RowCopy& copy) const = 0;

  virtual Status draw(const Run& run, const KeptDraw& draw) const = 0;

  // A back end whose memory the host can read has refused such lengths already.
  virtual Status spoil(const Run& /*run*/, const BadLengths& /*outputs*/) const { return {}; }

  [[nodiscard]] virtual const WeightLayout& weight_layout() const = 0;
  [[nodiscard]] virtual ImageSet images_for(const RunTraits& run) const = 0;

  // Writes the images of `count` layers from the caller's tensors. It uses no scratch.
  virtual Status pack(const Weights& weights, int64_t first_layer, int64_t count, int64_t members,
                      caulk_stream stream) const = 0;

  // gates = x W_input', or x in every gate where the layer skips its input.
  virtual Status project_input(const Run& run, int64_t layer, int direction, ConstMatrix x,
                               Matrix gates) const = 0;

  // Whether a forward sweep can do without that where the layer skips its input.
  [[nodiscard]] virtual bool sweeps_take_x() const { return false; }

  // Whether a forward sweep does the input product itself. It is then given x in every layer.
  [[nodiscard]] virtual bool fuses_input() const { return false; }

  // For the lean mode: turns the input product in `gates` into what a backward sweep takes as its slots.
  virtual Status recompute_slots(const Run& run, int64_t layer, int direction, ConstMatrix h,
                                 Matrix gates) const = 0;

  // One sweep for each direction, or in a wavefront for `layer` and each of the next few.
  virtual Status sweep(const Run& run, int64_t layer, std::span<const ForwardSweep> sweeps) const = 0;
  virtual Status sweep(const Run& run, int64_t layer, std::span<const BackwardSweep> sweeps) const = 0;

  // The transpose of project_input.
  virtual Status project_gradient(const Run& run, int64_t layer, int direction, ConstMatrix gates, Matrix dx,
                                  bool accumulates) const = 0;

  // At most one for each matrix, in the order of kMatrices. `staging` has room for the rows of x or h, and
  // may be overwritten. The first operand may lie there.
  virtual Status sum_gradients(const Run& run, int64_t layer, std::span<const GradientProduct> products,
                               std::byte* staging) const = 0;

  // That adds to its sums once for so many rows.
  [[nodiscard]] virtual int64_t rows_of_an_addition() const = 0;
  virtual Status carry(const Run& run, const SumCarry& carry) const = 0;

  // Of a matrix as the variant holds it, and of its gradient's sums.
  [[nodiscard]] virtual Extent our_extent(int64_t layer, Tensor matrix) const = 0;

  // Whether the variant holds a matrix just as the caller does. Its gradient can then be left in the caller's
  // tensor at once, with no sums between.
  [[nodiscard]] virtual bool keeps_layout(int64_t layer, Tensor matrix) const = 0;

  // Rounds the sums into the caller's tensors, one entry a direction.
  virtual Status store_gradients(const Run& run, int64_t layer, std::span<const GradientSums> sums,
                                 std::span<const caulk_rnn_weight_gradients> gradients,
                                 bool accumulates) const = 0;
  virtual Status store_norm_gradients(const Run& run, const NormSums& sums) const = 0;

 private:
  std::unique_ptr<Kernels> backward_;
};

using Variant = BasicVariant<Problem, Kernels>;

}  // namespace caulk::rnn
