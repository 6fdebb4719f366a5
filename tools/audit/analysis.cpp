#include "audit/analysis.hpp"

#include <dirent.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <span>

#include "audit/files.hpp"
#include "audit/growth.hpp"
#include "audit/record.hpp"
#include "audit/symbols.hpp"

namespace caulk::audit {
namespace {

constexpr std::uint64_t kLeastSteps = 16, kLeastCallsForHeap = 256;
constexpr std::size_t kKeptHeapSitesListed = 10, kLeastPaths = 16;

// The program may have written over its record, so nothing in one is trusted.
struct Damaged : std::exception {};

std::string outermost_function_in_first_file(const std::vector<Frame>& stack) {
  std::string function;
  for (const Frame& frame : stack) {
    if (frame.binary == stack.front().binary) function = frame.function;
  }
  return function.empty() ? "an unnamed function" : function;
}

// XLA keeps a plan for each distinct product, even one that it only tried out while compiling. No run can
// tell those from a rare leak.
bool is_a_known_cache(const std::vector<Frame>& stack) {
  return std::ranges::any_of(stack, [](const Frame& frame) {
    return frame.function.starts_with("stream_executor::gpu::BlasLt::GetOrCreateMatmulPlan");
  });
}

struct Source {
  record::Site site{};
  std::vector<Survivor> survivors;
};
using Place = std::vector<const Source*>;
using Line = std::array<std::uint32_t, 5>;

class Record {
 public:
  Record(std::string bytes, Symbols& symbols)
      : bytes_(std::move(bytes)), symbols_(symbols), header_(at<record::Header>(0)) {
    if (header_.format != record::kFormat) throw Damaged();
  }

  void add_to(Report& report) {
    const std::string process = "process " + std::to_string(header_.pid);
    report.processes.push_back({header_.pid, text(header_.executable), header_.now[record::kSteps]});
    if (header_.ran_out)
      report.gaps.push_back(process + " ran out of room to count in, and was watched no further");
    if (header_.missed_calls) report.gaps.push_back(process + " has calls that could not be redirected");
    for (int i = 0; i < kLibraryCount; ++i) {
      if (report.libraries[i].path.empty()) report.libraries[i].path = text(header_.libraries[i].path);
      report.libraries[i].calls += header_.libraries[i].calls;
      if (is_linked_statically(static_cast<Library>(i))) {
        report.gaps.push_back(text(header_.executable) + " has " + kLibraries[i].name +
                              " linked in statically");
      }
    }
    for (std::size_t i = 0; i < std::size(kUntabled); ++i) {
      if (header_.called_untabled[i])
        report.gaps.push_back(process + " called " + kUntabled[i].name +
                              ", whose objects caulk does not know");
    }
    if (header_.missed_inheritance)
      report.gaps.push_back(process +
                            " was forked amid another thread's call, and what it inherited was not followed");
    for (const record::Ref misuse : refs<record::Misuse>(header_.misuses))
      report.findings.push_back(entry_of(at<record::Misuse>(misuse)));
    add_sites(report);
  }

 private:
  template <class T>
  [[nodiscard]] T at(std::size_t ref) const {
    if (ref + sizeof(T) > bytes_.size()) throw Damaged();
    T item;
    std::memcpy(&item, bytes_.data() + ref, sizeof item);
    return item;
  }

  [[nodiscard]] std::string text(record::Ref ref) const {
    if (ref >= bytes_.size()) throw Damaged();
    return ref == 0 ? "" : bytes_.c_str() + ref;
  }

  // Oldest first.
  template <class T>
  [[nodiscard]] std::vector<record::Ref> refs(record::Ref ref) const {
    std::vector<record::Ref> found;
    for (; ref != 0; ref = at<T>(ref).next) {
      found.push_back(ref);
      if (at<T>(ref).next >= ref) throw Damaged();
    }
    std::ranges::reverse(found);
    return found;
  }

  std::vector<Frame> frames(std::size_t ref) {
    std::vector<Frame> frames;
    for (; ref != 0 && at<record::Frame>(ref).file != 0; ref += sizeof(record::Frame)) {
      const auto [file, function, position] = at<record::Frame>(ref);
      if (function != 0) {
        frames.push_back({text(function), text(file), position});
      } else {
        for (const Frame& frame : symbols_.frames_at(text(file), position)) frames.push_back(frame);
      }
    }
    return frames;
  }

  Event event(record::Ref call, record::Stack stack) {
    return {text(call), frames(stack.native), frames(stack.python)};
  }

