#include "ops/rnn/arguments.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "ops/regions.hpp"
#include "ops/rnn/lengths.hpp"
#include "ops/rnn/overlaps.hpp"

namespace caulk::rnn {
namespace {

constexpr const char* kNotOurs = "prepared was not written by this plan, or has been changed or moved";
constexpr const char* kNotPrepared = "an ensemble takes no prepared weights";

bool is_ours(const Plan& plan, const caulk_rnn_prepared& given) {
  return given.stamp == plan.stamp_for(given.data) && given.bytes == plan.prepared_bytes;
}

struct StepArray {
  const char* name;
  std::uintptr_t begin;
  int64_t bytes, alignment;

  StepArray(const char* its_name, const void* data, int64_t its_bytes, int64_t its_alignment)
      : name(its_name),
        begin(reinterpret_cast<std::uintptr_t>(data)),
        bytes(its_bytes),
        alignment(its_alignment) {}

  [[nodiscard]] bool meets(const StepArray& other) const {
    return begin < other.begin + other.bytes && other.begin < begin + bytes;
  }
};

enum class Presence : std::uint8_t { kRequired, kOptional };

class Checker : Regions {
 public:
  template <class Args>
  Checker(const Plan& plan, const Args& args)
      : plan_(plan),
        problem_(plan.problem),
        steps_(args.steps),
        batch_(args.batch),
        member_stride_(args.member_stride),
        packing_(args.packing) {}

  explicit Checker(const Plan& plan) : plan_(plan), problem_(plan.problem) {}

  using Regions::buffer;

  // What forward and backward share.
  template <class Args>
  Status common(const Args& args, Pass pass) {
    CAULK_TRY(check_run_size("steps", steps_, "max_steps", problem_.max_steps));
    CAULK_TRY(check_run_size("batch", batch_, "max_batch", problem_.max_run_batch()));
    CAULK_TRY(ensemble(args));
    CAULK_TRY(prepared(args.prepared));
    const Workspace& workspace = plan_.workspaces[pass];
    CAULK_TRY(buffer("workspace", args.workspace, args.workspace_bytes,
                     args.prepared.data != nullptr ? workspace.bytes_if_prepared : workspace.bytes));
    if (!problem_.training && args.saved != nullptr)
      return invalid("saved is given, but the plan is for inference");
    CAULK_TRY(buffer("saved", args.saved, args.saved_bytes, steps_ * batch_ * problem_.saved_row_bytes()));
    if constexpr (std::is_same_v<Args, caulk_rnn_backward_args>) {
      if (args.deferred != nullptr || args.deferred_bytes != 0) {
        CAULK_TRY(buffer("deferred", args.deferred, args.deferred_bytes, plan_.deferred.bytes));
      }
    }
    CAULK_TRY(array("lengths", args.lengths, batch_, sizeof(int32_t)));
    for (const auto& [name, marks] : {std::pair("resets", args.resets), {"mask", args.mask}}) {
      if (marks.data != nullptr)
        CAULK_TRY(strided(name, marks.data, axes_of(marks, steps_, batch_, 1), 1, 1));
    }
    if (is_packed()) {
      if (args.lengths == nullptr && batch_ > 0) return invalid("packing is given, but lengths is null");
      CAULK_TRY(check_range("packing.rows", packing_.rows, 0, kOverflow));
      CAULK_TRY(array("packing.step_starts", packing_.step_starts, steps_, sizeof(int64_t)));
    } else if (packing_.rows != 0 && steps_ > 0) {
      return invalid("packing.rows is ", packing_.rows, ", but packing.step_starts is null");
    }
    if (plan_.device->is_host()) CAULK_TRY(check_lengths(args.lengths, steps_, batch_, packing_));
    CAULK_TRY(dropout(args.dropout));
    return sequence("x", args.x, problem_.input, Presence::kRequired);
  }

