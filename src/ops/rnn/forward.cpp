// The forward pass: front by front, and within a front chunk by chunk, an input product and then a sweep.
#include <cstddef>

#include "ops/rnn/arguments.hpp"
#include "ops/rnn/frame.hpp"
#include "ops/rnn/plan.hpp"

namespace caulk::rnn {
namespace {

class Forward : Frame {
 public:
  Forward(const Plan& plan, const caulk_rnn_forward_args& args, Group group)
      : Frame(plan, Pass::kForward, args, group), args_(args), saved_(static_cast<std::byte*>(args.saved)) {}

  Status run_layers() const {
    if (run.batch == 0) return {};
    for (int64_t index = 0; index < front_count(); ++index) {
      const Layers layers = front(index);
      CAULK_TRY(load(layers));
      CAULK_TRY(draw_kept_units(layers));
      CAULK_TRY(clear_padding(layers));
      for (int64_t visit = 0; visit < chunk_count(); ++visit) CAULK_TRY(run_chunk(layers, visit));
      if (layers.end() < problem.layers) CAULK_TRY(drop(layers.last(), output(layers.last()), whole_run()));
    }
    return args_.lengths != nullptr ? spoil_rows_of_bad_lengths() : Status{};
  }

 private:
  Status spoil_rows_of_bad_lengths() const {
    const auto dense = [&](void* data, int64_t entries, int64_t row_bytes) {
      return BadLengths::Output{{own_rows(static_cast<std::byte*>(data), row_bytes)}, entries, row_bytes};
    };
    const int64_t entries = problem.layers * problem.directions;
    const int64_t state_bytes = size_of(problem.state_dtype);
    return kernels.spoil(
        run,
        {.lengths = lengths(),
         .steps = args_.steps,
         .batch = run.batch,
         .y = {series(args_.y), args_.steps, problem.output_width() * problem.element_bytes()},
         .saved = dense(saved_, args_.steps, problem.saved_row_bytes()),
         .h = dense(args_.h_final, entries, problem.output * state_bytes),
         .c = dense(args_.c_final, entries, problem.hidden * state_bytes),
         .cells = {series(args_.cell_states), args_.steps, problem.cells_width() * problem.element_bytes()}});
  }

  [[nodiscard]] Series output(int64_t layer) const {
    if (layer + 1 == problem.layers) return series(args_.y);
    return problem.training ? saved_output(saved_, layer) : passing_output(layer);
  }

  [[nodiscard]] Series output(int64_t layer, int direction) const {
    return output(layer).from_byte(direction * problem.output * problem.element_bytes());
  }

  [[nodiscard]] Series cells(int64_t layer, int direction) const {
    if (layer + 1 < problem.layers) return {};
    return series(args_.cell_states).from_byte(direction * problem.hidden * problem.element_bytes());
  }

  [[nodiscard]] ConstSeries input(int64_t layer) const {
    return layer == 0 ? series(args_.x) : output(layer - 1).as_const();
  }

  // A wavefront multiplies a layer's output where it lies, so the columns that pad it must be zero.
  Status clear_padding(Layers layers) const {
    const int64_t columns = padded(problem.output) - problem.output;
    for (int64_t layer = layers.first; layer < layers.last() && columns > 0; ++layer) {
      CAULK_TRY(kernels.copy(run, {.to = output(layer).from_byte(problem.output * problem.element_bytes()),
                                   .steps = args_.steps,
                                   .batch = run.batch,
                                   .padded_width = columns}));
    }
    return {};
  }

  Status run_chunk(Layers layers, int64_t visit) const {
    PerSeat<ForwardSweep> sweeps{};
    for (int64_t i = 0; i < layers.count; ++i) {
      for (int d = 0; d < problem.directions; ++d) sweeps[i + d] = describe_sweep(layers.first + i, visit, d);
    }
    if (has_rows()) CAULK_TRY(feed(layers.first, visit, sweeps));
    const Chunk whole = chunk(visit, 0);
    const auto hand_over = [&](int64_t layer, const Chunk& piece) {
      return Handover{layer + 1, rows_of(output(layer), piece).as_const(),
                      piece.rows_within(whole, gate_rows(layer + 1, 0, whole))};
    };
    CAULK_TRY(sweep_front(layers, whole, sweeps, hand_over, [&](int64_t layer) { return output(layer); }));
    return has_rows() && output(layers.last()).is_packed() ? scatter_outputs(layers.last(), visit) : Status{};
  }