  Entry entry_of(Kind kind, const record::Site& site) {
    if (site.library >= kLibraryCount) throw Damaged();
    Entry entry{.kind = kind,
                .pid = header_.pid,
                .type = text(site.type),
                .library = kLibraries[site.library].name,
                .inside = text(site.inside),
                .created = event(site.call, site.stack),
                .count = site.live,
                .bytes = site.live_bytes};
    if (const LibraryName* vendor = unannounced_vendor_of(site)) {
      entry.library = vendor->name;
      entry.inside = outermost_function_in_first_file(entry.created.stack);
    }
    return entry;
  }

  Entry entry_of(const record::Misuse& misuse) {
    const Kind kind = misuse.is_destroy ? Kind::kDoubleDestroy : Kind::kUseAfterDestroy;
    Entry entry = entry_of(kind, at<record::Site>(misuse.site));
    entry.destroyed = event(misuse.destroy_call, misuse.destroy_stack);
    entry.misused = event(misuse.call, misuse.stack);
    entry.holder = text(misuse.holder);
    entry.count = misuse.count;
    return entry;
  }

  [[nodiscard]] bool is_linked_statically(Library library) const {
    return is_vendor(library) && header_.libraries[library].calls == 0 &&
           symbols_.defines(text(header_.executable), kLibraries[library].function);
  }

  // Starting up can take most of a program's requests to the heap, but few of its calls.
  [[nodiscard]] record::Clock clock_for(const record::Site& site) const {
    using enum record::Clock;
    if (header_.now[kSteps] >= kLeastSteps) return kSteps;
    const bool calls_keep_time = header_.now[kCalls] >= kLeastCallsForHeap &&
                                 header_.last_call[kCallsAndMallocs] >= header_.now[kCallsAndMallocs] / 2;
    return site.nature != Nature::kHeap || calls_keep_time ? kCalls : kCallsAndMallocs;
  }

  // The vendor in whose own file a request was made, outside any function that the watcher knows: in a later
  // release's function, say, or on a thread of the library's.
  [[nodiscard]] const LibraryName* unannounced_vendor_of(const record::Site& site) const {
    if (site.inside != 0 || site.stack.native == 0) return nullptr;
    const std::string path = text(at<record::Frame>(site.stack.native).file);
    for (const LibraryName& library : std::span(kLibraries, kCuda)) {
      if (path.substr(path.rfind('/') + 1).starts_with(library.file)) return &library;
    }
    return nullptr;
  }

  // In a short run, what libc keeps for itself as it starts would take up most of the time.
  [[nodiscard]] bool is_libcs_start(const record::Site& site, const record::Date& date) const {
    constexpr std::uint64_t kRequestsOfAStart = 1024;
    const auto is_in_libc = [&](std::size_t frame) {
      return text(at<record::Frame>(site.stack.native + frame * sizeof(record::Frame)).file)
          .ends_with("/libc.so.6");
    };
    return site.nature == Nature::kHeap && site.stack.native != 0 && date.moment[record::kSteps] == 0 &&
           date.moment[record::kCallsAndMallocs] <= kRequestsOfAStart && is_in_libc(0) && is_in_libc(1);
  }

  // Oldest first. As in the watcher, a library's own handles and descriptors are not counted.
  [[nodiscard]] std::map<record::Ref, Source> sources() const {
    std::map<record::Ref, Source> all;
    for (const record::Ref ref : refs<record::Site>(header_.sites)) {
      const auto site = at<record::Site>(ref);
      if (!is_vendor(site.library) || unannounced_vendor_of(site) == nullptr) all[ref].site = site;
    }
    for (const record::Ref ref : refs<record::Lives>(header_.lives)) {
      for (const record::Life& life : at<record::Lives>(ref).at) {
        const auto found = all.find(life.site);
        if (found == all.end()) continue;
        const record::Clock clock = clock_for(found->second.site);
        const std::uint64_t date = life.date.moment[clock], end = header_.now[clock];
        if (date > end) throw Damaged();
        if (clock == record::kSteps && (date == 0 || date == end)) continue;
        if (is_libcs_start(found->second.site, life.date)) continue;
        found->second.survivors.push_back({date, life.date.moment[record::kCalls], life.last_use,
                                           life.date.most_alive, life.date.follows_eviction});
      }
    }
    return all;
  }

  [[nodiscard]] bool is_vendor_allocation(const record::Site& site) const {
    const bool is_vendors =
        (site.inside != 0 && is_vendor(site.library)) || unannounced_vendor_of(site) != nullptr;
    return is_vendors && text(site.type) == "device memory";
  }

  Entry vendor_allocation_at(const record::Site& site) {
    Entry entry = entry_of(Kind::kVendorAllocation, site);
    entry.count = site.made;
    entry.bytes = site.made_bytes;
    entry.failed_count = site.failed;
    entry.failed_bytes = site.failed_bytes;
    return entry;
  }

