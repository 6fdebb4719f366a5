// One group of a run as both passes see it: its chunks of time, and where each layer's arrays lie.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <type_traits>

#include "ops/rnn/plan.hpp"

namespace caulk::rnn {

struct Chunk {
  int64_t first, steps;
  bool reversed;  // of the direction that works on it

  // A sequence that starts at the chunk's earliest time, renumbered in the order of the direction's steps.
  template <class Byte>
  [[nodiscard]] BasicSequence<Byte> in_sweep_order(BasicSequence<Byte> sequence) const {
    if (steps == 0) return {};
    if (!reversed) return sequence;
    sequence = sequence.from_step(steps - 1);
    sequence.step_stride = -sequence.step_stride;
    return sequence;
  }

  // This piece's part of a matrix that has the rows of a longer chunk.
  [[nodiscard]] Matrix rows_within(const Chunk& whole, Matrix rows) const {
    const int64_t batch = rows.rows / whole.steps;
    return rows.some_rows((first - whole.first) * batch, steps * batch);
  }
};

// Neighbouring layers that a pass takes together.
struct Layers {
  int64_t first, count;

  [[nodiscard]] int64_t end() const { return first + count; }
  [[nodiscard]] int64_t last() const { return first + count - 1; }
  [[nodiscard]] Layers within(int64_t other_first, int64_t other_count) const {
    const int64_t lowest = std::max(first, other_first);
    return {lowest, std::min(end(), other_first + other_count) - lowest};
  }
};

// Whether x must be zero in padded steps. A product that sums over rows needs that, since 0 x NaN is NaN.
enum class Padding : std::uint8_t { kMayHoldAnything, kMustBeZero };

class Frame {
 public:
  template <class Args>
  Frame(const Plan& plan, Pass pass, const Args& args, Group group)
      : problem(plan.problem),
        kernels(plan.kernels->of(pass)),
        workspace(plan.workspaces[pass]),
        run(describe_run(plan, pass, args, group)),
        steps_(args.steps),
        first_row_(group.first_member * run.member_rows()),
        all_rows_(args.batch),
        lengths_(args.lengths != nullptr ? args.lengths + first_row_ : nullptr),
        packing_(args.packing),
        dropout_(from_first_row(args.dropout)),
        resets_(strided(args.resets, 1)),
        mask_(strided(args.mask, 1)),
        norms_(args.norms),
        chunk_count_(count_chunks(plan, run, args.steps)) {}

  const Problem& problem;
  const Kernels& kernels;
  const Workspace& workspace;
  const Run run;

  // The pass comes to the layers in so many *fronts*, of one layer or of a wavefront.
  [[nodiscard]] int64_t front_count() const { return ceil_div(problem.layers, run.wavefront.layers); }
  [[nodiscard]] Layers front(int64_t index) const;

  // Higher layers come first, like their weights.
  [[nodiscard]] int seat(int64_t layer, int direction) const {
    return static_cast<int>(run.wavefront.layers - 1 - layer % run.wavefront.layers) + direction;
  }

  // Packs what is not yet packed of them. The pass calls this as it comes to each front.
  Status load(Layers layers) const;

  // Draws their masks for recurrent dropout, if they have any. They last until the next front's are drawn.
  Status draw_kept_units(Layers layers) const;
  [[nodiscard]] KeptUnits kept_units(int64_t layer, int direction) const;

  [[nodiscard]] caulk_rnn_norms norms(int64_t layer, int direction) const {
    return norms_ != nullptr ? norms_[layer * problem.directions + direction] : caulk_rnn_norms{};
  }

  [[nodiscard]] bool has_rows() const { return steps_ > 0 && run.batch > 0; }

  [[nodiscard]] const int32_t* lengths() const { return lengths_; }

  // At least one, so that a run of no steps still passes its states on.
  [[nodiscard]] int64_t chunk_count() const { return chunk_count_; }
  [[nodiscard]] bool is_last(int64_t visit) const { return visit == chunk_count_ - 1; }
  // The chunk that a direction reaches on its `visit`th turn in this pass.
  [[nodiscard]] Chunk chunk(int64_t visit, int direction) const;
  [[nodiscard]] Timeline timeline(const Chunk& chunk) const;

  // The caller's x, y or a gradient of one.
  template <class View>
  [[nodiscard]] auto series(const View& view) const {
    const auto rows = strided(view, problem.element_bytes());
    return BasicSeries<std::remove_pointer_t<decltype(rows.data)>>{rows, packing_, steps_};
  }

  // The chunk's rows of a dense array over the whole run.
  template <class Byte>
  [[nodiscard]] BasicMatrix<Byte> rows_of(Byte* array, int64_t row_bytes, const Chunk& chunk) const {
    return {array + chunk.first * run.batch * row_bytes, chunk.steps * run.batch, row_bytes};
  }

