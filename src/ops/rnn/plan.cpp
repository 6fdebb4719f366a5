#include "ops/rnn/plan.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <utility>

#include "ops/regions.hpp"
#include "ops/rnn/arguments.hpp"

namespace caulk::rnn {
namespace {

// Whether a workspace has the room that long sums need for their accuracy.
enum class LongSums : std::uint8_t { kCarried, kPlain };

int count_seats(const Problem& problem, const Kernels& kernels) {
  return problem.directions * static_cast<int>(kernels.weight_layout().layers_at_once);
}

// In a run of one chunk, a layer's matrices have their gradients stored before the next layer's are summed.
template <class AddArea>
void lay_out_for_matrices(const Problem& problem, const Kernels& kernels, int64_t chunk_steps,
                          PerSeat<std::array<Area<std::byte>, kTensors.size()>>& areas, AddArea add_area) {
  for (int seat = 0; seat < count_seats(problem, kernels); ++seat) {
    if (seat >= problem.directions && chunk_steps == problem.max_steps) {
      areas[seat] = areas[0];
      continue;
    }
    for (const Tensor matrix : kMatrices) areas[seat][static_cast<std::size_t>(matrix)] = add_area(matrix);
  }
}

void lay_out_totals(const Problem& problem, const Kernels& kernels, int64_t chunk_steps, Layout& layout,
                    Workspace& workspace) {
  const int64_t chunks = ceil_div(problem.max_steps, chunk_steps);
  const int64_t additions = checked_product(
      chunks, ceil_div(workspace.chunk_rows / problem.members, kernels.rows_of_an_addition()));
  workspace.carries_matrices = additions > kAdditionsOfACarry;
  workspace.carries_slots = chunks > 1 && problem.max_steps > kStepsOfACarry;
  for (int seat = 0; seat < count_seats(problem, kernels); ++seat) {
    workspace.slot_totals[seat] = layout.add(workspace.carries_slots ? problem.max_batch : 0,
                                             problem.sum_columns(), problem.wide_bytes());
  }
  lay_out_for_matrices(problem, kernels, chunk_steps, workspace.matrix_totals, [&](Tensor matrix) {
    return layout.add(workspace.carries_matrices ? problem.most_padded_elements(matrix) : 0, problem.members,
                      problem.wide_bytes());
  });
}

void lay_out_matrix_sums(const Problem& problem, const Kernels& kernels, int64_t chunk_steps, LongSums sums,
                         Layout& layout, Workspace& workspace) {
  constexpr int64_t kWorthALaunch = int64_t{2} << 20;
  const bool is_one_chunk = chunk_steps == problem.max_steps;
  const bool is_short = sums == LongSums::kPlain || workspace.chunk_rows <= kernels.rows_of_an_addition();
  workspace.may_sum_in_place = problem.dtype == wide(problem.dtype) || (is_one_chunk && is_short);
  const auto bytes_for = [&](Tensor matrix) {
    const bool needs_none = workspace.may_sum_in_place && kernels.keeps_layout(0, matrix) &&
                            kernels.keeps_layout(problem.layers - 1, matrix);
    return needs_none
               ? 0
               : checked_product(problem.most_padded_elements(matrix), problem.members, problem.wide_bytes());
  };
  int64_t largest = 0;
  for (const Tensor matrix : kMatrices) largest = std::max(largest, bytes_for(matrix));
  workspace.shares_sums = is_one_chunk && !workspace.carries_matrices &&
                          workspace.chunk_rows / problem.members < problem.hidden && largest >= kWorthALaunch;
  const Area<std::byte> shared = layout.add(workspace.shares_sums ? largest : 0);
  lay_out_for_matrices(problem, kernels, chunk_steps, workspace.matrix_sums, [&](Tensor matrix) {
    return workspace.shares_sums ? shared : layout.add(bytes_for(matrix));
  });
}

Workspace lay_out(const Problem& problem, const Kernels& kernels, Pass pass, int64_t chunk_steps,
                  LongSums sums) {
  Layout layout = kernels.layout(pass);
  Workspace workspace;
  workspace.chunk_rows = chunk_steps * problem.max_batch;
  workspace.staging_row_bytes =
      std::max(padded(problem.input), problem.directions * padded(problem.output)) * problem.element_bytes();
  workspace.staging = layout.add(workspace.chunk_rows, workspace.staging_row_bytes);
  workspace.staged_cells = layout.add(problem.gives_cells ? workspace.chunk_rows : 0, problem.directions,
                                      padded(problem.hidden), problem.element_bytes());
  const bool drops = problem.recurrent_dropout != 0;

  const bool has_gates = pass == Pass::kBackward || !kernels.fuses_input();
  const int64_t input_row_bytes =
      padded(std::max(problem.input, problem.input_width(problem.layers - 1))) * problem.element_bytes();
  const int seats = count_seats(problem, kernels);
  const bool is_cut_up = chunk_steps < problem.max_steps || seats > problem.directions;
  const int64_t carried_rows = is_cut_up ? problem.max_batch : 0;
  for (int seat = 0; seat < seats; ++seat) {
    workspace.gates[seat] =
        pass == Pass::kForward && seat >= problem.directions
            ? workspace.gates[0]
            : layout.add(workspace.chunk_rows, has_gates ? problem.gate_row_bytes(pass) : input_row_bytes);
    workspace.carried_h[seat] = layout.add(carried_rows, problem.output, problem.wide_bytes());
    workspace.carried_c[seat] =
        layout.add(carried_rows, problem.has_c() ? problem.hidden : 0, problem.wide_bytes());
    workspace.kept[seat] =
        layout.add<uint16_t>(drops ? problem.max_batch : 0, padded(problem.output) / KeptUnits::kWordUnits);
    if (pass == Pass::kForward) continue;
    workspace.slot_sums[seat] = layout.add(problem.max_batch, problem.sum_columns(), problem.wide_bytes());
  }
  workspace.spare_rows = layout.add(problem.directions, workspace.chunk_rows, kernels.spare_row_bytes());
  if (pass == Pass::kBackward) {
    workspace.previous_h = layout.add(problem.is_ensemble() || drops ? workspace.chunk_rows : 0,
                                      padded(problem.output), problem.element_bytes());
    if (sums == LongSums::kCarried) lay_out_totals(problem, kernels, chunk_steps, layout, workspace);
    lay_out_matrix_sums(problem, kernels, chunk_steps, sums, layout, workspace);
  }

  // In training, forward keeps what passes between layers in the saved array.
  if (pass == Pass::kBackward || !problem.training) {
    for (int64_t i = 0; i < std::min<int64_t>(problem.layers - 1, 2); ++i) {
      workspace.between_layers[i] =
          layout.add(problem.max_steps, problem.max_batch, problem.layer_row_bytes());
    }
  }
  workspace.bytes_if_prepared = layout.bytes();

  int64_t weight_bytes = 0;
  for (const ImageSet route : kernels.weight_layout().routes[pass])
    weight_bytes = std::max(weight_bytes, Weights::of_run(problem, kernels.weight_layout(), route).bytes());
  workspace.weights = layout.add(weight_bytes);
  workspace.bytes = layout.bytes();
  return workspace;
}

// The longest chunks that meet the cap or, if none do, the smallest workspace there can be.
Workspace fit_workspace(const Problem& problem, const Kernels& kernels, Pass pass, LongSums sums) {
  const auto with_steps = [&](int64_t steps) { return lay_out(problem, kernels, pass, steps, sums); };
  const auto fits = [&](int64_t steps) { return with_steps(steps).bytes <= problem.max_scratch_bytes; };
  const int64_t preferred = kernels.chunk_preference().steps_for(problem, pass);
  if (fits(preferred)) return with_steps(preferred);
  int64_t enough = 1;
  int64_t too_many = preferred;
  while (too_many - enough > 1) {
    const int64_t middle = enough + (too_many - enough) / 2;
    (fits(middle) ? enough : too_many) = middle;
  }
  // One chunk carries no state, so it can be the smaller.
  return std::ranges::min(with_steps(enough), with_steps(preferred), {}, &Workspace::bytes);
}

DeferredLayout lay_out_deferred(const Problem& problem) {
  DeferredLayout deferred;
  deferred.gate_bytes =
      checked_product(problem.max_steps, problem.max_batch, problem.gate_row_bytes(Pass::kBackward));
  deferred.slot_sum_bytes = checked_product(problem.max_batch, problem.sum_columns(), problem.wide_bytes());
  Layout layout;
  deferred.gates = layout.add(problem.layers, problem.directions, deferred.gate_bytes);
  deferred.slot_sums = layout.add(problem.layers, problem.directions, deferred.slot_sum_bytes);
  deferred.bytes = layout.bytes();
  return deferred;
}

Status lay_out_memory(Plan& plan) {
  const Problem& problem = plan.problem;
  plan.workspaces.forward = fit_workspace(problem, *plan.kernels, Pass::kForward, LongSums::kPlain);
  if (problem.training) {
    const Kernels& backward = plan.kernels->of(Pass::kBackward);
    plan.workspaces.backward = fit_workspace(problem, backward, Pass::kBackward, LongSums::kCarried);
    if (plan.workspaces.backward.bytes > problem.max_scratch_bytes)
      plan.workspaces.backward = fit_workspace(problem, backward, Pass::kBackward, LongSums::kPlain);
    if (!problem.is_ensemble()) plan.deferred = lay_out_deferred(problem);
  }
  Layout prepared;
  plan.prepared.forward = plan.prepared.backward =
      prepared.add(plan.lasting_weights(Pass::kForward, nullptr, nullptr).bytes());
  if (plan.kernels->leaves_backward())
    plan.prepared.backward = prepared.add(plan.lasting_weights(Pass::kBackward, nullptr, nullptr).bytes());
  plan.prepared_bytes = problem.is_ensemble() ? 0 : prepared.bytes();
  if (plan.stepper) {
    plan.workspaces.forward.bytes = plan.workspaces.forward.bytes_if_prepared =
        plan.stepper->workspace_bytes();
    plan.prepared_bytes = plan.stepper->prepared_bytes();
  }
  const int64_t needed = std::max(plan.workspaces.forward.bytes, plan.workspaces.backward.bytes);
  if (std::max({needed, plan.deferred.bytes, plan.prepared_bytes}) == kOverflow) {
    return invalid("the scratch for max_steps ", problem.max_steps, " and max_batch ", problem.max_batch,
                   " overflows a 64-bit size");
  }
  return check_scratch_cap(needed, problem.max_scratch_bytes);
}

Status choose_backward(std::span<const Variant> variants, Problem problem, Plan& plan) {
  problem.share = Share::kBackward;
  problem.selection.is_forced = false;
  std::unique_ptr<Kernels> backward;
  CAULK_TRY(choose_variant(variants, nullptr, [&](const Variant& variant, Selection /*first*/) {
    return variant.prepare(*plan.device, problem, &backward);
  }));
  plan.kernels->leave_backward_to(std::move(backward));
  return {};
}

// It prepares the first of the variants.
Status prepare(std::span<const Variant> variants, const Problem& problem, Plan& plan) {
  CAULK_TRY(variants[0].prepare(*plan.device, problem, &plan.kernels));
  if (problem.training && plan.kernels->share() == Share::kForward)
    CAULK_TRY(choose_backward(variants.subspan(1), problem, plan));
  plan.stepper = nullptr;
  if (problem.stepping) CAULK_TRY(plan.kernels->make_stepper(&plan.stepper));
  if (problem.weight_dtype != problem.dtype && !plan.stepper) {
    return unsupported(plan.device->is_host()
                           ? "weight_dtype needs an input matrix, and sizes of at most 16384"
                           : "weight_dtype is for the CPU. Use a 16-bit dtype with fp32 states");
  }
  return lay_out_memory(plan);
}

Status try_first(std::span<const Variant> variants, Plan& plan) {
  plan.variant = variants[0].name;
  const Status status = prepare(variants, plan.problem, plan);
  if (status.code != CAULK_INSUFFICIENT_MEMORY) return status;
  // A variant may spend part of the cap on speed. Shown the tightest cap there is, it takes only what it
  // must.
  Problem frugal = plan.problem;
  frugal.max_scratch_bytes = 1;
  return prepare(variants, frugal, plan);
}

// A CPU does best to keep one member's weights in its caches. A GPU takes many, unless one fills it.
int64_t most_members_at_once(const Device& device, const Problem& problem) {
  constexpr int64_t kRowsThatFill = 1024;
  constexpr int64_t kMostMembers = 4096;
  constexpr int64_t kMostWeights = int64_t{1} << 26;
  if (device.is_host() || problem.max_member_rows >= kRowsThatFill) return 1;
  const int64_t weights = problem.directions * (problem.most_padded_elements(Tensor::kInput) +
                                                problem.most_padded_elements(Tensor::kRecurrent));
  return std::clamp<int64_t>(kMostWeights / weights, 1, kMostMembers);
}

Status choose_kernels(std::span<const Variant> variants, const char* forced, Plan& plan) {
  Problem& problem = plan.problem;
  for (int64_t most = most_members_at_once(*plan.device, problem);; most = problem.members / 2) {
    problem.take_members_at_once(most);
    const Status status = choose_variant(variants, forced, [&](const Variant& variant, Selection selection) {
      problem.selection = selection;
      return try_first(variants.subspan(&variant - variants.data()), plan);
    });
    if (status.code != CAULK_INSUFFICIENT_MEMORY || problem.members == 1) return status;
  }
}

// Counting from the clock makes it unlikely that another process has the same.
uint64_t new_identity() {
  static std::atomic<uint64_t> next = std::chrono::system_clock::now().time_since_epoch().count();
  constexpr uint64_t kOddAndMixed = 0x9E3779B97F4A7C15;
  return next++ * kOddAndMixed;
}

}  // namespace

int64_t ChunkPreference::steps_for(const Problem& problem, Pass pass) const {
  const int64_t step_bytes =
      checked_product(problem.max_batch, problem.directions, problem.gate_row_bytes(Pass::kForward));
  const int64_t most =
      std::clamp<int64_t>((pass == Pass::kForward ? bytes : backward_bytes) / step_bytes, 1, steps);
  if (pass == Pass::kForward) return std::min(most, problem.max_steps);
  return even_part(problem.max_steps, most);
}

Status Plan::make(std::shared_ptr<const Device> device, std::span<const Variant> variants,
                  const caulk_rnn_desc& desc, Plan* plan) {
  CAULK_TRY(Problem::from(desc, &plan->problem));
  plan->device = std::move(device);
  plan->identity = new_identity();
  return on_device(*plan->device, [&] { return choose_kernels(variants, desc.variant, *plan); });
}

uint64_t Plan::stamp_for(const void* prepared) const {
  return identity ^ reinterpret_cast<std::uintptr_t>(prepared);
}

// Runs only read what they are given here.
Weights Plan::lasting_weights(Pass pass, const void* memory, const caulk_rnn_weights* given) const {
  const WeightLayout& layout = kernels->of(pass).weight_layout();
  ImageSet images = kernels->leaves_backward() ? ImageSet{} : layout.lasting;
  if (kernels->leaves_backward()) {
    for (const ImageSet route : layout.routes[pass]) images |= route;
  }
  Weights weights(problem, layout, images, Lifetime::kLasting);
  if (memory != nullptr) weights.place(Scratch(const_cast<void*>(memory))[prepared[pass]], given);
  return weights;
}

Status Plan::prepare_weights(const caulk_rnn_prepare_args& args) const {
  CAULK_TRY(check_preparing(*this, args));
  CAULK_TRY(on_device(*device, [&] {
    if (stepper) return stepper->prepare(args);
    const auto pack = [&](Pass pass) {
      return kernels->of(pass).pack(lasting_weights(pass, args.memory, args.weights), 0, problem.layers, 1,
                                    args.stream);
    };
    CAULK_TRY(pack(Pass::kForward));
    return kernels->leaves_backward() ? pack(Pass::kBackward) : Status{};
  }));
  *args.prepared = {args.memory, prepared_bytes, stamp_for(args.memory)};
  return {};
}

}  // namespace caulk::rnn