  [[nodiscard]] Judgement judgement_of(const Place& place) const {
    const record::Site& site = place.front()->site;
    Remains remains{site.nature, {}, header_.now[clock_for(site)]};
    if (unannounced_vendor_of(site) != nullptr && site.nature != Nature::kHeap)
      remains.nature = Nature::kOpaque;
    for (const Source* source : place) {
      remains.survivors.insert(remains.survivors.end(), source->survivors.begin(), source->survivors.end());
    }
    return judge(std::move(remains));
  }

  // The stack is that of the site with the most objects.
  Entry growth_at(const Place& place, const Judgement& judgement) {
    const record::Site& site =
        std::ranges::max(place, {}, [](const Source* s) { return s->site.live; })->site;
    Entry entry = entry_of(Kind::kGrowth, site);
    entry.count = entry.bytes = 0;
    for (const Source* source : place) {
      entry.count += source->site.live;
      entry.bytes += source->site.live_bytes;
    }
    entry.per_step = clock_for(site) == record::kSteps ? judgement.per_tick : 0;
    entry.advice = judgement.advice;
    return entry;
  }

  // The innermost frame of each kind, which is the same by whatever path it was reached.
  [[nodiscard]] Line line_of(const record::Site& site) const {
    const auto native = site.stack.native != 0 ? at<record::Frame>(site.stack.native) : record::Frame{};
    const auto python = site.stack.python != 0 ? at<record::Frame>(site.stack.python) : record::Frame{};
    return {site.call, native.file, native.position, python.file, python.position};
  }

  void add_sites(Report& report) {
    const std::map all = sources();
    std::map<record::Ref, std::size_t> numbers;
    std::vector<Place> places;
    for (const auto& [ref, source] : all) {
      if (is_vendor_allocation(source.site))
        report.vendor_allocations.push_back(vendor_allocation_at(source.site));
      if (source.site.live == 0) continue;
      const auto [number, is_new] = numbers.try_emplace(source.site.place, places.size());
      (is_new ? places.emplace_back() : places[number->second]).push_back(&source);
    }

    // A line can leak by many paths, of which each leaks too little to tell.
    std::map<Line, Place> lines;
    std::vector<std::pair<const Place*, Judgement>> others;
    for (const Place& place : places) {
      const Judgement judgement = judgement_of(place);
      if (judgement.outcome == Judgement::kLeak) {
        report.findings.push_back(growth_at(place, judgement));
        continue;
      }
      others.emplace_back(&place, judgement);
      if (place.front()->site.nature != Nature::kDescribing || judgement.is_reused) continue;
      Place& line = lines[line_of(place.front()->site)];
      line.insert(line.end(), place.begin(), place.end());
    }
    for (auto& [line, place] : lines) {
      const Judgement judgement = judgement_of(place);
      judgement.outcome == Judgement::kLeak&& place.size() >= kLeastPaths
          ? report.findings.push_back(growth_at(place, judgement))
          : place.clear();
    }
    Place kept;
    for (const auto& [place, judgement] : others) {
      if (!judgement.is_reused && !lines[line_of(place->front()->site)].empty()) continue;
      if (judgement.outcome == Judgement::kUndecided) {
        Entry entry = growth_at(*place, judgement);
        if (!is_a_known_cache(entry.created.stack)) {
          report.undecided.push_back(std::move(entry));
          continue;
        }
      }
      kept.insert(kept.end(), place->begin(), place->end());
    }
    add_kept(kept, report);
  }

  void add_kept(Place kept, Report& report) {
    const auto on_heap =
        std::ranges::stable_partition(kept, [](const Source* s) { return s->site.nature != Nature::kHeap; });
    std::ranges::stable_sort(on_heap, std::greater(), [](const Source* s) { return s->site.live_bytes; });
    kept.resize(kept.size() - on_heap.size() + std::min(on_heap.size(), kKeptHeapSitesListed));
    for (const Source* source : kept) report.kept.push_back(entry_of(Kind::kKept, source->site));
  }

  std::string bytes_;
  Symbols& symbols_;
  record::Header header_;
};

}  // namespace

void analyse(const std::string& folder, Report& report) {
  for (const LibraryName& library : kLibraries) report.libraries.push_back({library.name});
  const Guard<DIR*, closedir> files(opendir(folder.c_str()));
  check(static_cast<bool>(files), "cannot read " + folder);
  Symbols symbols;
  while (const dirent* file = readdir(files.get())) {
    if (std::strchr(file->d_name, '.') != nullptr) continue;
    try {
      Record(read_file(folder + '/' + file->d_name, record::kMostBytes), symbols).add_to(report);
    } catch (const Damaged&) {
      report.gaps.emplace_back("a process left a damaged record, or had no room for one");
    }
  }
  std::erase_if(report.libraries,
                [](const LibrarySeen& seen) { return seen.path.empty() && seen.calls == 0; });
}

}  // namespace caulk::audit
