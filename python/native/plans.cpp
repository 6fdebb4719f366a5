#include "plans.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <map>
#include <mutex>
#include <string>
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

// A description's bytes are its key, so it must have no padding. The compiler cannot tell that of one with
// doubles.
static_assert(std::has_unique_object_representations_v<caulk_cholesky_desc>);
static_assert(std::has_unique_object_representations_v<caulk_gemm_desc>);
static_assert(sizeof(caulk_rnn_desc) == 12 * sizeof(std::int64_t) + 12 * sizeof(std::int32_t));

template <class Plan, class Desc>
class PlanCache {
 public:
  std::shared_ptr<const Plan> find(Site site, Desc desc, std::string_view variant) {
    const Key key{key_of(site), std::bit_cast<Words>(desc), variant};
    std::unique_lock lock(mutex_);
    auto found = entries_.find(key);
    if (found == entries_.end()) {
      lock.unlock();
      desc.variant = variant.empty() ? nullptr : std::get<std::string>(key).c_str();
      auto plan = std::make_shared<const Plan>(immortal<Contexts>().at(site), desc);
      lock.lock();
      if (entries_.size() >= kKeptPlans) {
        entries_.erase(
            std::ranges::min_element(entries_, {}, [](const auto& e) { return e.second.last_use; }));
      }
      found = entries_.try_emplace(key, Entry{std::move(plan)}).first;
    }
    found->second.last_use = ++uses_;
    return found->second.plan;
  }

  std::size_t size() {
    const std::scoped_lock lock(mutex_);
    return entries_.size();
  }

 private:
  using Words = std::array<std::uint64_t, sizeof(Desc) / sizeof(std::uint64_t)>;
  using Key = std::tuple<SiteKey, Words, std::string>;
  struct Entry {
    std::shared_ptr<const Plan> plan;
    std::uint64_t last_use = 0;
  };

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
  std::uint64_t uses_ = 0;
};

auto& networks = immortal<PlanCache<RnnPlan, caulk_rnn_desc>>();
auto& factorisations = immortal<PlanCache<CholeskyPlan, caulk_cholesky_desc>>();
auto& products = immortal<PlanCache<GemmPlan, caulk_gemm_desc>>();

}  // namespace

std::size_t count_plans() { return networks.size() + factorisations.size() + products.size(); }

std::shared_ptr<const RnnPlan> find_plan(Site site, const caulk_rnn_desc& desc, std::string_view variant) {
  return networks.find(site, desc, variant);
}

std::shared_ptr<const CholeskyPlan> find_plan(Site site, const caulk_cholesky_desc& desc,
                                              std::string_view variant) {
  return factorisations.find(site, desc, variant);
}

std::shared_ptr<const GemmPlan> find_plan(Site site, caulk_gemm_desc desc, std::string_view variant) {
  // A batch that shares B is one tall product, if its other matrices lie end to end.
  const auto is_stacked = [&](const caulk_gemm_matrix& x) {
    return x.batch_stride == desc.m * x.leading_dimension;
  };
  if (desc.batch > 1 && desc.transpose_a == CAULK_NO_TRANSPOSE && desc.b.batch_stride == 0 &&
      desc.bias_batch_stride == 0 && is_stacked(desc.a) && is_stacked(desc.c)) {
    desc.m *= std::exchange(desc.batch, 1);
  }
  desc.d = {desc.n, desc.m * desc.n};
  return products.find(site, desc, variant);
}

std::int64_t planned_size(std::int64_t size) {
  const int dropped_bits =
      std::max(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(size))) - 4, 0);
  return size == 0 ? 1 : (((size - 1) >> dropped_bits) + 1) << dropped_bits;
}

}  // namespace caulk::python
