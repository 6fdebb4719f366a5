#include "audit/audit.hpp"

#include <cstdio>
#include <optional>

#include "audit/analysis.hpp"
#include "audit/launch.hpp"
#include "audit/report_file.hpp"
#include "audit/suppressions.hpp"

namespace caulk::audit {
namespace {

std::optional<ReportFile> report_file_for(const Options& options) {
  if (options.json_file.empty()) return {};
  std::vector<std::string> inputs = options.suppression_files;
  inputs.insert(inputs.end(), options.command.begin(), options.command.end());
  return ReportFile(options.json_file, inputs);
}

Verdict verdict_on(const Report& report) {
  if (!report.findings.empty()) return {"findings", "faults found", 1};
  if (report.ending.exit_code != 0 || report.ending.signal != 0) {
    return {"program-failed", "no findings, but the program failed", 3};
  }
  if (!report.gaps.empty()) return {"incomplete", "no findings, but not all of the run was watched", 2};
  if (!report.undecided.empty()) return {"incomplete", "no findings, but this run cannot rule out a leak", 2};
  if (std::ranges::none_of(report.libraries, [](const LibrarySeen& library) { return library.calls != 0; })) {
    return {"saw-nothing", "saw nothing: the program called no watched library", 0};
  }
  return {"clean", "clean", 0};
}

}  // namespace

int run(const Options& options) {
  Suppressions suppressions;
  for (const std::string& path : options.suppression_files) suppressions.read(path);
  const std::optional<ReportFile> json = report_file_for(options);
  const RecordFolder folder;
  const auto [pid, ending, outliving] = launch(options, folder);

  Report report{.command = options.command, .ending = ending};
  analyse(folder.path(), report);
  if (std::ranges::count(report.processes, pid, &ProcessSeen::pid) == 0) {
    report.gaps.push_back("the watcher did not load into " + options.command[0] +
                          ": is it statically linked, setuid, or not for x86-64 with glibc 2.35 or later?");
  }
  for (const std::string& process : outliving) report.gaps.push_back(process + " outlived the program");
  if (options.fail_on_vendor_allocations) {
    for (const Entry& entry : report.vendor_allocations) report.findings.push_back(entry);
  }
  suppressions.apply(report);
  report.verdict = verdict_on(report);

  std::fputs(as_text(report).c_str(), stderr);
  if (json) json->write(as_json(report));
  return report.verdict.exit_code;
}

}  // namespace caulk::audit
