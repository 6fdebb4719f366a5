// Move-only C++20 owners over the C ABI. They fill in `struct_size`, and turn a failed status into an Error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "caulk/caulk.h"
#include "caulk/guard.hpp"

namespace caulk {

class Error : public std::runtime_error {
 public:
  Error(caulk_status status, const char* message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] caulk_status status() const noexcept { return status_; }

 private:
  caulk_status status_;
};

inline void check(caulk_status status) {
  if (status != CAULK_OK) throw Error(status, caulk_last_error());
}

// Zero where the back end or its driver is missing. Constructing a Context there says why.
[[nodiscard]] inline int device_count(caulk_backend backend) {
  std::int32_t count = 0;
  const caulk_status status = caulk_device_count(backend, &count);
  if (status != CAULK_NO_DEVICE) check(status);
  return count;
}

// As in caulk_context_desc: without `parallel_for`, the context starts threads of its own.
struct Threads {
  std::int64_t count = 1;
  caulk_parallel_for parallel_for = nullptr;
  void* pool = nullptr;
};

class Context {
 public:
  explicit Context(caulk_backend backend = CAULK_BACKEND_CPU, int device = 0) {
    const caulk_context_desc desc{sizeof(desc), backend, device, 0, nullptr, nullptr};
    check(caulk_context_create(&desc, handle_.put()));
  }

  // On the CPU.
  explicit Context(const Threads& threads) {
    const caulk_context_desc desc{sizeof(desc),  CAULK_BACKEND_CPU,    0,
                                  threads.count, threads.parallel_for, threads.pool};
    check(caulk_context_create(&desc, handle_.put()));
  }

  [[nodiscard]] std::string device_name() const {
    const char* name = nullptr;
    check(caulk_context_device_name(get(), &name));
    return name;
  }

  // In order of preference.
  [[nodiscard]] std::vector<std::string> rnn_variants() const { return variants(caulk_rnn_variant_name); }
  [[nodiscard]] std::vector<std::string> cholesky_variants() const {
    return variants(caulk_cholesky_variant_name);
  }
  [[nodiscard]] std::vector<std::string> gemm_variants() const { return variants(caulk_gemm_variant_name); }

  [[nodiscard]] caulk_context* get() const noexcept { return handle_.get(); }

 private:
  [[nodiscard]] std::vector<std::string> variants(decltype(caulk_rnn_variant_name)* name_of) const {
    std::vector<std::string> names;
    for (std::int32_t index = 0;; ++index) {
      const char* name = nullptr;
      check(name_of(get(), index, &name));
      if (name == nullptr) return names;
      names.emplace_back(name);
    }
  }

  Guard<caulk_context*, caulk_context_destroy> handle_;
};

// Device memory for programs with no allocator of their own.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Context& context, std::int64_t bytes) : bytes_(bytes) {
    check(caulk_buffer_create(context.get(), bytes, handle_.put()));
  }

  [[nodiscard]] void* data() const noexcept { return caulk_buffer_data(get()); }
  [[nodiscard]] std::int64_t bytes() const noexcept { return handle_ ? bytes_ : 0; }

  // Both wait for the stream. `offset` counts bytes.
  void write(std::span<const std::byte> host, std::int64_t offset = 0, caulk_stream stream = nullptr) {
    check(caulk_buffer_write(get(), offset, host.data(), std::ssize(host), stream));
  }
  void read(std::span<std::byte> host, std::int64_t offset = 0, caulk_stream stream = nullptr) const {
    check(caulk_buffer_read(get(), offset, host.data(), std::ssize(host), stream));
  }

  [[nodiscard]] caulk_buffer* get() const noexcept { return handle_.get(); }

 private:
  Guard<caulk_buffer*, caulk_buffer_destroy> handle_;
  std::int64_t bytes_ = 0;
};

class RnnPlan {
 public:
  RnnPlan(const Context& context, caulk_rnn_desc desc) {
    desc.struct_size = sizeof(desc);
    check(caulk_rnn_plan_create(context.get(), &desc, handle_.put()));
    info_.struct_size = sizeof(info_);
    check(caulk_rnn_plan_get_info(get(), &info_));
  }

  [[nodiscard]] const caulk_rnn_plan_info& info() const noexcept { return info_; }

  // For a run within the plan's largest steps and batch.
  [[nodiscard]] std::int64_t saved_bytes(std::int64_t steps, std::int64_t batch) const noexcept {
    return steps * batch * info_.saved_row_bytes;
  }