  // The same of a layer's output or its gradient, where that is ours and there is no ensemble.
  [[nodiscard]] Matrix rows_of(Series ours, const Chunk& chunk) const {
    return rows_of(ours.rows.data, ours.rows.batch_stride, chunk);
  }

  // One of the workspace's matrices.
  template <class Byte>
  [[nodiscard]] BasicSequence<Byte> as_sequence(BasicMatrix<Byte> matrix) const {
    if (run.members == 1) return matrix.in_steps_of(run.batch);
    return {matrix.data, matrix.pitch, matrix.rows / run.batch * matrix.pitch};
  }

  // The group's part of a dense array that has a row for each of the run's, several times over.
  template <class Byte>
  [[nodiscard]] BasicSequence<Byte> own_rows(Byte* array, int64_t row_bytes) const {
    return BasicSequence<Byte>{array, all_rows_ * row_bytes, row_bytes}.from_row(first_row_);
  }

  // Where a layer's output, or its gradient, passes to a neighbour: in the saved array, or in the workspace.
  template <class Byte>
  [[nodiscard]] BasicSeries<Byte> saved_output(Byte* saved, int64_t layer) const {
    return {own_rows(saved, problem.saved_row_bytes()).from_byte(problem.saved_output_offset(layer))};
  }
  template <class Byte>
  [[nodiscard]] BasicSequence<Byte> records(Byte* saved, int64_t layer, int direction) const {
    return own_rows(saved, problem.saved_row_bytes()).from_byte(problem.record_offset(layer, direction));
  }
  [[nodiscard]] Series passing_output(int64_t layer) const;

  [[nodiscard]] Matrix gate_rows(int64_t layer, int direction, const Chunk& chunk) const;

  // One layer's and direction's part of the caller's states, and the states that pass between chunks.
  template <class Void>
  [[nodiscard]] auto given_states(Void* h, Void* c, int64_t layer, int direction) const {
    using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
    const int64_t rows_before = (layer * problem.directions + direction) * all_rows_ + first_row_;
    const auto part = [&](Void* all, int64_t width) -> BasicState<Byte> {
      if (all == nullptr) return {};
      return {static_cast<Byte*>(all) + rows_before * width * size_of(problem.state_dtype),
              problem.state_dtype != problem.dtype};
    };
    return BasicStates<Byte>{part(h, problem.output), part(c, problem.hidden)};
  }
  [[nodiscard]] States carried_states(int64_t layer, int direction) const;

  // The chunk's rows of a series as a product can take them where they lie; otherwise a matrix with no data.
  template <class Byte>
  [[nodiscard]] BasicMatrix<Byte> in_place(BasicSeries<Byte> series, int64_t width,
                                           const Chunk& chunk) const {
    const BasicSequence<Byte> rows = series.from_step(chunk.first).rows;
    const int64_t pitch = series.is_packed() ? 0 : even_pitch(rows.as_const(), width, chunk);
    return {pitch != 0 ? rows.data : nullptr, chunk.steps * run.batch, pitch};
  }

  // The chunk's rows of a layer's input, in place or else copied to the staging area.
  Status input_rows(int64_t layer, ConstSeries input, const Chunk& chunk, Padding padding,
                    ConstMatrix* rows) const;

  // The staging area holds either rows of a layer's input, or rows of each direction's output.
  [[nodiscard]] Matrix staged_input(int64_t layer, const Chunk& chunk) const;
  [[nodiscard]] Matrix staged_output(int direction, const Chunk& chunk) const;
  [[nodiscard]] Matrix staged_cells(int direction, const Chunk& chunk) const;
  Status gather(ConstSeries from, int64_t width, const Chunk& chunk, Matrix to, KeptUnits kept = {}) const;
  Status scatter(ConstMatrix from, int64_t width, const Chunk& chunk, Series to, bool accumulates) const;

  // Applies a layer's mask to its output, or to the gradient of that, in place.
  Status drop(int64_t layer, Series output, const Chunk& chunk) const;
  [[nodiscard]] Chunk whole_run() const { return {0, steps_, false}; }

  // Takes a chunk through a front. `sweeps` are the whole chunk's, from the lowest layer up. In a wavefront,
  // `hand_over` gives the Handover of a layer's piece to the layer that follows it in this pass, and
  // `output` gives what dropout applies to between a layer and the one above.
  template <class Sweep, class HandOver, class Output>
  Status sweep_front(Layers layers, const Chunk& chunk, const PerSeat<Sweep>& sweeps, HandOver hand_over,
                     Output output) const;

