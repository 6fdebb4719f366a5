// A layer-normalised LSTM's sweeps on a crew. A stream that cannot hold its blocks takes them a step at a
// time.
#include "gpu/nvidia/rnn/grid/sweeps.hpp"

#include <algorithm>
#include <utility>

#include "gpu/nvidia/rnn/grid/normed/kernels.hpp"
#include "gpu/nvidia/rnn/streams.hpp"
#include "gpu/portable/rnn/stepwise.hpp"

namespace caulk::gpu::nvidia::grid {
namespace {

using rnn::Pass;
using rnn::Run;

class NormedSweeps final : public Stepwise {
 public:
  NormedSweeps(const GpuDevice& device, const rnn::Problem& problem, Precision precision)
      : Stepwise(device, problem),
        precision_(precision),
        kernels_(normed::kernels(precision)),
        pack_(packing_kernel(precision)) {}

  Status prepare_crews() {
    CAULK_TRY(prepare_crew(Pass::kForward, kernels_.forward));
    if (problem().training) CAULK_TRY(prepare_crew(Pass::kBackward, kernels_.backward));
    CAULK_TRY(device().load(pack_));
    return prepare();
  }

 private:
  struct CrewPlan {
    Crew crew{};
    int shared_k_tiles = 0;
    rnn::Image fragments;
    Area<std::byte> exchange;  // Each crew's posts follow all the messages.
  };

  [[nodiscard]] rnn::Image sweep_image(const rnn::RunTraits& run) const override {
    return crews_[run.pass].fragments;
  }

  Status launch_packing(const WeightPacking& common, Grid grid, caulk_stream stream) const override {
    return launch(pack_, grid, stream, {common, {crews_.forward.crew, crews_.backward.crew}, precision_});
  }

  Status take_steps(const Run& run, int64_t layer, int direction, ForwardStep step) const override {
    return take_steps_with(kernels_.forward, run, layer, direction, step);
  }
  Status take_steps(const Run& run, int64_t layer, int direction, BackwardStep step) const override {
    return take_steps_with(kernels_.backward, run, layer, direction, step);
  }

  [[nodiscard]] Slices slices_of(const Crew& crew, int64_t batch) const {
    return Slices::of(device().facts().multiprocessors / crew.blocks, 1, batch);
  }

  static int64_t exchanged_bytes(const Crew& crew, int64_t crews) {
    return crews * (crew.tile_bytes() + normed::posted_bytes(crew));
  }

  Status prepare_crew(Pass pass, KernelEntry& kernel) {
    CrewPlan& plan = crews_[pass];
    const Crew& crew = plan.crew =
        Crew::of(precision_, problem().cell, problem().hidden, pass == Pass::kBackward);
    CAULK_TRY(load_with_weights(device(), problem(), crew, kernel, &plan.shared_k_tiles));
    const Slices slices = slices_of(crew, problem().max_batch);
    if (slices.launches() > 1 || slices.tiles() > 1) {
      return unsupported("with layer normalisation at this size it takes a batch of up to ",
                         slices.crews * kTileRows, ", and that is ", problem().max_batch);
    }
    plan.fragments = add_fragments(pass, pass == Pass::kForward ? 0 : 1, crew.fragment_bytes(), kPackedBytes);
    plan.exchange = growing_layout(pass).add(exchanged_bytes(crew, slices.most_tiles_at_once()));
    return {};
  }

  template <class Sweep>
  Status take_steps_with(const Kernel<normed::Params<Sweep>>& kernel, const Run& run, int64_t layer,
                         int direction, const StepParams<Sweep>& step) const {
    const CrewPlan& plan = crews_[run.pass];
    const Slices slices = slices_of(plan.crew, run.batch);
    if (step.sweep.time.steps == 0 ||
        slices.count * plan.crew.blocks > multiprocessors_of(device(), run.stream))
      return Stepwise::take_steps(run, layer, direction, step);
    std::byte* exchange = run.scratch[plan.exchange];
    normed::Params<Sweep> params{{.sweeps = {step.sweep},
                                  .shape = step.shape,
                                  .crew = plan.crew,
                                  .shared_k_tiles = plan.shared_k_tiles,
                                  .slice_rows = static_cast<int>(slices.rows),
                                  .exchange = exchange},
                                 step,
                                 exchange + slices.count * plan.crew.tile_bytes()};
    for (int64_t i = 0; i < slices.count; ++i) {
      params.jobs[i] = {.weights = run.weights.find(plan.fragments, layer, direction),
                        .first_row = static_cast<int>(i * slices.rows),
                        .rows = static_cast<int>(std::min(slices.rows, run.batch - i * slices.rows))};
    }
    const int64_t bytes = exchanged_bytes(plan.crew, slices.count);
    CAULK_TRY(clear(run, {exchange, 1, bytes}, bytes));
    return launch(kernel, {plan.crew.blocks, slices.count}, run.stream, params);
  }

  Precision precision_;
  normed::Kernels kernels_;
  Kernel<FragmentPacking> pack_;
  rnn::PerPass<CrewPlan> crews_;
};

}  // namespace

Status prepare_normed_sweeps(const GpuDevice& device, const rnn::Problem& problem, Precision precision,
                             std::unique_ptr<rnn::Kernels>* kernels) {
  auto sweeps = std::make_unique<NormedSweeps>(device, problem, precision);
  CAULK_TRY(sweeps->prepare_crews());
  *kernels = std::move(sweeps);
  return {};
}

}  // namespace caulk::gpu::nvidia::grid
