#include "audit/analysis.hpp"

#include <dirent.h>

#include <cstring>
#include <map>

#include "audit/files.hpp"
#include "audit/growth.hpp"
#include "audit/record.hpp"
#include "audit/symbols.hpp"

namespace caulk::audit {
namespace {

constexpr std::uint64_t kLeastSteps = 16;
constexpr std::size_t kKeptHeapSitesListed = 10;

// The program may have written over its record, so nothing in one is trusted.
struct Damaged : std::exception {};

class Record {
 public:
  Record(std::string bytes, Symbols& symbols)
      : bytes_(std::move(bytes)), symbols_(symbols), header_(at<record::Header>(0)) {
    if (header_.format != record::kFormat) throw Damaged();
  }

  void add_to(Report& report) {
    const std::string process = "process " + std::to_string(header_.pid);
    report.processes.push_back({header_.pid, text(header_.executable), header_.clocks.steps});
    if (header_.ran_out)
      report.gaps.push_back(process + " ran out of room to count in, and was watched no further");
    if (header_.missed_calls) report.gaps.push_back(process + " has calls that could not be redirected");
    for (int i = 0; i < kLibraryCount; ++i) {
      if (report.libraries[i].path.empty()) report.libraries[i].path = text(header_.libraries[i].path);
      report.libraries[i].calls += header_.libraries[i].calls;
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
    return {.kind = kind,
            .pid = header_.pid,
            .type = text(site.type),
            .library = kLibraries[site.library].name,
            .inside = text(site.inside),
            .created = event(site.call, site.stack),
            .count = site.live,
            .bytes = site.live_bytes};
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

  [[nodiscard]] bool has_steps() const { return header_.clocks.steps >= kLeastSteps; }
  [[nodiscard]] Timeline timeline_of(const record::Site& site) const {
    record::History history = site.history != 0 ? at<record::History>(site.history) : site.first_history();
    if (!history.by_call.is_valid() || !history.by_step.is_valid()) throw Damaged();
    history.advance(site.now(header_.clocks), site.live);
    return has_steps() ? history.by_step : history.by_call;
  }

  void add_sites(Report& report) {
    const std::vector sites = list<record::Site>(header_.sites);
    std::map<record::Ref, Curve> totals;
    for (const record::Site& site : sites) {
      if (!site.is_heap) totals[site.type].add(timeline_of(site));
    }

    std::multimap<std::uint64_t, const record::Site*, std::greater<>> kept_on_heap;
    for (const record::Site& site : sites) {
      if (site.inside != 0 && is_vendor(site.library) && text(site.type) == "device memory") {
        Entry& entry = report.vendor_allocations.emplace_back(entry_of(Kind::kVendorAllocation, site));
        entry.count = site.made;
        entry.bytes = site.made_bytes;
        entry.failed_count = site.failed;
        entry.failed_bytes = site.failed_bytes;
      }
      const Timeline timeline = timeline_of(site);
      Curve curve;
      curve.add(timeline);
      // The heap's total is too restless to excuse anything.
      if (curve.grows() && (site.is_heap || !curve.displaces_others_in(totals[site.type]))) {
        Entry& entry = report.findings.emplace_back(entry_of(Kind::kGrowth, site));
        entry.count = std::max(site.live, timeline.floor(timeline.periods() - 1));
        entry.bytes = entry.count == site.live
                          ? site.live_bytes
                          : site.made_bytes / std::max<std::uint64_t>(site.made, 1) * entry.count;
        entry.rate = curve.slope() / timeline.period_length();
        entry.rate_is_by_step = has_steps();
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
