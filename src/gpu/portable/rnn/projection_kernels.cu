// A thread takes a few columns of one row of one step, and reads nothing that another writes in the same
// launch.
#include "gpu/portable/rnn/projection_kernels.hpp"

#include "gpu/portable/rnn/unit_runs.cuh"

namespace caulk::gpu {
namespace {

using rnn::as;
using Forward = Projecting<rnn::ForwardSweep>;
using Backward = Projecting<rnn::BackwardSweep>;

// Follows one row's state through padded steps, which pass it on. A search gives an active step, or one of
// these two.
class StatePath {
 public:
  static constexpr int kEndOfSweep = -1, kReset = -2;

  CAULK_DEVICE StatePath(const rnn::Timeline& time, int64_t row)
      : time_(time), row_(row), end_(static_cast<int>(time.steps)) {
    if (time.lengths == nullptr) return;
    const int64_t left = rnn::active_steps(time.lengths, row) - time.first_time;
    const int64_t edge = time.reversed ? 1 - left : left;
    (time.reversed ? first_ : end_) = static_cast<int>(edge < 0 ? 0 : (edge < end_ ? edge : end_));
  }

  // Which step made the state that is at a boundary.
  [[nodiscard]] CAULK_DEVICE int writer(int boundary) const {
    for (boundary = boundary < end_ ? boundary : end_;; --boundary) {
      if (time_.is_cut(boundary, row_)) return kReset;
      if (boundary <= first_) return kEndOfSweep;
      if (time_.is_active(boundary - 1, row_)) return boundary - 1;
    }
  }

  // Which step will take it.
  [[nodiscard]] CAULK_DEVICE int reader(int boundary) const {
    for (boundary = boundary > first_ ? boundary : first_;; ++boundary) {
      if (time_.is_cut(boundary, row_)) return kReset;
      if (boundary >= end_) return kEndOfSweep;
      if (time_.is_active(boundary, row_)) return boundary;
    }
  }

