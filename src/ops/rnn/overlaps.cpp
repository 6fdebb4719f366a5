#include "ops/rnn/overlaps.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "ops/apart.hpp"
#include "ops/rnn/ensemble.hpp"

namespace caulk::rnn {
namespace {

// One of the weights or the norms, or its gradient.
struct Parameter {
  bool is_gradient;
  const char* array;
  int64_t entry;
  const char* tensor;
  Footprint footprint;

  [[nodiscard]] Message name() const { return Message(array, "[", entry, "].", tensor); }
  [[nodiscard]] std::uintptr_t begin() const { return reinterpret_cast<std::uintptr_t>(footprint.data); }
  [[nodiscard]] std::uintptr_t end() const {
    return begin() + (footprint.repeats[0].count - 1) * footprint.repeats[0].stride_bytes +
           footprint.line_bytes;
  }
};

template <class Pointers, class Norms>
struct Parameters {
  const Pointers* entries;
  const Norms* norms;
};
using Given = Parameters<caulk_rnn_weights, caulk_rnn_norms>;
using Gradients = Parameters<caulk_rnn_weight_gradients, caulk_rnn_norm_gradients>;

// Calls `visit(parameter)` for each that is given, up to the first that it refuses.
template <class All, class Visit>
Status for_each_parameter(const Problem& problem, const All& all, Stacking stacking, Visit visit) {
  constexpr bool kAreGradients = std::is_same_v<All, Gradients>;
  const int64_t entries = problem.layers * problem.directions;
  for (int64_t entry = 0; all.entries != nullptr && entry < entries; ++entry) {
    for (const Tensor tensor : kTensors) {
      const void* data = pointer_to(all.entries[entry], tensor);
      if (data == nullptr) continue;
      const int64_t layer = entry / problem.directions;
      Footprint footprint =
          Apart::dense(data, problem.extent(layer, tensor).elements(), problem.element_bytes());
      if (problem.is_ensemble())
        footprint.repeats[0] = {problem.all_members,
                                stacking.stride(problem, layer, tensor) * problem.element_bytes()};
      CAULK_TRY(visit(Parameter{kAreGradients, kAreGradients ? "weight_gradients" : "weights", entry,
                                name_of(tensor), footprint}));
    }
  }
  for (int64_t entry = 0; all.norms != nullptr && entry < entries; ++entry) {
    CAULK_TRY(for_each_norm(all.norms[entry], problem.norm, problem.hidden,
                            [&](const char* name, const void* data, int64_t elements) {
                              if (data == nullptr) return Status{};
                              return visit(Parameter{kAreGradients,
                                                     kAreGradients ? "norm_gradients" : "norms", entry, name,
                                                     Apart::dense(data, elements, problem.element_bytes())});
                            }));
  }
  return {};
}

class Overlaps : public Apart {
 public:
  template <class Args>
  Overlaps(const Problem& problem, const Args& args)
      : problem_(problem),
        steps_(args.steps),
        batch_(args.batch),
        packing_(args.packing),
        stacking_{args.member_stride} {}

  template <class Args>
  Status common_inputs(const Args& args) {
    const auto marks = [&](const caulk_const_sequence& view) {
      return strided(view.data,
                     std::array{Axis{"", steps_, view.step_stride}, Axis{"", batch_, view.batch_stride}}, 1);
    };
    CAULK_TRY(input("x", sequence(args.x, problem_.input)));
    CAULK_TRY(input("lengths", dense(args.lengths, batch_, sizeof(int32_t))));
    CAULK_TRY(input("resets", marks(args.resets)));
    CAULK_TRY(input("mask", marks(args.mask)));
    CAULK_TRY(input("packing.step_starts", dense(packing_.step_starts, steps_, sizeof(int64_t))));
    CAULK_TRY(input("dropout.device_seed", dense(args.dropout.device_seed, 1, sizeof(uint64_t))));
    CAULK_TRY(input("dropout.device_offset", dense(args.dropout.device_offset, 1, sizeof(uint64_t))));
    return input("dropout.row_keys", dense(args.dropout.row_keys, batch_, sizeof(uint64_t)));
  }

  template <class View>
  [[nodiscard]] Footprint sequence(const View& view, int64_t width) const {
    const bool is_packed = packing_.step_starts != nullptr;
    const std::array axes{Axis{"", width, 1},
                          Axis{"", is_packed ? std::min<int64_t>(steps_, 1) : steps_, view.step_stride},
                          Axis{"", is_packed && batch_ > 0 ? packing_.rows : batch_, view.batch_stride}};
    const bool is_empty = axes[1].count == 0 || axes[2].count == 0;
    return is_empty ? Footprint{} : strided(view.data, axes, problem_.element_bytes());
  }

  [[nodiscard]] Footprint state(const void* data, int64_t width) const {
    return dense(data, problem_.layers * problem_.directions * batch_ * width, size_of(problem_.state_dtype));
  }

