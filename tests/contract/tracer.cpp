// CUPTI sees every call to the driver: caulk's runtime's, and cuBLASLt's too.
#include "contract/tracer.hpp"

#include <cupti.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string_view>

#include "contract/ledger.hpp"

namespace caulk::test {
namespace {

enum class Effect : std::uint8_t { kNone, kAllocates, kCreates, kReleases, kWaits };

std::array<Effect, CUPTI_DRIVER_TRACE_CBID_SIZE> effects;

// By name, so that a newer driver's forms of a call count too.
Effect effect_of(std::string_view name) {
  const auto has = [&](std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts, [&](std::string_view part) { return name.find(part) != name.npos; });
  };
  if (has({"cuMemAlloc", "cuMemHostAlloc", "cuMemCreate"})) return Effect::kAllocates;
  if (has({"cuStreamCreate", "cuEventCreate"})) return Effect::kCreates;
  if (has({"cuMemFree", "cuMemRelease", "cuStreamDestroy", "cuEventDestroy"})) return Effect::kReleases;
  const bool blocks = has({"cuMemcpy", "cuMemset"}) && !has({"Async"});
  return blocks || has({"Synchronize", "StreamQuery", "EventQuery"}) ? Effect::kWaits : Effect::kNone;
}

void note(void* /*user*/, CUpti_CallbackDomain /*domain*/, CUpti_CallbackId id, const void* data) {
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  if (call.callbackSite != CUPTI_API_EXIT) return;
  if (effects[id] == Effect::kWaits) ++device_ledger.waits;
  if (effects[id] == Effect::kAllocates) ++device_ledger.allocations;
  if (effects[id] == Effect::kWaits || *static_cast<CUresult*>(call.functionReturnValue) != CUDA_SUCCESS)
    return;
  device_ledger.live += effects[id] == Effect::kReleases ? -1 : 1;
}

}  // namespace

std::shared_ptr<void> trace_driver() {
  CUpti_SubscriberHandle subscriber = nullptr;
  if (cuptiSubscribe(&subscriber, note, nullptr) != CUPTI_SUCCESS) return nullptr;
  for (CUpti_CallbackId id = 1; id < effects.size(); ++id) {
    const char* name = nullptr;
    if (cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &name) != CUPTI_SUCCESS) continue;
    effects[id] = effect_of(name);
    if (effects[id] != Effect::kNone) cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
  }
  return std::shared_ptr<CUpti_Subscriber_st>(subscriber, cuptiUnsubscribe);
}

}  // namespace caulk::test
