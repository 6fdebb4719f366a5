// The parts of ResidentLayer that choose a wavefront, and hand its pieces from layer to layer.
#include <algorithm>
#include <array>
#include <cstddef>

#include "gpu/portable/rnn/resident.hpp"

namespace caulk::gpu {

using rnn::Handover;
using rnn::Pass;
using rnn::Run;
using rnn::Tensor;

std::optional<rnn::TimedWavefront> ResidentLayer::time_wavefront(rnn::RunTraits run, int64_t layers,
                                                                 int64_t steps, bool has_dropout) const {
  // The estimates are rough, and a wavefront takes more of the device and of the host.
  constexpr double kLeastGain = 1.15;
  constexpr double kDropoutMicroseconds = 2;
  // The gate rows of several layers are less likely to be in a cache when a product comes to them.
  constexpr double kGateBytesRate = 3e6;
  run.wavefront = {};
  const std::optional<rnn::SweepTime> alone = time_of(run);
  run.wavefront.layers = layers;
  std::optional<rnn::SweepTime> together = time_of(run);
  if (!alone || !together) return {};
  together->step_microseconds +=
      static_cast<double>(layers * run.batch * problem().gate_row_bytes(run.pass)) / kGateBytesRate;
  if (has_dropout) together->start_microseconds += kDropoutMicroseconds * static_cast<double>(layers - 1);
  const rnn::TimedWavefront best = rnn::best_wavefront(problem().layers, layers, steps, *together);
  if (best.microseconds * kLeastGain > static_cast<double>(problem().layers) * alone->of_steps(steps))
    return {};
  return best;
}

void ResidentLayer::choose_layers_at_once() {
  const rnn::Problem& p = problem();
  if (p.directions > 1 || p.is_ensemble() || p.projected) return;
  const Pass pass = p.share == rnn::Share::kBackward ? Pass::kBackward : Pass::kForward;
  // The weights of all that run at once must leave most of a cap to the chunks.
  const int64_t affordable =
      p.max_scratch_bytes / 8 / p.element_bytes() / p.most_padded_elements(Tensor::kRecurrent);
  std::optional<rnn::TimedWavefront> best;
  for (int64_t layers = 2; layers <= std::min({p.layers, affordable, int64_t{rnn::kMostSweeps}}); ++layers) {
    const auto found =
        time_wavefront(largest_run(pass), layers, std::min(p.max_steps, kMostSweepSteps), false);
    if (found && (!best || found->microseconds < best->microseconds)) best = found;
  }
  if (best) allow_wavefronts_of(best->layers);
}

rnn::RunTraits ResidentLayer::largest_run(Pass pass) const {
  return {pass, nullptr, problem().max_batch, false, problem().members, {weight_layout().layers_at_once}};
}

rnn::Wavefront ResidentLayer::wavefront_for(const rnn::RunTraits& run, int64_t steps,
                                            bool has_dropout) const {
  const int64_t layers = weight_layout().layers_at_once;
  if (layers == 1 || !has_whole_device(run.stream)) return {};
  return time_wavefront(run, layers, steps, has_dropout).value_or(rnn::TimedWavefront{});
}

// The vendor chooses by the rows that it is shown, so these are those of the plan's own pieces.
Status ResidentLayer::plan_handovers() {
  const int64_t layers = weight_layout().layers_at_once;
  for (const Pass pass : {Pass::kForward, Pass::kBackward}) {
    if (layers == 1 || !problem().runs(pass)) continue;
    const auto longest =
        time_wavefront(largest_run(pass), layers, chunk_rows(pass) / problem().max_batch, true);
    if (!longest) continue;
    Handovers& planned = handovers_[pass];
    planned.most_rows = longest->piece_steps * problem().max_batch;
    gemm::Shape shape = shape_of(our_extent(1, Tensor::kInput),
                                 pass == Pass::kForward ? Form::kApply : Form::kTranspose, planned.most_rows);
    shape.output = problem().dtype;
    shape.batch = layers - 1;
    CAULK_TRY(planned.product.plan(
        device(), {shape, &gemm::Shape::m, vendor_scratch_bytes(pass), problem().selection.algorithm}));
  }
  return {};
}

// Pieces of one length whose arrays are evenly spaced share a batched product.
Status ResidentLayer::hand_over(const Run& run, std::span<const Handover> pieces) const {
  const auto spacing = [&](std::size_t i) {
    const auto matrix = [&](std::size_t j) { return weights(run, pieces[j].layer, 0, Tensor::kInput).data; };
    return std::array{pieces[i].from.data - pieces[i - 1].from.data, matrix(i) - matrix(i - 1),
                      pieces[i].to.data - pieces[i - 1].to.data};
  };
  const auto joins = [&](std::size_t first, std::size_t i) {
    const auto is_stride = [](std::ptrdiff_t bytes) { return bytes > 0 && bytes % CAULK_ALIGNMENT == 0; };
    return pieces[i].from.rows == pieces[first].from.rows && spacing(i) == spacing(first + 1) &&
           std::ranges::all_of(spacing(i), is_stride);
  };
  for (std::size_t first = 0, end = 0; first < pieces.size(); first = end) {
    const Handover& piece = pieces[first];
    end = first + 1;
    if (piece.from.rows > handovers_[run.pass].most_rows) {
      CAULK_TRY(run.pass == Pass::kForward
                    ? project_input(run, piece.layer, 0, piece.from, piece.to)
                    : project_gradient(run, piece.layer, 0, piece.from, piece.to, false));
      continue;
    }
    while (end < pieces.size() && joins(first, end)) ++end;
    const auto [from, matrix, to] = end - first > 1 ? spacing(first + 1) : std::array<std::ptrdiff_t, 3>{};
    const rnn::ConstMatrix right = weights(run, piece.layer, 0, Tensor::kInput);
    CAULK_TRY(handovers_[run.pass].product.run(
        piece.from.rows, static_cast<int64_t>(end - first),
        {strides(piece.from.pitch, from), strides(right.pitch, matrix), strides(piece.to.pitch, to)},
        {1, 0, piece.from.data, right.data, piece.to.data, piece.to.data}, vendor_scratch(run), run.stream));
  }
  return {};
}

}  // namespace caulk::gpu