  // These come last, since they are too many to be added.
  template <class All>
  Status parameters(const All& all) const {
    return for_each_parameter(problem_, all, stacking_, [&](const Parameter& parameter) {
      const char* other = find_clash({"", parameter.footprint, parameter.is_gradient});
      return other == nullptr ? Status{} : invalid(parameter.name().c_str(), " overlaps ", other);
    });
  }

 private:
  const Problem& problem_;
  int64_t steps_, batch_;
  caulk_packing packing_;
  Stacking stacking_;
};

// The addresses from the first byte of some parameters to the last.
struct Span {
  std::uintptr_t begin = UINTPTR_MAX, end = 0;

  [[nodiscard]] bool meets(const Parameter& p) const { return p.begin() < end && begin < p.end(); }
  void cover(const Parameter& p) { *this = {std::min(begin, p.begin()), std::max(end, p.end())}; }
};

// Comparing every pair is spared where gradients lie in order, and away from the weights, as in flat buffers.
Status check_gradients_apart(const Problem& problem, const Gradients& gradients, const Given& weights,
                             Stacking stacking) {
  Span all_weights;
  Span earlier;
  CAULK_TRY(for_each_parameter(problem, weights, stacking, [&](const Parameter& weight) {
    all_weights.cover(weight);
    return Status{};
  }));
  return for_each_parameter(problem, gradients, stacking, [&](const Parameter& gradient) {
    const auto check = [&](const Parameter& other) {
      const bool is_itself = other.is_gradient && other.entry == gradient.entry &&
                             std::string_view(other.tensor) == gradient.tensor;
      if (is_itself || !may_overlap(gradient.footprint, other.footprint)) return Status{};
      return invalid(gradient.name().c_str(), " overlaps ", other.name().c_str());
    };
    if (all_weights.meets(gradient)) CAULK_TRY(for_each_parameter(problem, weights, stacking, check));
    if (earlier.meets(gradient)) CAULK_TRY(for_each_parameter(problem, gradients, stacking, check));
    earlier.cover(gradient);
    return Status{};
  });
}

}  // namespace

Status check_overlaps(const Problem& problem, const caulk_rnn_forward_args& args) {
  Overlaps arrays(problem, args);
  CAULK_TRY(arrays.common_inputs(args));
  CAULK_TRY(arrays.input("h_initial", arrays.state(args.h_initial, problem.output)));
  CAULK_TRY(arrays.input("c_initial", arrays.state(args.c_initial, problem.hidden)));
  CAULK_TRY(arrays.output("y", arrays.sequence(args.y, problem.output_width())));
  CAULK_TRY(arrays.output("cell_states", arrays.sequence(args.cell_states, problem.cells_width())));
  CAULK_TRY(arrays.output("h_final", arrays.state(args.h_final, problem.output), "h_initial"));
  CAULK_TRY(arrays.output("c_final", arrays.state(args.c_final, problem.hidden), "c_initial"));
  return arrays.parameters(Given{args.weights, args.norms});
}

Status check_overlaps(const Problem& problem, const caulk_rnn_backward_args& args) {
  Overlaps arrays(problem, args);
  CAULK_TRY(arrays.common_inputs(args));
  CAULK_TRY(arrays.input("dy", arrays.sequence(args.dy, problem.output_width())));
  CAULK_TRY(arrays.input("d_cell_states", arrays.sequence(args.d_cell_states, problem.cells_width())));
  CAULK_TRY(arrays.input("dh_final", arrays.state(args.dh_final, problem.output)));
  CAULK_TRY(arrays.input("dc_final", arrays.state(args.dc_final, problem.hidden)));
  CAULK_TRY(arrays.output("dx", arrays.sequence(args.dx, problem.input)));
  CAULK_TRY(arrays.output("dh_initial", arrays.state(args.dh_initial, problem.output), "dh_final"));
  CAULK_TRY(arrays.output("dc_initial", arrays.state(args.dc_initial, problem.hidden), "dc_final"));
  CAULK_TRY(arrays.parameters(Given{args.weights, args.norms}));
  CAULK_TRY(arrays.parameters(Gradients{args.weight_gradients, args.norm_gradients}));
  return check_gradients_apart(problem, {args.weight_gradients, args.norm_gradients},
                               {args.weights, args.norms}, {args.member_stride});
}

Status check_overlaps_of_weight_gradients(const Problem& problem, const caulk_rnn_backward_args& args) {
  Overlaps arrays(problem, args);
  CAULK_TRY(arrays.common_inputs(args));
  CAULK_TRY(arrays.parameters(Gradients{args.weight_gradients, args.norm_gradients}));
  return check_gradients_apart(problem, {args.weight_gradients, args.norm_gradients}, {},
                               {args.member_stride});
}

}  // namespace caulk::rnn