  // `memory` has info().prepared_bytes, and must outlive the runs that are given the result.
  [[nodiscard]] caulk_rnn_prepared prepare_weights(const caulk_rnn_weights* weights, void* memory,
                                                   std::int64_t bytes, caulk_stream stream = nullptr) const {
    caulk_rnn_prepared prepared{};
    const caulk_rnn_prepare_args args{sizeof(args), stream, weights, memory, bytes, &prepared};
    check(caulk_rnn_prepare_weights(get(), &args));
    return prepared;
  }

  void forward(caulk_rnn_forward_args args) const {
    args.struct_size = sizeof(args);
    check(caulk_rnn_forward(get(), &args));
  }
  void step(caulk_rnn_step_args args) const {
    args.struct_size = sizeof(args);
    check(caulk_rnn_step(get(), &args));
  }
  void backward(caulk_rnn_backward_args args) const {
    args.struct_size = sizeof(args);
    check(caulk_rnn_backward(get(), &args));
  }
  void backward_weights(caulk_rnn_backward_args args) const {
    args.struct_size = sizeof(args);
    check(caulk_rnn_backward_weights(get(), &args));
  }

  [[nodiscard]] caulk_rnn_plan* get() const noexcept { return handle_.get(); }

 private:
  Guard<caulk_rnn_plan*, caulk_rnn_plan_destroy> handle_;
  caulk_rnn_plan_info info_{};
};

// A plan's prepared weights in a buffer of their own, for programs with no allocator.
class RnnPreparedWeights {
 public:
  RnnPreparedWeights(const Context& context, const RnnPlan& plan, const caulk_rnn_weights* weights,
                     caulk_stream stream = nullptr)
      : memory_(context, plan.info().prepared_bytes) {
    update(plan, weights, stream);
  }

  // Takes new values. No run may be reading the old ones, except earlier in the same stream.
  void update(const RnnPlan& plan, const caulk_rnn_weights* weights, caulk_stream stream = nullptr) {
    prepared_ = plan.prepare_weights(weights, memory_.data(), memory_.bytes(), stream);
  }

  // For a run's `prepared`.
  [[nodiscard]] caulk_rnn_prepared get() const noexcept {
    return memory_.data() != nullptr ? prepared_ : caulk_rnn_prepared{};
  }

 private:
  Buffer memory_;
  caulk_rnn_prepared prepared_{};
};

// Where a network's weights lie in one flat buffer.
class RnnFlatLayout {
 public:
  explicit RnnFlatLayout(const caulk_rnn_desc& desc) : desc_(desc) {
    desc_.struct_size = sizeof(desc_);
    check(caulk_rnn_flat_size(&desc_, &elements_));
  }

  [[nodiscard]] std::int64_t elements() const noexcept { return elements_; }

  [[nodiscard]] caulk_rnn_extent locate(const caulk_rnn_piece& piece,
                                        caulk_rnn_flat_layout layout = CAULK_RNN_FLAT_NATIVE) const {
    caulk_rnn_extent extent{};
    check(caulk_rnn_flat_locate(&desc_, layout, &piece, &extent));
    return extent;
  }

  // The arrays that a run takes, pointing into a buffer.
  [[nodiscard]] std::vector<caulk_rnn_weights> weights(
      const void* flat, caulk_rnn_flat_layout layout = CAULK_RNN_FLAT_NATIVE) const {
    std::vector<caulk_rnn_weights> entries(entry_count());
    check(caulk_rnn_flat_weights(&desc_, layout, flat, entries.data(), std::ssize(entries)));
    return entries;
  }
  [[nodiscard]] std::vector<caulk_rnn_weight_gradients> weight_gradients(
      void* flat, caulk_rnn_flat_layout layout = CAULK_RNN_FLAT_NATIVE) const {
    std::vector<caulk_rnn_weight_gradients> entries(entry_count());
    check(caulk_rnn_flat_weight_gradients(&desc_, layout, flat, entries.data(), std::ssize(entries)));
    return entries;
  }

  void convert(const Context& context, caulk_rnn_flat_layout from_layout, const void* from,
               caulk_rnn_flat_layout to_layout, void* to, std::int64_t bytes,
               caulk_stream stream = nullptr) const {
    check(caulk_rnn_flat_convert(context.get(), &desc_, from_layout, from, to_layout, to, bytes, stream));
  }

