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
constexpr std::size_t kKeptHeapSitesListed = 10;

// The program may have written over its record, so nothing in one is trusted.
struct Damaged : std::exception {};

std::string outermost_function_in_first_file(const std::vector<Frame>& stack) {
  std::string function;
  for (const Frame& frame : stack) {
    if (frame.binary == stack.front().binary) function = frame.function;
  }
  return function.empty() ? "an unnamed function" : function;
}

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
    for (const record::Misuse& misuse : list<record::Misuse>(header_.misuses)) {
      report.findings.push_back(entry_of(misuse));
    }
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
  [[nodiscard]] std::vector<T> list(record::Ref ref) const {
    std::vector<T> items;
    for (; ref != 0; ref = items.back().next) {
      items.push_back(at<T>(ref));
      if (items.back().next >= ref) throw Damaged();
    }
    std::reverse(items.begin(), items.end());
    return items;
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
    return !site.is_heap || calls_keep_time ? kCalls : kCallsAndMallocs;
  }

  [[nodiscard]] Timeline timeline_of(const record::Site& site) const {
    record::History history = site.history != 0 ? at<record::History>(site.history) : site.first_history();
    if (!std::ranges::all_of(history.by, &Timeline::is_valid)) throw Damaged();
    history.advance(header_.now, site.live);
    return history.by[clock_for(site)];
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

  // As in the watcher, a library's own handles and descriptors are not counted.
  [[nodiscard]] std::vector<record::Site> counted_sites() const {
    std::vector sites = list<record::Site>(header_.sites);
    std::erase_if(sites, [&](const record::Site& site) {
      return is_vendor(site.library) && unannounced_vendor_of(site) != nullptr;
    });
    return sites;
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

  // What was tidied up at exit still counts.
  Entry growth_at(const record::Site& site, const Timeline& timeline) {
    Entry entry = entry_of(Kind::kGrowth, site);
    if (const std::uint32_t last = timeline.floor(timeline.periods() - 1); last > site.live) {
      entry.count = last;
      entry.bytes = site.made_bytes / std::max<std::uint64_t>(site.made, 1) * last;
    }
    if (clock_for(site) == record::kSteps)
      entry.per_step = Curve(timeline).slope() / timeline.period_length();
    return entry;
  }

  void add_sites(Report& report) {
    const std::vector sites = counted_sites();
    std::map<record::Ref, Curve> totals;
    for (const record::Site& site : sites) {
      if (!site.is_heap) totals[site.type].add(timeline_of(site));
    }

    std::multimap<std::uint64_t, const record::Site*, std::greater<>> kept_on_heap;
    for (const record::Site& site : sites) {
      if (is_vendor_allocation(site)) report.vendor_allocations.push_back(vendor_allocation_at(site));
      const Timeline timeline = timeline_of(site);
      const Curve curve(timeline);
      // The heap's total is too restless to excuse anything.
      if (curve.grows() && (site.is_heap || !curve.displaces_others_in(totals[site.type]))) {
        report.findings.push_back(growth_at(site, timeline));
      } else if (site.live != 0 && site.is_heap) {
        kept_on_heap.emplace(site.live_bytes, &site);
        if (kept_on_heap.size() > kKeptHeapSitesListed) kept_on_heap.erase(std::prev(kept_on_heap.end()));
      } else if (site.live != 0) {
        report.kept.push_back(entry_of(Kind::kKept, site));
      }
    }
    for (const auto& [bytes, site] : kept_on_heap) report.kept.push_back(entry_of(Kind::kKept, *site));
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
