#include "plans.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <map>
#include <mutex>
#include <tuple>
#include <type_traits>
#include <utility>

namespace caulk::python {
namespace {

// What is shared is never destroyed, since a framework's threads may still run during exit.
template <class T>
T& immortal() {
  static T* const object = new T;
  return *object;
}

auto key_of(const Site& site) {
  return std::tuple(site.backend, site.device, site.threads.count,
                    reinterpret_cast<std::uintptr_t>(site.threads.parallel_for));
}
using SiteKey = decltype(key_of({}));

class Contexts {
 public:
  const Context& at(Site site) {
    const std::scoped_lock lock(mutex_);
    if (site.backend == CAULK_BACKEND_CPU)
      return contexts_.try_emplace(key_of(site), site.threads).first->second;
    return contexts_.try_emplace(key_of(site), site.backend, site.device).first->second;
  }

 private:
  std::mutex mutex_;
  std::map<SiteKey, Context> contexts_;
};

template <class Plan, class Desc>
class PlanCache {
  static_assert(std::has_unique_object_representations_v<Desc>);

 public:
  // An empty `variant` leaves the choice to the library.
  std::shared_ptr<const Plan> find(Site site, Desc desc, const std::string& variant) {
    const Key key{key_of(site), std::bit_cast<std::array<char, sizeof(Desc)>>(desc), variant};
    std::unique_lock lock(mutex_);
    auto found = entries_.find(key);
    if (found == entries_.end()) {
      lock.unlock();
      desc.variant = variant.empty() ? nullptr : variant.c_str();
      auto plan = std::make_shared<const Plan>(immortal<Contexts>().at(site), desc);
      lock.lock();
      if (entries_.size() >= kCapacity) {
        entries_.erase(
            std::ranges::min_element(entries_, {}, [](const auto& e) { return e.second.last_use; }));
      }
      found = entries_.try_emplace(key, Entry{std::move(plan)}).first;
    }
    found->second.last_use = ++uses_;
    return found->second.plan;
  }

 private:
  static constexpr std::size_t kCapacity = 256;

  using Key = std::tuple<SiteKey, std::array<char, sizeof(Desc)>, std::string>;
  struct Entry {
    std::shared_ptr<const Plan> plan;
    std::uint64_t last_use = 0;
  };

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
  std::uint64_t uses_ = 0;
};

template <class Plan, class Desc>
std::shared_ptr<const Plan> cached(Site site, const Desc& desc, const std::string& variant = {}) {
  return immortal<PlanCache<Plan, Desc>>().find(site, desc, variant);
}

std::int32_t option(const Fields& fields, const char* name) {
  return static_cast<std::int32_t>(fields.integer(name));
}

}  // namespace

caulk_rnn_desc rnn_desc(const Fields& f) {
  return {.cell = option(f, "cell"),
          .dtype = option(f, "dtype"),
          .mode = option(f, "mode"),
          .direction = option(f, "bidirectional") != 0 ? CAULK_RNN_BIDIRECTIONAL : CAULK_RNN_FORWARD,
          .input_size = f.integer("input_size"),
          .hidden_size = f.integer("hidden_size"),
          .projection_size = f.integer("projection_size"),
          .layers = f.integer("layers"),
          .max_steps = f.integer("max_steps"),
          .max_batch = f.integer("max_batch"),
          .bias = option(f, "bias") != 0 ? CAULK_RNN_WITH_BIAS : CAULK_RNN_NO_BIAS,
          .state_dtype = option(f, "state_dtype"),
          .math = option(f, "allow_tf32") != 0 ? CAULK_MATH_ALLOW_TF32 : CAULK_MATH_STRICT,
          .max_scratch_bytes = f.integer("max_scratch_bytes")};
}

std::shared_ptr<const RnnPlan> rnn_plan(Site site, const Fields& f, std::int64_t cap) {
  caulk_rnn_desc desc = rnn_desc(f);
  if (cap != 0) desc.max_scratch_bytes = cap;
  return cached<RnnPlan>(site, desc, f.text("variant"));
}

std::shared_ptr<const GemmPlan> gemm_plan(Site site, const Fields& f, std::int64_t cap) {
  const std::int64_t m = f.integer("m");
  const std::int64_t n = f.integer("n");
  return cached<GemmPlan>(
      site, caulk_gemm_desc{.m = m,
                            .n = n,
                            .k = f.integer("k"),
                            .batch = f.integer("batch"),
                            .transpose_a = option(f, "transpose_a"),
                            .transpose_b = option(f, "transpose_b"),
                            .math = option(f, "allow_tf32") != 0 ? CAULK_MATH_ALLOW_TF32 : CAULK_MATH_STRICT,
                            .a = {f.integer("a_pitch"), f.integer("a_stride"), option(f, "dtype")},
                            .b = {f.integer("b_pitch"), f.integer("b_stride")},
                            .c = {f.integer("c_pitch"), f.integer("c_stride")},
                            .d = {n, m * n},
                            .activation = option(f, "activation"),
                            .bias = option(f, "bias") != 0 ? CAULK_GEMM_BIAS_PER_COLUMN : CAULK_GEMM_NO_BIAS,
                            .bias_batch_stride = f.integer("bias_stride"),
                            .max_scratch_bytes = cap != 0 ? cap : f.integer("max_scratch_bytes")});
}

std::shared_ptr<const CholeskyPlan> cholesky_plan(Site site, const Fields& f) {
  return cached<CholeskyPlan>(
      site,
      caulk_cholesky_desc{
          .dtype = option(f, "dtype"), .n = f.integer("n"), .max_batch = f.integer("max_batch")},
      f.text("variant"));
}

}  // namespace caulk::python