 private:
  [[nodiscard]] std::size_t entry_count() const noexcept {
    return static_cast<std::size_t>(desc_.layers) * (desc_.direction == CAULK_RNN_BIDIRECTIONAL ? 2 : 1);
  }

  caulk_rnn_desc desc_;
  std::int64_t elements_ = 0;
};

class CholeskyPlan {
 public:
  CholeskyPlan(const Context& context, caulk_cholesky_desc desc) {
    desc.struct_size = sizeof(desc);
    check(caulk_cholesky_plan_create(context.get(), &desc, handle_.put()));
    info_.struct_size = sizeof(info_);
    check(caulk_cholesky_plan_get_info(get(), &info_));
  }

  [[nodiscard]] const caulk_cholesky_plan_info& info() const noexcept { return info_; }

  void factor(caulk_cholesky_factor_args args) const {
    args.struct_size = sizeof(args);
    check(caulk_cholesky_factor(get(), &args));
  }
  void solve(caulk_cholesky_solve_args args) const {
    args.struct_size = sizeof(args);
    check(caulk_cholesky_solve(get(), &args));
  }
  void solve_triangular(caulk_triangular_solve_args args) const {
    args.struct_size = sizeof(args);
    check(caulk_triangular_solve(get(), &args));
  }
  void invert(caulk_cholesky_inverse_args args) const {
    args.struct_size = sizeof(args);
    check(caulk_cholesky_inverse(get(), &args));
  }
  void factor_gradient(caulk_cholesky_gradient_args args) const {
    args.struct_size = sizeof(args);
    check(caulk_cholesky_gradient(get(), &args));
  }
  void gaussian_gradient(caulk_gaussian_gradient_args args) const {
    args.struct_size = sizeof(args);
    check(caulk_gaussian_gradient(get(), &args));
  }

  [[nodiscard]] caulk_cholesky_plan* get() const noexcept { return handle_.get(); }

 private:
  Guard<caulk_cholesky_plan*, caulk_cholesky_plan_destroy> handle_;
  caulk_cholesky_plan_info info_{};
};

class GemmPlan {
 public:
  GemmPlan(const Context& context, caulk_gemm_desc desc) {
    desc.struct_size = sizeof(desc);
    check(caulk_gemm_plan_create(context.get(), &desc, handle_.put()));
    info_.struct_size = sizeof(info_);
    check(caulk_gemm_plan_get_info(get(), &info_));
  }

  [[nodiscard]] const caulk_gemm_plan_info& info() const noexcept { return info_; }

  void run(caulk_gemm_args args) const {
    args.struct_size = sizeof(args);
    check(caulk_gemm(get(), &args));
  }

  [[nodiscard]] caulk_gemm_plan* get() const noexcept { return handle_.get(); }

 private:
  Guard<caulk_gemm_plan*, caulk_gemm_plan_destroy> handle_;
  caulk_gemm_plan_info info_{};
};

namespace detail {

constexpr auto searches(const caulk_rnn_desc& /*desc*/) {
  return std::pair(&caulk_rnn_search_bytes, &caulk_rnn_search);
}
constexpr auto searches(const caulk_cholesky_desc& /*desc*/) {
  return std::pair(&caulk_cholesky_search_bytes, &caulk_cholesky_search);
}
constexpr auto searches(const caulk_gemm_desc& /*desc*/) {
  return std::pair(&caulk_gemm_search_bytes, &caulk_gemm_search);
}

}  // namespace detail

// `Desc` is any operation's description.
template <class Desc>
[[nodiscard]] std::int64_t search_bytes(const Context& context, Desc desc) {
  desc.struct_size = sizeof(desc);
  std::int64_t bytes = 0;
  check(detail::searches(desc).first(context.get(), &desc, &bytes));
  return bytes;
}

// The fastest comes first.
template <class Desc>
[[nodiscard]] std::vector<caulk_candidate> search(const Context& context, Desc desc, void* scratch,
                                                  std::int64_t scratch_bytes, caulk_stream stream = nullptr) {
  constexpr std::int64_t kCapacity = 256;
  desc.struct_size = sizeof(desc);
  std::vector<caulk_candidate> candidates(kCapacity);
  const caulk_search_args args{sizeof(args), stream, scratch, scratch_bytes, candidates.data(), kCapacity};
  std::int64_t count = 0;
  check(detail::searches(desc).second(context.get(), &desc, &args, &count));
  candidates.resize(static_cast<std::size_t>(count));
  return candidates;
}

}  // namespace caulk