  template <class Args>
  Status weights(const Args& args) const {
    CAULK_TRY(norms("norms", args.norms, Presence::kRequired));
    if (args.prepared.data == nullptr) return tensors("weights", args.weights, Presence::kRequired);
    return args.weights == nullptr ? Status{} : invalid("weights and prepared are both given");
  }

  template <class View>
  Status sequence(const char* name, const View& view, int64_t width, Presence presence) const {
    const int64_t steps = is_packed() ? std::min<int64_t>(steps_, 1) : steps_;
    const int64_t rows = is_packed() && batch_ > 0 ? packing_.rows : batch_;
    if (steps == 0 || rows == 0) return {};
    if (view.data == nullptr) return presence == Presence::kOptional ? Status{} : invalid(name, " is null");
    std::array axes = axes_of(view, steps, rows, width);
    CAULK_TRY(strided(name, view.data, axes, problem_.element_bytes(), problem_.element_bytes()));
    if (std::is_same_v<View, caulk_sequence> && !are_nested(axes)) {
      return invalid(name, " has step_stride ", view.step_stride, " and batch_stride ", view.batch_stride,
                     ", so its rows of ", width, " elements overlap");
    }
    return {};
  }

  template <class View>
  Status cells(const char* name, const View& view) const {
    if (view.data != nullptr && !problem_.gives_cells)
      return invalid(name, " is given, but the plan's cell_states is 0");
    return sequence(name, view, problem_.cells_width(), Presence::kOptional);
  }

  template <class Norms>
  Status norms(const char* name, const Norms* entries, Presence presence) const {
    if (!problem_.is_normed())
      return entries == nullptr ? Status{} : invalid(name, " is given, but the network has none");
    if (entries == nullptr) return presence == Presence::kOptional ? Status{} : invalid(name, " is null");
    for (int64_t index = 0; index < problem_.layers * problem_.directions; ++index) {
      CAULK_TRY(for_each_norm(entries[index], problem_.norm, problem_.hidden,
                              [&](const char* tensor, const void* data, int64_t elements) {
                                return weight(data, elements, presence).ok()
                                           ? Status{}
                                           : invalid(name, "[", index, "].", tensor, last_error().c_str());
                              }));
    }
    return {};
  }

  Status states(const char* h_name, const void* h, const char* c_name, const void* c) const {
    if (c != nullptr && !problem_.has_c()) return invalid(c_name, " is given, but only an LSTM has a c");
    const int64_t rows = checked_product(problem_.layers, problem_.directions, batch_);
    CAULK_TRY(array(h_name, h, checked_product(rows, problem_.output), size_of(problem_.state_dtype)));
    return array(c_name, c, checked_product(rows, problem_.hidden), size_of(problem_.state_dtype));
  }

  template <class Pointers>
  Status tensors(const char* name, const Pointers* entries, Presence presence) const {
    if (entries == nullptr) return presence == Presence::kOptional ? Status{} : invalid(name, " is null");
    for (int64_t index = 0; index < problem_.layers * problem_.directions; ++index) {
      for (const Tensor tensor : kTensors) {
        const int64_t elements = problem_.extent(index / problem_.directions, tensor).elements();
        const bool is_bias = tensor == Tensor::kInputBias || tensor == Tensor::kRecurrentBias;
        const Status status =
            weight(pointer_to(entries[index], tensor), elements, is_bias ? Presence::kOptional : presence);
        if (!status.ok()) return invalid(name, "[", index, "].", name_of(tensor), last_error().c_str());
      }
    }
    return {};
  }

 private:
  [[nodiscard]] bool is_packed() const { return packing_.step_starts != nullptr; }

  template <class View>
  static std::array<Axis, 3> axes_of(const View& view, int64_t steps, int64_t rows, int64_t width) {
    return {{{"step_stride", steps, view.step_stride},
             {"batch_stride", rows, view.batch_stride},
             {"", width, 1}}};
  }

