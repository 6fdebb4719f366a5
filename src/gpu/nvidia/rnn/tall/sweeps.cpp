#include "gpu/nvidia/rnn/tall/sweeps.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "gpu/nvidia/rnn/streams.hpp"
#include "gpu/nvidia/rnn/tiles/sweeps.hpp"

namespace caulk::gpu::nvidia::tall {
namespace {

using rnn::Pass;
using rnn::Run;

// How a block's shared memory holds one layer's x, its weights and its records.
struct SharedLayout {
  int64_t slices, stages, bytes;
  int64_t record_offsets[kRecordParts]{};
  int64_t cells_offset = 0;

  SharedLayout(const Team& team, const rnn::Problem& problem, int64_t layer, const DeviceFacts& facts)
      : slices(std::max<int64_t>(ceil_div(problem.input_width(layer), kSliceTerms),
                                 team.shape.register_slices)) {
    const bool has_part[kRecordParts] = {problem.training, problem.training && problem.has_c(),
                                         problem.training && !problem.lean};
    const auto bytes_of = [&](int part) {
      return has_part[part] ? team.shape.rows * team.shape.warpgroups() * kPartUnits * unit_bytes(part) : 0;
    };
    bytes = static_cast<int64_t>(team.kernel.shared_bytes) +
            (slices - team.shape.register_slices) * team.shape.warpgroups() * kPartSliceBytes;
    const int64_t records = bytes_of(kRecordedH) + bytes_of(kRecordedC) + bytes_of(kRecordedSlots);
    const int64_t cells =
        problem.gives_cells ? team.shape.rows * team.shape.warpgroups() * kPartUnits * problem.element_bytes()
                            : 0;
    const int64_t stage = slices * team.shape.rows * kSliceBytes;
    stages = std::min<int64_t>(
        (static_cast<int64_t>(facts.max_shared_bytes) - bytes - records - cells) / stage, kMostInputStages);
    bytes += stages * stage;
    // The widest boxes come first, since they must be the best aligned.
    for (const RecordPart part : {kRecordedSlots, kRecordedC, kRecordedH}) {
      record_offsets[part] = has_part[part] ? bytes : 0;
      bytes += bytes_of(part);
    }
    cells_offset = cells > 0 ? bytes : 0;
    bytes += cells;
  }
};

int64_t teams_for(const Team& team, int64_t rows) { return ceil_div(rows, team.shape.rows); }

class TallSweeps final : public tiles::TileSweeps {
 public:
  TallSweeps(const GpuDevice& device, const rnn::Problem& problem, Precision precision, const Team& team)
      : TileSweeps(device, problem, precision), team_(team) {}

  Status prepare_all() {
    CAULK_TRY(prepare());
    const rnn::Problem& p = problem();
    weights_ = add_slices(Pass::kForward, SliceImage::kTallTeam, {order_for(0), order_for(1)},
                          team_.shape.register_slices);
    Layout instead;
    exchange_ = instead.add(p.directions, teams_for(team_, p.max_member_rows), team_.shape.exchange_bytes());
    growing_layout(Pass::kForward).overlay(instead);
    return {};
  }

  using TileSweeps::sweep;
  Status sweep(const Run& run, int64_t layer, std::span<const rnn::ForwardSweep> sweeps) const override {
    if (!run.images.has(weights_)) return TileSweeps::sweep(run, layer, sweeps);
    const SharedLayout shared = shared_layout(layer);
    Params params{.layer = describe(run, layer, sweeps, weights_),
                  .order = order_of(SliceImage::kTallTeam, layer),
                  .input_slices = static_cast<int>(shared.slices),
                  .input_stages = static_cast<int>(shared.stages),
                  .cells_offset = static_cast<int>(shared.cells_offset),
                  .exchange = run.scratch[exchange_]};
    std::ranges::copy(shared.record_offsets, params.record_offsets);
    Kernel<Params> kernel = team_.kernel;
    kernel.shared_bytes = shared.bytes;
    return for_each_member(params, run, [&]() -> Status {
      for (int d = 0; d < problem().directions; ++d) CAULK_TRY(map_arrays(layer, d, params));
      return launch(kernel, {teams_for(team_, run.member_rows()) * team_.shape.blocks, problem().directions},
                    run.stream, params);
    });
  }

