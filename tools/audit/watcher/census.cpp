#include "audit/watcher/census.hpp"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace caulk::audit {
namespace {

// An object is old once so many more of its type have been made, and a place with fewer shares no cache.
constexpr std::uint32_t kObjectsOfACache = 16;

}  // namespace

record::Site Census::enrol(record::Site site, std::uint64_t place) {
  if (of_places_[place] == 0) of_places_[place] = record_.add(OfPlace{});
  if (of_types_[site.type] == 0) of_types_[site.type] = record_.add(OfType{});
  site.place = of_places_[place];
  site.of_type = of_types_[site.type];
  return site;
}

Block Census::add(record::Ref site_ref, std::uint64_t bytes) {
  const record::Ref life = new_life();
  auto& site = record_.at<record::Site>(site_ref);
  auto& place = record_.at<OfPlace>(site.place);
  auto& type = record_.at<OfType>(site.of_type);
  record_.at<record::Life>(life) = {site_ref, date_for(place, type), 0};
  place.most_alive = std::max(place.most_alive, ++place.alive);
  ++site.live;
  ++site.made;
  site.live_bytes += bytes;
  site.made_bytes += bytes;
  return {site_ref, bytes, life, ++type.made};
}

void Census::strike_off(Block block) {
  if (block.life == 0) return;
  auto& site = record_.at<record::Site>(block.site);
  --record_.at<OfPlace>(site.place).alive;
  --site.live;
  site.live_bytes -= block.bytes;
  record_.at<record::Life>(block.life).site = 0;
  unused_.push_back(block.life);
}

void Census::remove(Block block) {
  if (block.life == 0) return;
  strike_off(block);
  const auto& site = record_.at<record::Site>(block.site);
  auto& place = record_.at<OfPlace>(site.place);
  const std::optional spare = std::exchange(place.vacancy, record_.at<record::Life>(block.life).date);
  // The heap's total is too restless to excuse anything.
  auto& type = record_.at<OfType>(site.of_type);
  if (site.nature == Nature::kHeap || type.made - block.number < kObjectsOfACache) return;
  place.has_evicted = true;
  if (!spare) return;
  if (type.count < type.vacancies.size()) type.vacancies[type.count] = *spare;
  ++type.count;
}

record::Date Census::date_for(OfPlace& place, OfType& type) {
  if (type.count > type.vacancies.size()) type.count = 0;
  if (const std::optional own = std::exchange(place.vacancy, std::nullopt)) return *own;
  if (type.count != 0 && place.alive >= kObjectsOfACache) return type.vacancies[--type.count];
  return {record_.header().now, place.most_alive, place.has_evicted};
}

record::Ref Census::new_life() {
  if (unused_.empty()) {
    const record::Lives none{};
    const record::Ref first = record_.link(record_.header().lives, none) + offsetof(record::Lives, at);
    for (std::size_t i = 0; i < none.at.size(); ++i) unused_.push_back(first + i * sizeof(record::Life));
  }
  const record::Ref life = unused_.back();
  unused_.pop_back();
  return life;
}

}  // namespace caulk::audit