  // Gives each direction of a front's first layer its input product, or else x itself.
  Status feed(int64_t layer, int64_t visit, PerSeat<ForwardSweep>& sweeps) const {
    ConstMatrix x;
    for (int d = 0; d < problem.directions; ++d) {
      const Chunk part = chunk(visit, d);
      const ConstMatrix given = in_place(input(layer), problem.input_width(layer), part);
      if (kernels.fuses_input() ||
          (problem.skips(layer) && kernels.sweeps_take_x() && given.data != nullptr)) {
        if (given.data != nullptr) {
          x = given;
        } else if (d == 0 || part.first != chunk(visit, 0).first) {
          CAULK_TRY(copy_input(layer, d, part, &x));
        }
        sweeps[d].input = part.in_sweep_order(as_sequence(x));
        sweeps[d].takes_x = true;
        continue;
      }
      if (x.data == nullptr || part.first != chunk(visit, 0).first) {
        CAULK_TRY(input_rows(layer, input(layer), part, Padding::kMayHoldAnything, &x));
      }
      CAULK_TRY(kernels.project_input(run, layer, d, x, gate_rows(layer, d, part)));
    }
    return {};
  }

  Status scatter_outputs(int64_t layer, int64_t visit) const {
    for (int d = 0; d < problem.directions; ++d) {
      const Chunk part = chunk(visit, d);
      CAULK_TRY(scatter(staged_output(d, part).as_const(), problem.output, part, output(layer, d), false));
      if (cells(layer, d).rows)
        CAULK_TRY(scatter(staged_cells(d, part).as_const(), problem.hidden, part, cells(layer, d), false));
    }
    return {};
  }

  // The copy must outlast the sweep, which may stage its output. It takes the place of the gates.
  Status copy_input(int64_t layer, int direction, const Chunk& part, ConstMatrix* x) const {
    Matrix copy = gate_rows(layer, direction, part);
    copy.pitch = padded(problem.input_width(layer)) * problem.element_bytes();
    *x = copy.as_const();
    return gather(input(layer), problem.input_width(layer), part, copy);
  }

  [[nodiscard]] ForwardSweep describe_sweep(int64_t layer, int64_t visit, int direction) const {
    const Chunk part = chunk(visit, direction);
    const auto place_of = [&](Series series, Matrix staged) {
      if (!series.rows) return Sequence{};
      return part.in_sweep_order(series.is_packed() ? as_sequence(staged)
                                                    : series.rows.from_step(part.first));
    };
    return {.time = timeline(part),
            .input = part.in_sweep_order(as_sequence(gate_rows(layer, direction, part))).as_const(),
            .y = place_of(output(layer, direction), staged_output(direction, part)),
            .records = part.in_sweep_order(records(saved_, layer, direction).from_step(part.first)),
            .from = visit == 0 ? given_states(args_.h_initial, args_.c_initial, layer, direction)
                               : carried_states(layer, direction).as_const(),
            .to = is_last(visit) ? given_states(args_.h_final, args_.c_final, layer, direction)
                                 : carried_states(layer, direction),
            .cells = place_of(cells(layer, direction), staged_cells(direction, part)),
            .kept = kept_units(layer, direction),
            .norms = norms(layer, direction)};
  }

  const caulk_rnn_forward_args& args_;
  std::byte* saved_;
};

}  // namespace

Status Plan::forward(const caulk_rnn_forward_args& args) const {
  if (problem.stepping) return invalid("the plan's mode is stepping, so it runs only caulk_rnn_step");
  CAULK_TRY(check_forward(*this, args));
  return on_device(*device, [&] {
    return for_each_group(problem, [&](Group group) { return Forward(*this, args, group).run_layers(); });
  });
}

Status Plan::step(const caulk_rnn_step_args& args) const {
  CAULK_TRY(check_step(*this, args));
  if (args.batch == 0) return {};
  if (stepper) return stepper->step(args);
  const caulk_rnn_forward_args one{.stream = args.stream,
                                   .steps = 1,
                                   .batch = args.batch,
                                   .x = {args.x, args.batch * problem.input, problem.input},
                                   .y = {args.y, args.batch * problem.output, problem.output},
                                   .h_initial = args.h,
                                   .c_initial = args.c,
                                   .h_final = args.h,
                                   .c_final = args.c,
                                   .workspace = args.workspace,
                                   .workspace_bytes = args.workspace_bytes,
                                   .prepared = args.prepared};
  return on_device(*device, [&] { return Forward(*this, one, {0, 1}).run_layers(); });
}

}  // namespace caulk::rnn
