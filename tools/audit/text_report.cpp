// The report for people. It is short: the JSON has every entry and every frame.
#include <algorithm>
#include <cstring>
#include <map>

#include "audit/report.hpp"
#include "base/text.hpp"

namespace caulk::audit {
namespace {

using tools::counted, tools::formatted, tools::printable, tools::size_of;

constexpr std::size_t kFindingsShown = 10, kFramesShown = 8, kNameLength = 120;

std::string amount_of(const std::string& type, std::uint64_t count, std::uint64_t bytes) {
  if (!type.ends_with(" memory")) return std::to_string(count) + ' ' + type;
  return size_of(bytes) + " of " + type + " in " + counted(count, "block");
}

std::string requests_of(const Entry& entry) {
  std::string text =
      entry.library + " took " + size_of(entry.bytes) + " in " + counted(entry.count, "request");
  if (entry.failed_count != 0) {
    text += ", and was refused " + size_of(entry.failed_bytes) + " in " + std::to_string(entry.failed_count) +
            ',';
  }
  return text + " inside " + entry.inside;
}

std::string place_of(const Frame& frame) {
  if (frame.line != 0) return frame.file + ':' + std::to_string(frame.line);
  if (frame.binary.empty()) return frame.file;
  return frame.binary.substr(frame.binary.rfind('/') + 1) + formatted("+0x%x", frame.offset);
}

bool is_nameless(const Frame& frame) {
  return frame.function.empty() || frame.function.starts_with("libcudart_static_");
}

std::string line_for(const Frame& frame) {
  const std::string name = is_nameless(frame) ? "?" : frame.function.substr(0, kNameLength);
  return name + (frame.function.size() > kNameLength ? "...  " : "  ") + place_of(frame);
}

bool is_in_package(const Frame& frame) { return frame.file.find("-packages/") != std::string::npos; }

// The frame that best stands for a call: the innermost of the user's own, as far as that can be told.
std::string call_site_of(const Event& event) {
  for (const Frame& frame : event.python_stack) {
    if (!is_in_package(frame)) return line_for(frame);
  }
  for (const Frame& frame : event.stack) {
    if (frame.line != 0) return line_for(frame);
  }
  for (const Frame& frame : event.stack) {
    if (!is_nameless(frame) && !frame.function.starts_with("cuda")) return line_for(frame);
  }
  return event.stack.empty() ? "?" : line_for(event.stack.front());
}

// Entries that have one field alike, added up.
struct Sum {
  Entry total{};
  const Entry* largest = nullptr;
  std::size_t sites = 0;

  void add(const Entry& entry) {
    if (sites++ == 0) {
      total = *(largest = &entry);
      return;
    }
    if (std::pair(entry.bytes, entry.count) > std::pair(largest->bytes, largest->count)) largest = &entry;
    total.count += entry.count;
    total.bytes += entry.bytes;
    total.failed_count += entry.failed_count;
    total.failed_bytes += entry.failed_bytes;
  }

  [[nodiscard]] std::string origin() const {
    const std::string others = sites > 1 ? " and " + counted(sites - 1, "other site") : "";
    return "    from " + call_site_of(largest->created) + others;
  }
};

std::map<std::string, Sum> sums_by(std::string Entry::* field, const std::vector<Entry>& entries) {
  std::map<std::string, Sum> sums;
  for (const Entry& entry : entries) sums[entry.*field].add(entry);
  return sums;
}

class Page {
 public:
  explicit Page(const Report& report) : report_(report) {}

  std::string write() {
    line("caulk audit: " + std::string(report_.verdict.summary));
    if (const int signal = report_.ending.signal) {
      line("The program was killed by signal " + std::to_string(signal) + " (" + strsignal(signal) + ").");
    }
    if (const int code = report_.ending.exit_code)
      line("The program exited with " + std::to_string(code) + '.');
    for (const std::string& gap : report_.gaps) line("Not watched: " + gap);
    write_libraries();
    write_findings(report_.findings);
    write_findings(report_.undecided);
    write_vendor_allocations();
    write_kept();
    if (!report_.suppressed.empty()) heading("Suppressed: " + counted(report_.suppressed.size(), "finding"));
    if (!report_.unused_suppressions.empty()) heading("Suppressions that matched nothing:");
    for (const std::string& place : report_.unused_suppressions) line("  " + place);
    return text_;
  }