 private:
  template <class Args>
  static Run describe_run(const Plan& plan, Pass pass, const Args& args, Group group) {
    RunTraits traits{pass, args.stream, args.batch / plan.problem.all_members * group.members,
                     args.prepared.data != nullptr, group.members};
    if (args.steps > 0 && traits.batch > 0) {
      traits.wavefront = plan.kernels->of(pass).wavefront_for(
          traits, ceil_div(args.steps, count_chunks(plan, traits, args.steps)),
          args.dropout.probability != 0);
    }
    return place_run(plan, traits, Scratch(args.workspace), args.weights,
                     {args.member_stride, group.first_member}, args.prepared);
  }
  static Run place_run(const Plan& plan, RunTraits traits, Scratch scratch, const caulk_rnn_weights* given,
                       Stacking stacking, const caulk_rnn_prepared& prepared);
  static int64_t count_chunks(const Plan& plan, const RunTraits& traits, int64_t steps);

  // The piece that a layer reaches on its `turn`th turn in this pass.
  [[nodiscard]] Chunk piece(const Chunk& chunk, int64_t turn) const;
  static ForwardSweep piece_of(ForwardSweep sweep, int64_t first, int64_t count, const States& carried);
  static BackwardSweep piece_of(BackwardSweep sweep, int64_t first, int64_t count, const States& carried);

  [[nodiscard]] caulk_dropout from_first_row(caulk_dropout dropout) const;

  // The stride of an axis with one entry is never used, so it is not checked and may overflow.
  template <class View>
  [[nodiscard]] auto strided(const View& view, int64_t element_bytes) const {
    using Byte = std::conditional_t<std::is_same_v<View, caulk_sequence>, std::byte, const std::byte>;
    if (view.data == nullptr || !has_rows()) return BasicSequence<Byte>{};
    return BasicSequence<Byte>{static_cast<Byte*>(view.data),
                               checked_product(view.step_stride, element_bytes),
                               checked_product(view.batch_stride, element_bytes)}
        .from_row(first_row_);
  }

  [[nodiscard]] int64_t even_pitch(ConstSequence rows, int64_t width, const Chunk& chunk) const;
  [[nodiscard]] RowCopy copy_of(const Chunk& chunk, int64_t width) const;

  int64_t steps_;
  int64_t first_row_, all_rows_;
  const int32_t* lengths_;
  caulk_packing packing_;
  caulk_dropout dropout_;
  ConstSequence resets_, mask_;
  const caulk_rnn_norms* norms_;
  int64_t chunk_count_;
};

template <class Sweep, class HandOver, class Output>
Status Frame::sweep_front(Layers layers, const Chunk& chunk, const PerSeat<Sweep>& sweeps, HandOver hand_over,
                          Output output) const {
  if (layers.count == 1) return kernels.sweep(run, layers.first, std::span(sweeps).first(problem.directions));
  const bool is_forward = run.pass == Pass::kForward;
  const int64_t pieces = ceil_div(chunk.steps, run.wavefront.piece_steps);
  for (int64_t diagonal = 0; diagonal < pieces + layers.count - 1; ++diagonal) {
    const auto turn_of = [&](int64_t layer) {
      return diagonal - (is_forward ? layer - layers.first : layers.last() - layer);
    };
    PerSeat<Sweep> cut{};
    Layers busy{};
    for (int64_t layer = layers.first; layer < layers.end(); ++layer) {
      if (turn_of(layer) < 0 || turn_of(layer) >= pieces) continue;
      if (busy.count == 0) busy.first = layer;
      const Chunk part = piece(chunk, turn_of(layer));
      const int64_t before = part.first - chunk.first;
      cut[busy.count++] =
          piece_of(sweeps[layer - layers.first], chunk.reversed ? chunk.steps - before - part.steps : before,
                   part.steps, carried_states(layer, 0));
    }
    CAULK_TRY(kernels.sweep(run, busy.first, std::span<const Sweep>(cut).first(busy.count)));

    PerSeat<Handover> handovers{};
    const Layers feeders = busy.within(is_forward ? layers.first : layers.first + 1, layers.count - 1);
    const auto drop_pieces = [&]() -> Status {
      for (int64_t layer = feeders.first; layer < feeders.end(); ++layer) {
        const int64_t lower = is_forward ? layer : layer - 1;
        CAULK_TRY(drop(lower, output(lower), piece(chunk, turn_of(layer))));
      }
      return {};
    };
    for (int64_t i = 0; i < feeders.count; ++i)
      handovers[i] = hand_over(feeders.last() - i, piece(chunk, turn_of(feeders.last() - i)));
    if (is_forward) CAULK_TRY(drop_pieces());
    CAULK_TRY(kernels.hand_over(run, std::span(handovers).first(feeders.count)));
    if (!is_forward) CAULK_TRY(drop_pieces());
  }
  return {};
}

}  // namespace caulk::rnn
