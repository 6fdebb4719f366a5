// What caulk.Streamer does natively. All its memory is in arrays of the weights' library.
#include "caulk/streamer.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <stdexcept>

#include "network.hpp"

namespace caulk::python {
namespace {

using std::int64_t;

// A row-major array's memory by the buffer protocol, or none.
class HostView {
 public:
  HostView(nb::handle array, int flags) : is_held_(PyObject_GetBuffer(array.ptr(), &view_, flags) == 0) {
    if (!is_held_) PyErr_Clear();
  }
  HostView(const HostView&) = delete;
  HostView& operator=(const HostView&) = delete;
  ~HostView() {
    if (is_held_) PyBuffer_Release(&view_);
  }

  const Py_buffer* operator->() const { return &view_; }
  explicit operator bool() const { return is_held_; }

 private:
  Py_buffer view_{};
  bool is_held_;
};

class Stream : Network {
 public:
  // The arrays are h, c and the weights.
  Stream(const Library& library, const nb::tuple& network, bool allows_tf32, caulk_dtype weight_dtype,
         const nb::tuple& arrays)
      : Network(network), states_(nb::make_tuple(arrays[0], arrays[1])) {
    Call call(library, {"weight_ih", 0}, arrays[2]);
    const Array h = call.read({"h"}, arrays[0]);
    h_ = h.data;
    c_ = call.read({"c"}, arrays[1]).data;
    site_ = call.site;
    site_.threads = {};
    type_ = call.first.type;
    desc.dtype = type_->code;
    desc.state_dtype = h.type->code;
    desc.math = allows_tf32 ? CAULK_MATH_ALLOW_TF32 : CAULK_MATH_STRICT;
    desc.max_batch = h.size(1);
    const auto weights = entries<caulk_rnn_weights>(call, read_weights(call, arrays, 2, *type_));
    if (weight_dtype == CAULK_DTYPE_DEFAULT) pieces_ = route(call, in_pieces(desc), weights.data());
    caulk_rnn_desc stepping = desc;
    stepping.mode = CAULK_RNN_STEPPING;
    stepping.weight_dtype = weight_dtype;
    steps_ = route(call, stepping, weights.data());
    frame_shape_ = nb::make_tuple(desc.max_batch, output());
  }

  // None unless x is just what the kernels take. It spares a small step the general way of reading arrays.
  nb::object step_on_host(nb::handle x, nb::handle empty, nb::handle dtype) {
    const HostView from(x, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT);
    const bool fits = from && from->ndim == 2 && from->shape[0] == desc.max_batch &&
                      from->shape[1] == desc.input_size && site_.backend == CAULK_BACKEND_CPU &&
                      std::strcmp(from->format, desc.dtype == CAULK_F32 ? "f" : "d") == 0 &&
                      from->itemsize * 8 == type_->dlpack.bits;
    if (!fits) return nb::none();
    const nb::object y = empty(frame_shape_, dtype);
    const HostView to(y, PyBUF_WRITABLE);
    if (!to || to->len != desc.max_batch * output() * from->itemsize)
      throw nb::type_error("y cannot be written");
    alone(1, [&] { step(from->buf, to->buf, nullptr); });
    return y;
  }

  nb::object advance(const Library& library, nb::handle frames, bool is_one) {
    Call call(library, {"x"}, frames);
    if (call.site.backend != site_.backend || call.site.device != site_.device)
      throw std::invalid_argument("x is not on the device of the weights");
    const Array x = call.read({"x"}, frames, *type_);
    if (x.shape.size() != (is_one ? 2 : 3) || x.size(1) != desc.max_batch || x.size(0) != desc.input_size) {
      throw std::invalid_argument(std::string("x must have shape (") + (is_one ? "" : "T, ") +
                                  text_of(std::array{desc.max_batch, desc.input_size}).substr(1) + ", got " +
                                  text_of(x.shape));
    }
    Shape shape(x.shape.begin(), x.shape.end());
    shape.back() = output();
    const Array y = call.empty(shape, *type_);
    const auto* from = static_cast<const std::byte*>(call.dense_data(x));
    const int64_t steps = x.size(2);
    const int64_t piece = pieces_ && steps > 1 ? in_pieces(desc).max_steps : 1;
    alone(steps, [&] {
      for (int64_t first = 0; first < steps; first += piece) {
        const int64_t before = first * desc.max_batch * type_->dlpack.bits / 8;
        const void* part = from + before * desc.input_size;
        void* to = static_cast<std::byte*>(y.data) + before * output();
        piece == 1 ? step(part, to, call.stream)
                   : run(*pieces_, part, to, std::min(piece, steps - first), call.stream);
      }
    });
    return nb::borrow(y.object);
  }

 private:
  struct Route {
    std::shared_ptr<const RnnPlan> plan;
    nb::object weights_array, workspace_array;
    caulk_rnn_prepared weights;
    void* workspace;
  };

  Route route(Call& call, const caulk_rnn_desc& its_desc, const caulk_rnn_weights* given) const {
    const std::shared_ptr<const RnnPlan> plan = find_plan(site_, its_desc, variant);
    const caulk_rnn_plan_info& info = plan->info();
    const Array memory = call.empty({&info.prepared_bytes, 1}, type_named("uint8"));
    const Array workspace = call.empty({&info.prepared_forward_workspace_bytes, 1}, type_named("uint8"));
    return {plan, nb::borrow(memory.object), nb::borrow(workspace.object),
            plan->prepare_weights(given, memory.data, info.prepared_bytes, call.stream), workspace.data};
  }

  // Short work keeps Python's lock, since getting it back from a busy thread takes milliseconds.
  template <class Work>
  void alone(int64_t steps, Work work) {
    constexpr int64_t kLongBytes = 1 << 20;
    if (is_busy_) throw std::runtime_error("another thread is using this Streamer");
    if (steps * desc.max_batch * steps_.weights.bytes < kLongBytes) return work();
    is_busy_ = true;
    const Guard<bool*, release> busy(&is_busy_);
    const WithoutGil without_gil;
    work();
  }
  static void release(bool* is_busy) { *is_busy = false; }

  void step(const void* x, void* y, caulk_stream stream) {
    steps_.plan->step({0, stream, desc.max_batch, steps_.weights, x, y, h_, c_, steps_.workspace,
                       steps_.plan->info().prepared_forward_workspace_bytes, frames_++});
  }

  void run(const Route& pieces, const void* x, void* y, int64_t steps, caulk_stream stream) const {
    pieces.plan->forward({.stream = stream,
                          .steps = steps,
                          .batch = desc.max_batch,
                          .x = {x, desc.max_batch * desc.input_size, desc.input_size},
                          .y = {y, desc.max_batch * output(), output()},
                          .h_initial = h_,
                          .c_initial = c_,
                          .h_final = h_,
                          .c_final = c_,
                          .workspace = pieces.workspace,
                          .workspace_bytes = pieces.plan->info().prepared_forward_workspace_bytes,
                          .prepared = pieces.weights});
  }

  nb::tuple states_, frame_shape_;
  Site site_{};
  const Type* type_;
  void *h_, *c_;
  Route steps_;
  std::optional<Route> pieces_;
  std::uint64_t frames_ = 0;
  bool is_busy_ = false;
};

}  // namespace

void bind_streamer(nb::module_& module) {
  nb::class_<Stream>(module, "Stream")
      .def(nb::init<const Library&, const nb::tuple&, bool, caulk_dtype, const nb::tuple&>())
      .def("step_on_host", &Stream::step_on_host)
      .def("advance", &Stream::advance);
}

}  // namespace caulk::python
