// Count each index of the first array up from its first byte, and each of the second down from its last. The
// arrays share a byte just where the strides, times some such indices, add up to the distance between those
// two bytes.
#include "ops/overlap.hpp"

#include <algorithm>
#include <functional>
#include <span>

namespace caulk {
namespace {

struct Term {
  int64_t stride, most_times;
};

int64_t reach(std::span<const Term> terms) {
  int64_t sum = 0;
  for (const Term& term : terms) sum = checked_sum(sum, checked_product(term.stride, term.most_times));
  return sum;
}

// The terms descend by stride, and the last has a stride of 1. Nested axes leave two choices a term at most.
bool may_add_up(std::span<const Term> terms, int64_t target, int64_t& tries_left) {
  const auto [stride, most_times] = terms.front();
  if (terms.size() == 1) return target <= most_times;
  const std::span rest = terms.subspan(1);
  const int64_t least = ceil_div(std::max<int64_t>(target - reach(rest), 0), stride);
  for (int64_t times = least; times <= std::min(most_times, target / stride); ++times) {
    --tries_left;
    if (tries_left < 0 || may_add_up(rest, target - times * stride, tries_left)) return true;
  }
  return false;
}

std::uintptr_t first_byte(const Footprint& array) { return reinterpret_cast<std::uintptr_t>(array.data); }

std::uintptr_t last_byte(const Footprint& array) {
  std::uintptr_t last = first_byte(array) + array.line_bytes - 1;
  for (const auto [count, stride] : array.repeats) last += (count - 1) * stride;
  return last;
}

}  // namespace

bool may_overlap(const Footprint& one, const Footprint& other) {
  if (last_byte(one) < first_byte(other) || last_byte(other) < first_byte(one)) return false;
  std::array<Term, 7> terms{Term{1, checked_sum(one.line_bytes - 1, other.line_bytes - 1)}};
  auto* end = terms.begin() + 1;
  for (const auto [count, stride] : {one.repeats[0], one.repeats[1], one.repeats[2], other.repeats[0],
                                     other.repeats[1], other.repeats[2]}) {
    if (count == 1 || stride == 0) continue;
    Term* alike = std::ranges::find(terms.begin(), end, stride, &Term::stride);
    if (alike == end) *end++ = {stride, 0};
    alike->most_times = checked_sum(alike->most_times, count - 1);
  }
  std::ranges::sort(terms, std::greater(), &Term::stride);
  const auto distance = static_cast<int64_t>(last_byte(other) - first_byte(one));
  int64_t tries_left = int64_t{1} << 20;
  return distance < 0 || may_add_up({terms.begin(), end}, distance, tries_left);
}

}  // namespace caulk