  template <class Args>
  Status ensemble(const Args& args) const {
    CAULK_TRY(check_range("member_stride", member_stride_, 0, kOverflow));
    if (!problem_.is_ensemble()) return {};
    if (is_packed()) return unsupported("an ensemble takes no packed input");
    if (args.prepared.data != nullptr) return unsupported(kNotPrepared);
    if constexpr (std::is_same_v<Args, caulk_rnn_backward_args>) {
      if (args.deferred != nullptr) return unsupported("an ensemble cannot defer its weight gradients");
    }
    return check_shares("batch", batch_, problem_);
  }

  Status prepared(const caulk_rnn_prepared& given) {
    if (given.data == nullptr) {
      return given.bytes == 0 && given.stamp == 0 ? Status{} : invalid("prepared.data is null");
    }
    if (!is_ours(plan_, given)) return invalid(kNotOurs);
    return buffer("prepared", given.data, given.bytes, plan_.prepared_bytes);
  }

  // The message lacks the name, which is costly to spell and rarely needed.
  Status weight(const void* data, int64_t elements, Presence presence) const {
    if (elements == 0) return data == nullptr ? Status{} : invalid(" is given, but the network has none");
    if (data == nullptr && presence == Presence::kRequired) return invalid(" is null");
    const int64_t stride = member_stride_ != 0 ? member_stride_ : elements;
    if (problem_.is_ensemble() && stride < elements)
      return invalid(" has ", elements, " elements, but member_stride is ", stride);
    return array("", data, checked_sum(checked_product(problem_.all_members - 1, stride), elements),
                 problem_.element_bytes());
  }

  Status dropout(const caulk_dropout& dropout) const {
    if (!(dropout.probability >= 0 && dropout.probability <= 1)) {
      return invalid("dropout.probability is ", dropout.probability, ", but must be from 0 to 1");
    }
    CAULK_TRY(check_range("dropout.first_step", dropout.first_step, 0, kOverflow - steps_));
    CAULK_TRY(check_range("dropout.first_row", dropout.first_row, 0, (int64_t{1} << 32) - batch_));
    CAULK_TRY(array("dropout.device_seed", dropout.device_seed, 1, sizeof(uint64_t)));
    CAULK_TRY(array("dropout.row_keys", dropout.row_keys, batch_, sizeof(uint64_t)));
    return array("dropout.device_offset", dropout.device_offset, 1, sizeof(uint64_t));
  }

