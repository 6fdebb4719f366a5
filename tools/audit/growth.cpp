#include "audit/growth.hpp"

#include <algorithm>
#include <limits>
#include <ranges>
#include <utility>

namespace caulk::audit {
namespace {

using std::uint64_t;

constexpr uint64_t kNever = std::numeric_limits<uint64_t>::max();
constexpr uint64_t kOccasionsOfALeak = 8;

constexpr std::string_view kRunLonger =
    "Run it at least twice as long: a cache levels off, and a leak goes on.";
constexpr std::string_view kRepeat =
    "Repeat the work that makes them ten times or more: a leak grows each time.";
constexpr std::string_view kMark =
    "Mark the program's steps, or lengthen the phase that makes them: a leak grows with it.";
constexpr std::string_view kTidy =
    "Destroy them before the exit, or run it longer: about as many have come and gone before.";

// From how many objects, each made at another time and none seen in use again, a place is in doubt, and is a
// leak, however early it stopped.
struct Bounds {
  uint64_t doubt, leak;
};

Bounds bounds_of(Nature nature) {
  switch (nature) {
    case Nature::kDescribing: return {3, 32};
    case Nature::kPooled: return {16, 256};
    case Nature::kOpaque: return {256, 4096};
    case Nature::kHeap: break;
  }
  return {kNever, kNever};
}

class Dates {
 public:
  // `others` is how many more the place has.
  explicit Dates(Remains remains, uint64_t others = 0) : r_(std::move(remains)), others_(others) {
    std::ranges::sort(r_.survivors, {}, [](const Survivor& s) { return std::pair(s.date, s.date_in_calls); });
  }

  [[nodiscard]] Judgement judge() const {
    if (!is_reused()) return judge_by_time();
    // A cache that evicts is full, so what it gains after that is judged alone.
    Remains excess = r_;
    const uint64_t others =
        std::erase_if(excess.survivors, [](const Survivor& s) { return !s.follows_eviction; });
    if (excess.survivors.size() >= kOccasionsOfALeak) {
      const Judgement judgement = Dates(std::move(excess), others).judge_by_time();
      if (judgement.outcome == Judgement::kLeak) return judgement;
    }
    Judgement judgement = has_levelled_off() ? Judgement{} : undecided(kRunLonger);
    judgement.is_reused = true;
    return judgement;
  }

 private:
  [[nodiscard]] Judgement judge_by_time() const {
    const Bounds bounds = bounds_of(r_.nature);
    const uint64_t times = occasions(0);
    const bool is_late = goes_on_late();
    if (!is_late && times < bounds.doubt) return {};
    if (occasions(span() / 32) < 3 && has_served()) return {};
    const bool is_a_net_gain = count() / 2 + others_ >= r_.survivors.front().most_alive;
    if (!is_a_net_gain) return undecided(kTidy);
    const bool is_rare = occasions(span() / 32) < kOccasionsOfALeak;
    if (times >= bounds.leak && !(is_rare && has_served())) return leak();
    if (is_rare) return undecided(kRepeat);
    if (!is_late) return undecided(kMark);
    if (!is_steady()) return undecided(kRunLonger);
    // Of the other natures, what has stopped may be a full cache, and a last moment's work may be a pool.
    const uint64_t longest_pause =
        r_.nature == Nature::kHeap ? span() / 4 : std::max(span() / 32, 4 * span() / times);
    const bool lasts = quiet() <= longest_pause && (span() >= r_.end / 8 || times >= 32);
    return r_.nature == Nature::kDescribing || lasts ? leak() : undecided(kRunLonger);
  }

  [[nodiscard]] uint64_t count() const { return r_.survivors.size(); }
  [[nodiscard]] uint64_t first() const { return r_.survivors.front().date; }
  [[nodiscard]] uint64_t last() const { return r_.survivors.back().date; }
  [[nodiscard]] uint64_t span() const { return last() - first(); }
  [[nodiscard]] uint64_t quiet() const { return r_.end - last(); }
  [[nodiscard]] uint64_t life() const { return r_.end - first(); }