 private:
  Status map_arrays(int64_t layer, int direction, Params& p) const {
    const rnn::ForwardSweep& sweep = p.layer.sweeps[direction];
    if (sweep.time.steps == 0) return {};
    BoxedArray array{.columns = problem().input_width(layer),
                     .rows = p.layer.batch,
                     .planes = sweep.time.steps,
                     .box_rows = team_.shape.rows};
    CAULK_TRY(map_steps(sweep.input.from_row(p.first_row), array, false, &p.inputs[direction]));
    const rnn::RecordLayout& record = p.layer.shape.record;
    const int offsets[kRecordParts] = {record.h_offset(), record.c_offset(), 0};
    for (int part = 0; part < kRecordParts; ++part) {
      if (p.record_offsets[part] == 0) continue;
      array.columns = p.layer.shape.padded_hidden * unit_bytes(part) / problem().element_bytes();
      array.box_row_bytes = kPartUnits * unit_bytes(part);
      CAULK_TRY(map_steps(sweep.records.from_row(p.first_row).from_byte(offsets[part]).as_const(), array,
                          false, &p.records[direction][part]));
    }
    return {};
  }

  [[nodiscard]] rnn::Image sweep_image(const rnn::RunTraits& run) const override {
    const bool is_ours = run.pass == Pass::kForward && holds_a_cluster(device(), team_.kernel, run.stream);
    return is_ours ? weights_ : TileSweeps::sweep_image(run);
  }

  [[nodiscard]] SharedLayout shared_layout(int64_t layer) const {
    return {team_, problem(), layer, device().facts()};
  }

  [[nodiscard]] WeightOrder order_for(int64_t layer) const {
    constexpr int kStageSlices = slices_of_a_stage(kPartColumns);
    return {kPartUnits, kPartColumns, team_.shape.units / kPartUnits,
            static_cast<int>(ceil_div(shared_layout(layer).slices, kStageSlices)),
            team_.shape.units / kSliceTerms / kStageSlices};
  }

  Team team_;
  rnn::Image weights_;
  Area<std::byte> exchange_;
};

// Each slice of x whose weights are in shared memory has them read once by every warpgroup.
double step_time(const Team& team, int64_t input_slices) {
  const int measured_slices = team.shape.units / kSliceTerms;
  const auto more_slices = static_cast<double>(input_slices - measured_slices);
  const double slice = (kPartColumns + team.shape.rows) * team.shape.warpgroups() / kCyclesPerMicrosecond;
  return team.microseconds + std::max(more_slices, more_slices / 2) * slice;
}

double records_time(const rnn::Problem& problem) {
  constexpr double kCellsPerMicrosecond = 120e3;
  return problem.training ? static_cast<double>(problem.directions * problem.max_batch * problem.hidden) /
                                kCellsPerMicrosecond
                          : 0;
}

}  // namespace

Status choose_team(const GpuDevice& device, const rnn::Problem& problem, Precision precision,
                   TimedTeam* best) {
  if (!is_16_bit(precision) || slot_count(problem.cell) != 4)
    return unsupported("it takes an LSTM or a GRU in 16 bits");
  if (problem.skips_input) return unsupported("it needs an input matrix");
  const int64_t widest = problem.input >= problem.output_width() ? 0 : problem.layers - 1;
  best->microseconds = INFINITY;
  for (const Team& team : teams(precision, problem.cell)) {
    if (problem.hidden > team.shape.units || SharedLayout(team, problem, widest, device.facts()).stages < 1)
      continue;
    if (problem.training && !can_record(team.shape.warpgroups(), team.shape.rows)) continue;
    KernelEntry largest = team.kernel;
    largest.shared_bytes = device.facts().max_shared_bytes;
    int at_once = 0;
    CAULK_TRY(device.load(largest));
    CAULK_TRY(vendor::count_resident_clusters(largest, nullptr, &at_once));
    if (at_once == 0) continue;
    const int64_t waves =
        ceil_div(problem.members * problem.directions * teams_for(team, problem.max_member_rows), at_once);
    const double step =
        step_time(team, SharedLayout(team, problem, problem.layers - 1, device.facts()).slices);
    // A later wave starts unevenly, and in training the records may be what takes longest.
    const double time = std::max(step * (1.25 * static_cast<double>(waves) - 0.25), records_time(problem));
    if (time < best->microseconds) *best = {team, time};
  }
  if (std::isfinite(best->microseconds)) return {};
  return unsupported("no cluster holds the weights of hidden_size ", problem.hidden, " with an input of ",
                     problem.input_width(widest));
}

Status prepare_sweeps(const GpuDevice& device, const rnn::Problem& problem, Precision precision,
                      const Team& team, std::unique_ptr<rnn::Kernels>* kernels) {
  auto sweeps = std::make_unique<TallSweeps>(device, problem, precision, team);
  CAULK_TRY(sweeps->prepare_all());
  *kernels = std::move(sweeps);
  return {};
}

}  // namespace caulk::gpu::nvidia::tall