  const Plan& plan_;
  const Problem& problem_;
  int64_t steps_ = 0, batch_ = 0, member_stride_ = 0;
  caulk_packing packing_{};
};

Status check_weight_gradients(const Plan& plan, const caulk_rnn_backward_args& args, Checker& checker) {
  if (!plan.problem.training) {
    return invalid("the plan's mode is ", plan.problem.stepping ? "stepping" : "inference",
                   ", so it has no backward pass");
  }
  if (args.reserved != 0) return unsupported("reserved is ", args.reserved, ", but must be 0");
  CAULK_TRY(check_range("weight_update", args.weight_update, CAULK_OVERWRITE, CAULK_ACCUMULATE));
  CAULK_TRY(checker.common(args, Pass::kBackward));
  if (args.norm_gradients != nullptr && args.weight_gradients == nullptr)
    return invalid("norm_gradients is given, but weight_gradients is null");
  CAULK_TRY(checker.norms("norm_gradients", args.norm_gradients, Presence::kOptional));
  return checker.tensors("weight_gradients", args.weight_gradients, Presence::kOptional);
}

}  // namespace

Status check_preparing(const Plan& plan, const caulk_rnn_prepare_args& args) {
  if (plan.problem.is_ensemble()) return unsupported(kNotPrepared);
  Checker checker(plan);
  CAULK_TRY(check_not_null("prepared", args.prepared));
  CAULK_TRY(checker.buffer("memory", args.memory, args.memory_bytes, plan.prepared_bytes));
  return checker.tensors("weights", args.weights, Presence::kRequired);
}

Status check_forward(const Plan& plan, const caulk_rnn_forward_args& args) {
  Checker checker(plan, args);
  CAULK_TRY(checker.common(args, Pass::kForward));
  CAULK_TRY(checker.weights(args));
  CAULK_TRY(checker.sequence("y", args.y, plan.problem.output_width(), Presence::kRequired));
  CAULK_TRY(checker.cells("cell_states", args.cell_states));
  CAULK_TRY(checker.states("h_initial", args.h_initial, "c_initial", args.c_initial));
  CAULK_TRY(checker.states("h_final", args.h_final, "c_final", args.c_final));
  return check_overlaps(plan.problem, args);
}

// A small step takes less time than Checker would, and its arrays are all dense.
Status check_step(const Plan& plan, const caulk_rnn_step_args& args) {
  const Problem& p = plan.problem;
  if (!p.stepping) return invalid("the plan's mode is not stepping");
  CAULK_TRY(check_run_size("batch", args.batch, "max_batch", p.max_batch));
  if (!is_ours(plan, args.prepared)) return invalid(kNotOurs);
  const int64_t needed = plan.workspaces.forward.bytes_if_prepared;
  if (args.workspace_bytes < needed)
    return Regions().buffer("workspace", args.workspace, args.workspace_bytes, needed);
  if (args.c != nullptr && !p.has_c()) return invalid("c is given, but only an LSTM has a c");
  if (args.batch == 0) return {};
  const int64_t element = p.element_bytes();
  const int64_t state = size_of(p.state_dtype);
  const std::array arrays{
      StepArray("prepared", args.prepared.data, plan.prepared_bytes, CAULK_ALIGNMENT),
      StepArray("workspace", args.workspace, needed, CAULK_ALIGNMENT),
      StepArray("x", args.x, args.batch * p.input * element, element),
      StepArray("y", args.y, args.batch * p.output * element, element),
      StepArray("h", args.h, p.layers * args.batch * p.output * state, state),
      StepArray("c", args.c, p.has_c() ? p.layers * args.batch * p.hidden * state : 0, state)};
  for (const StepArray* array = arrays.begin() + 1; array != arrays.end() && array->bytes != 0; ++array) {
    if (array->begin == 0) return invalid(array->name, " is null");
    if ((array->begin & (array->alignment - 1)) != 0)
      return invalid(array->name, " must be aligned to ", array->alignment, " bytes");
    for (const StepArray* other = arrays.begin(); other != array; ++other) {
      if (array->meets(*other)) return invalid(array->name, " overlaps ", other->name);
    }
  }
  return {};
}

Status check_backward(const Plan& plan, const caulk_rnn_backward_args& args) {
  Checker checker(plan, args);
  CAULK_TRY(check_weight_gradients(plan, args, checker));
  CAULK_TRY(checker.weights(args));
  CAULK_TRY(checker.sequence("dy", args.dy, plan.problem.output_width(), Presence::kOptional));
  CAULK_TRY(checker.cells("d_cell_states", args.d_cell_states));
  CAULK_TRY(checker.sequence("dx", args.dx, plan.problem.input, Presence::kOptional));
  CAULK_TRY(checker.states("dh_final", args.dh_final, "dc_final", args.dc_final));
  CAULK_TRY(checker.states("dh_initial", args.dh_initial, "dc_initial", args.dc_initial));
  return check_overlaps(plan.problem, args);
}

Status check_backward_weights(const Plan& plan, const caulk_rnn_backward_args& args) {
  Checker checker(plan, args);
  CAULK_TRY(check_weight_gradients(plan, args, checker));
  CAULK_TRY(check_not_null("deferred", args.deferred));
  CAULK_TRY(check_not_null("weight_gradients", args.weight_gradients));
  return check_overlaps_of_weight_gradients(plan.problem, args);
}

}  // namespace caulk::rnn
