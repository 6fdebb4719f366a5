// caulk._core.RnnPlan
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <tuple>
#include <vector>

#include "bindings.hpp"

namespace caulk::python {
namespace {

using Sequence = std::array<std::int64_t, 3>;  // address, step stride, batch stride
using States = std::array<Address, 2>;         // h, c
using Tensors = std::vector<Address>;          // in the order of a torch.nn module's parameters

// What forward and backward are both given: caulk._network.RnnCall.
using Call = std::tuple<Address, std::int64_t, std::int64_t, Tensors, Sequence, Address, Sequence, Sized,
                        double, Address, Sized, Sized>;

template <class View>
View view(const Sequence& sequence) {
  return {pointer(sequence[0]), sequence[1], sequence[2]};
}

template <class Args>
Args completed(Args args, const Call& call) {
  const auto& [stream, steps, batch, weights, x, lengths, resets, packing, dropout, row_keys, saved,
               workspace] = call;
  args.stream = pointer(stream);
  args.steps = steps;
  args.batch = batch;
  args.x = view<caulk_const_sequence>(x);
  args.lengths = pointer<std::int32_t>(lengths);
  args.resets = view<caulk_const_sequence>(resets);
  args.packing = {pointer<std::int64_t>(packing[0]), packing[1]};
  args.dropout = {.probability = dropout, .row_keys = pointer<std::uint64_t>(row_keys)};
  args.saved = pointer(saved[0]);
  args.saved_bytes = saved[1];
  args.workspace = pointer(workspace[0]);
  args.workspace_bytes = workspace[1];
  return args;
}

class Rnn {
 public:
  Rnn(const Site& site, const Fields& fields) : desc_(rnn_desc(fields)), plan_(rnn_plan(site, fields)) {}

  [[nodiscard]] const caulk_rnn_plan_info& info() const { return plan_->info(); }

  void forward(const Call& call, Sequence y, States initial, States final) const {
    const auto weights = entries<caulk_rnn_weights>(std::get<Tensors>(call));
    plan_->forward(completed(caulk_rnn_forward_args{.weights = weights.data(),
                                                    .y = view<caulk_sequence>(y),
                                                    .h_initial = pointer(initial[0]),
                                                    .c_initial = pointer(initial[1]),
                                                    .h_final = pointer(final[0]),
                                                    .c_final = pointer(final[1])},
                             call));
  }

  void backward(const Call& call, Sequence dy, States d_final, Sequence dx, States d_initial,
                const Tensors& d_weights) const {
    const auto weights = entries<caulk_rnn_weights>(std::get<Tensors>(call));
    const auto gradients = entries<caulk_rnn_weight_gradients>(d_weights);
    plan_->backward(completed(caulk_rnn_backward_args{.weights = weights.data(),
                                                      .dy = view<caulk_const_sequence>(dy),
                                                      .dh_final = pointer(d_final[0]),
                                                      .dc_final = pointer(d_final[1]),
                                                      .dx = view<caulk_sequence>(dx),
                                                      .dh_initial = pointer(d_initial[0]),
                                                      .dc_initial = pointer(d_initial[1]),
                                                      .weight_gradients = gradients.data()},
                              call));
  }

 private:
  template <class Entry>
  [[nodiscard]] std::vector<Entry> entries(const Tensors& addresses) const {
    std::vector<Entry> all(desc_.layers * (desc_.direction == CAULK_RNN_BIDIRECTIONAL ? 2 : 1));
    const bool is_biased = desc_.bias == CAULK_RNN_WITH_BIAS;
    std::size_t taken = 0;
    const auto next = [&](bool exists) { return exists ? pointer(addresses.at(taken++)) : nullptr; };
    for (Entry& entry : all)
      entry = {next(true), next(true), next(is_biased), next(is_biased), next(desc_.projection_size != 0)};
    return all;
  }

  caulk_rnn_desc desc_;
  std::shared_ptr<const RnnPlan> plan_;
};

}  // namespace

void bind_rnn(nb::module_& module) {
  const nb::call_guard<WithoutGil> without_gil;
  plan_class<Rnn>(module, "RnnPlan")
      .def_prop_ro("forward_workspace_bytes",
                   [](const Rnn& rnn) { return rnn.info().forward_workspace_bytes; })
      .def_prop_ro("backward_workspace_bytes",
                   [](const Rnn& rnn) { return rnn.info().backward_workspace_bytes; })
      .def_prop_ro("saved_row_bytes", [](const Rnn& rnn) { return rnn.info().saved_row_bytes; })
      .def("forward", &Rnn::forward, without_gil)
      .def("backward", &Rnn::backward, without_gil);
}

}  // namespace caulk::python