 private:
  const rnn::Timeline& time_;
  int64_t row_;
  int first_ = 0, end_;  // These bound the steps within the row's length.
};

// Calls `body(parameters, step, row, first column)`.
template <class T, class Sweep, class Body>
CAULK_DEVICE void for_each_run(const Projecting<Sweep>& given, int64_t steps, int columns, Body body) {
  follow_stream();
  Runs<T>::for_each(steps * given.batch, columns, [&](int64_t line, int64_t first) {
    const auto& p = read_anew(given);
    body(p, static_cast<int>(line / p.batch), line % p.batch, first);
  });
}

template <class T, class Sweep>
CAULK_DEVICE WideRun<T> given_h(const Projecting<Sweep>& p, int64_t row, int64_t first) {
  WideRun<T> h;
  CAULK_UNROLL
  for (int u = 0; u < Runs<T>::kUnits; ++u)
    h.at[u] = load_state<T>(p.sweep.from.h, row, p.shape.output, first + u);
  return h;
}

// It is zero for kEndOfSweep and kReset. So are the padding columns, where a product may have left NaN.
template <class T, class Sweep>
CAULK_DEVICE WideRun<T> projected_at(const Projecting<Sweep>& p, int step, int64_t row, int64_t first) {
  if (step < 0) return {};
  WideRun<T> values = Runs<T>::template at<float>(p.projected.at(step, row), first);
  CAULK_UNROLL
  for (int u = 0; u < Runs<T>::kUnits; ++u) {
    if (first + u >= p.shape.output) values.at[u] = 0;
  }
  return values;
}

// The state that a sweep leaves is a step's, or zero, or else the one that it was given.
template <class T, class Sweep>
CAULK_DEVICE void leave_h(const Projecting<Sweep>& p, int step, int64_t row, int64_t first) {
  const WideRun<T> h =
      step == StatePath::kEndOfSweep ? given_h<T>(p, row, first) : projected_at<T>(p, step, row, first);
  CAULK_UNROLL
  for (int u = 0; u < Runs<T>::kUnits; ++u)
    store_state<T>(h.at[u], p.sweep.to.h, row, p.shape.output, first + u);
}

template <class T>
CAULK_DEVICE void add_to(NarrowRun<T>& sums, const WideRun<T>& more) {
  NarrowRun<T> values = sums;
  CAULK_UNROLL
  for (int u = 0; u < Runs<T>::kUnits; ++u) values.at[u] = narrow<T>(widen(values.at[u]) + more.at[u]);
  sums = values;
}

template <class T>
CAULK_KERNEL(kElementwiseThreads) load_first_h(CAULK_PARAMS Forward given) {
  for_each_run<T>(given, 1, given.shape.padded_output, [](const Forward& p, int, int64_t row, int64_t first) {
    Runs<T>::template at<T>(p.first_h.at(row), first) = narrow_run<T>(given_h<T>(p, row, first));
  });
}

template <class T>
CAULK_KERNEL(kElementwiseThreads) add_first_product(CAULK_PARAMS Forward given) {
  const int columns = slot_count(CellKind::kLstm) * given.shape.padded_hidden;
  for_each_run<T>(given, 1, columns, [](const Forward& p, int, int64_t row, int64_t first) {
    const int step = StatePath(p.sweep.time, row).reader(0);
    if (step < 0) return;
    add_to<T>(Runs<T>::template at<T>(const_cast<std::byte*>(p.sweep.input.at(step, row)), first),
              Runs<T>::template at<float>(p.first_product.at(row), first));
  });
}

// The records take the copy of the initial h, since the final one may be written over the caller's.
template <class T>
CAULK_KERNEL(kElementwiseThreads) end_forward(CAULK_PARAMS Forward given) {
  for_each_run<T>(given, given.sweep.time.steps + 1, given.shape.padded_output,
                  [](const Forward& p, int step, int64_t row, int64_t first) {
                    const StatePath path(p.sweep.time, row);
                    if (step == p.sweep.time.steps) return leave_h<T>(p, path.writer(step), row, first);
                    const bool is_active = p.sweep.time.is_active(step, row);
                    store_pack(
                        narrow_run<T>(projected_at<T>(p, is_active ? step : StatePath::kReset, row, first)),
                        as<T>(p.sweep.y.at(step, row)) + first, p.shape.output - first);
                    if (!p.sweep.records) return;
                    const int writer = is_active ? path.writer(step) : StatePath::kReset;
                    Runs<T>::from(p.shape.record.h<T>(p.sweep.records.at(step, row)) + first) =
                        writer == StatePath::kEndOfSweep && p.sweep.from.h.data != nullptr
                            ? Runs<T>::template at<T>(p.first_h.at(row), first)
                            : narrow_run<T>(projected_at<T>(p, writer, row, first));
                  });
}

// These two follow a gate row's slots, as Problem::gate_row_bytes says.
template <class T>
CAULK_DEVICE NarrowRun<T>& unprojected_in_gate_row(const Backward& p, int step, int64_t row, int64_t first) {
  return Runs<T>::template at<T>(p.sweep.gradients.at(step, row),
                                 slot_count(CellKind::kLstm) * p.shape.padded_hidden + first);
}
template <class T>
CAULK_DEVICE NarrowRun<T>& dh_in_gate_row(const Backward& p, int step, int64_t row, int64_t first) {
  return unprojected_in_gate_row<T>(p, step, row, p.shape.padded_hidden + first);
}

template <class T>
CAULK_DEVICE NarrowRun<T> recompute_unprojected(const Backward& p, int step, int64_t row, int64_t first) {
  using Step = ExactStep<T, CellKind::kLstm>;
  const auto saved = Runs<T>::template fetch_slots<T, Step::kSlots>(p.sweep.slots.at(step, row), first,
                                                                    saved_slots_layout(p.shape, p.order));
  const auto c = Runs<T>::from(p.shape.record.c<T>(p.sweep.records.at(step, row)) + first);
  NarrowRun<T> outputs{};
  CAULK_UNROLL
  for (int u = 0; u < Runs<T>::kUnits; ++u) {
    auto slots = widen_slots<Step>(saved.at[u]);
    if (p.biases != nullptr) slots = Step::recomputed(load_slots<float, Step>(p.biases, first + u), slots);
    if (first + u < p.shape.hidden)
      outputs.at[u] = narrow<T>(Step::advance(Step::decoded(slots), {0, c.at[u]}, p.shape.clip.narrow).h);
  }
  return outputs;
}

// The gradient of h is so far only what comes from outside the sweep.
template <class T>
CAULK_KERNEL(kElementwiseThreads) begin_backward(CAULK_PARAMS Backward given) {
  for_each_run<T>(given, given.sweep.time.steps, given.shape.padded_hidden,
                  [](const Backward& p, int step, int64_t row, int64_t first) {
                    const bool is_active = p.sweep.time.is_active(step, row);
                    unprojected_in_gate_row<T>(p, step, row, first) =
                        is_active ? recompute_unprojected<T>(p, step, row, first) : NarrowRun<T>{};
                    if (first >= p.shape.padded_output) return;
                    NarrowRun<T> dh{};
                    if (is_active && p.sweep.dy)
                      dh = load_pack<Runs<T>::kUnits>(as<T>(p.sweep.dy.at(step, row)) + first,
                                                      p.shape.output - first);
                    if (is_active && StatePath(p.sweep.time, row).reader(step + 1) == StatePath::kEndOfSweep)
                      add_to<T>(dh, given_h<T>(p, row, first));
                    dh_in_gate_row<T>(p, step, row, first) = dh;
                  });
}

template <class T>
CAULK_KERNEL(kElementwiseThreads) end_backward(CAULK_PARAMS Backward given) {
  for_each_run<T>(given, given.sweep.time.steps + 1, given.shape.padded_output,
                  [](const Backward& p, int step, int64_t row, int64_t first) {
                    const StatePath path(p.sweep.time, row);
                    if (step == p.sweep.time.steps) return leave_h<T>(p, path.reader(0), row, first);
                    if (p.sweep.time.is_active(step, row))
                      add_to<T>(dh_in_gate_row<T>(p, step, row, first),
                                projected_at<T>(p, path.reader(step + 1), row, first));
                  });
}

template <class T>
ProjectionKernels instantiate() {
  return {early_kernel_of<Forward, load_first_h<T>>(kElementwiseThreads),
          early_kernel_of<Forward, add_first_product<T>>(kElementwiseThreads),
          early_kernel_of<Forward, end_forward<T>>(kElementwiseThreads),
          early_kernel_of<Backward, begin_backward<T>>(kElementwiseThreads),
          early_kernel_of<Backward, end_backward<T>>(kElementwiseThreads)};
}

}  // namespace

ProjectionKernels projection_kernels(Dtype dtype) {
  return with_type(dtype, []<class T>() {
    return instantiate<std::conditional_t<std::is_same_v<T, double>, float, T>>();
  });
}

}  // namespace caulk::gpu