 private:
  void line(const std::string& text) { text_ += printable(text) + '\n'; }
  void heading(const std::string& text) { text_ += '\n' + printable(text) + '\n'; }

  void write_libraries() {
    std::string list;
    for (const LibrarySeen& library : report_.libraries) {
      list += (list.empty() ? "" : ", ") + library.name + " (" + counted(library.calls, "call") + ')';
    }
    line("Watched: " + (list.empty() ? "no library" : list));
  }

  // Leaves out what is below `main`, and all but the last of a run of nameless frames in one file.
  void write_stack(const std::vector<Frame>& stack, std::size_t most) {
    for (auto frame = stack.begin(); frame != stack.end() && most != 0; ++frame) {
      const auto next = frame + 1;
      const bool run_goes_on = next != stack.end() && is_nameless(*next) && next->binary == frame->binary;
      if (is_nameless(*frame) && run_goes_on && frame != stack.begin()) continue;
      line("    " + line_for(*frame));
      most = frame->function == "main" && !frame->binary.empty() ? 0 : most - 1;
    }
  }

  void write_event(const std::string& verb, const Event& event, const std::string& inside = "") {
    line("  " + verb + " by " + event.call + (inside.empty() ? "" : " inside " + inside) + ", called from");
    write_stack(event.stack, event.python_stack.empty() ? kFramesShown : kFramesShown / 2);
    if (!event.python_stack.empty()) line("  in Python, from");
    std::vector<Frame> python = event.python_stack;
    if (!python.empty() && !std::ranges::all_of(python, is_in_package)) {
      python.erase(std::remove_if(python.begin() + 1, python.end(), is_in_package), python.end());
    }
    write_stack(python, kFramesShown / 2);
  }

  static std::string summary_of(const Entry& entry) {
    if (entry.kind == Kind::kVendorAllocation) return requests_of(entry);
    if (!entry.advice.empty())
      return amount_of(entry.type, entry.count, entry.bytes) + " may be a leak or a cache";
    if (entry.kind == Kind::kGrowth) {
      return amount_of(entry.type, entry.count, entry.bytes) + " piled up" +
             (entry.per_step != 0 ? formatted(", %.3g a step", entry.per_step) : "");
    }
    return entry.type + (entry.holder.empty() ? "" : ", still held by a " + entry.holder) + ", " +
           counted(entry.count, "time");
  }

  void write_findings(const std::vector<Entry>& entries) {
    // Misuse first, and then the largest.
    std::multimap<std::tuple<bool, std::uint64_t, std::uint64_t>, const Entry*, std::greater<>> ranked;
    for (const Entry& entry : entries) {
      ranked.insert({{is_misuse(entry.kind), entry.bytes, entry.count}, &entry});
    }
    std::size_t shown = 0;
    for (const auto& [rank, entry] : ranked) {
      if (shown++ == kFindingsShown) {
        return heading("And " + std::to_string(ranked.size() - kFindingsShown) +
                       " more, which --json lists.");
      }
      const std::string process = report_.processes.size() > 1 ? formatted(" (process %d)", entry->pid) : "";
      heading(std::string(entry->advice.empty() ? name_of(entry->kind) : "undecided") + ": " +
              summary_of(*entry) + process);
      if (!entry->advice.empty()) line("  " + entry->advice);
      if (is_misuse(entry->kind)) {
        write_event(entry->kind == Kind::kDoubleDestroy ? "destroyed again" : "used", entry->misused);
        write_event("destroyed", entry->destroyed);
      }
      write_event("created", entry->created, entry->inside);
    }
  }

  void write_vendor_allocations() {
    if (!report_.vendor_allocations.empty()) heading("Device memory that libraries took by themselves:");
    for (const auto& [call, sum] : sums_by(&Entry::inside, report_.vendor_allocations)) {
      line("  " + requests_of(sum.total));
      line(sum.origin());
    }
  }

  void write_kept() {
    if (!report_.kept.empty()) heading("Kept until exit without growing, which is no fault:");
    for (const auto& [type, sum] : sums_by(&Entry::type, report_.kept)) {
      line("  " + amount_of(type, sum.total.count, sum.total.bytes));
      line(sum.origin());
    }
  }

  const Report& report_;
  std::string text_;
};

}  // namespace

std::string as_text(const Report& report) { return Page(report).write(); }

}  // namespace caulk::audit