  [[nodiscard]] uint64_t count_after(uint64_t date) const {
    return r_.survivors.end() - std::ranges::upper_bound(r_.survivors, date, {}, &Survivor::date);
  }

  // Those within `width` of an occasion's first belong to it.
  [[nodiscard]] uint64_t occasions(uint64_t width) const {
    uint64_t found = 0;
    for (uint64_t left = count(); left > 0; ++found)
      left = count_after(r_.survivors[count() - left].date + width);
    return found;
  }

  // Whether the older half is still used once most of the rest exist. A pool may keep most of itself idle.
  [[nodiscard]] bool is_reused() const {
    if (!uses_are_seen()) return false;
    const uint64_t mostly_full = r_.survivors[count() * 3 / 4].date_in_calls;
    const uint64_t reused =
        std::ranges::count_if(r_.survivors | std::views::take(count() / 2),
                              [&](const Survivor& s) { return s.last_use > mostly_full; });
    return 100 * reused >= count();
  }

  // Whether some stayed in use for long, as those do that training makes before evaluation makes its own.
  [[nodiscard]] bool has_served() const {
    if (!uses_are_seen()) return true;
    const uint64_t between = r_.survivors.back().date_in_calls - r_.survivors.front().date_in_calls;
    const uint64_t served = std::ranges::count_if(
        r_.survivors, [&](const Survivor& s) { return s.last_use > s.date_in_calls + between / 16; });
    return 4 * served >= count();
  }

  [[nodiscard]] bool uses_are_seen() const {
    return r_.nature == Nature::kDescribing || r_.nature == Nature::kPooled;
  }

  // A pool that has filled still takes the odd object later, and the heap has many such pools.
  [[nodiscard]] bool goes_on_late() const {
    const uint64_t late = count_after(first() + life() / 4);
    if (r_.nature == Nature::kHeap)
      return late >= 6 && quiet() <= span() && span() >= r_.end / 8 && !is_a_table();
    return late >= 2 && 5 * span() >= 2 * life();
  }

  // A few blocks that are made in a row, before other work, can be much of a short program's calls.
  [[nodiscard]] bool is_a_table() const {
    const uint64_t calls = r_.survivors.back().date_in_calls - r_.survivors.front().date_in_calls;
    return count() < 32 && calls < count() && quiet() > span() / 4;
  }

  // It has, if the time since the last is long beside both its life and its last intervals.
  [[nodiscard]] bool has_levelled_off() const {
    const uint64_t intervals = std::min<uint64_t>(count() - 1, 4);
    const uint64_t interval = (last() - r_.survivors[count() - 1 - intervals].date) / intervals;
    return count_after(first() + life() / 2) < 2 || quiet() >= std::max(life() / 8, 8 * interval);
  }

  // A cache gains ever more slowly as it fills.
  [[nodiscard]] bool is_steady() const {
    const uint64_t last_third = count_after(first() + span() * 2 / 3);
    const uint64_t middle_third = count_after(first() + span() / 3) - last_third;
    const uint64_t first_third = count() - middle_third - last_third;
    const bool may_be_a_cache = r_.nature == Nature::kOpaque && 3 * last_third < first_third;
    return last_third >= 3 && 2 * last_third >= middle_third && !may_be_a_cache;
  }

  [[nodiscard]] Judgement leak() const {
    return {.outcome = Judgement::kLeak,
            .per_tick = static_cast<double>(count_after(first())) / static_cast<double>(span())};
  }
  static Judgement undecided(std::string_view advice) { return {Judgement::kUndecided, advice}; }

  Remains r_;
  uint64_t others_;
};

}  // namespace

Judgement judge(Remains remains) {
  return remains.survivors.size() < 3 ? Judgement{} : Dates(std::move(remains)).judge();
}

}  // namespace caulk::audit
