#include "audit/audit.hpp"

#include <sys/stat.h>

#include <cstdio>

#include "audit/analysis.hpp"
#include "audit/files.hpp"
#include "audit/launch.hpp"
#include "audit/suppressions.hpp"

namespace caulk::audit {
namespace {

// Opened before the program runs, so that a bad name costs no run, but left as it was until there is a
// report.
class JsonFile {
 public:
  explicit JsonFile(const Options& options) : path_(options.json_file) {
    if (path_.empty()) return;
    is_new_ = stat(path_.c_str(), &old_) != 0;
    for (const std::string& input : options.suppression_files) refuse_if_it_is(input);
    refuse_if_it_is(options.command[0]);
    file_.reset(open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
    check(static_cast<bool>(file_), "cannot write " + path_);
  }
  JsonFile(const JsonFile&) = delete;
  ~JsonFile() {
    if (is_new_) unlink(path_.c_str());
  }

  void write(const Report& report) {
    if (!file_) return;
    const std::string json = as_json(report);
    if (is_same_file(STDOUT_FILENO) || is_same_file(STDERR_FILENO)) {
      lseek(file_.get(), 0, SEEK_END);  // after the program's own output
    } else if (S_ISREG(old_.st_mode)) {
      check(ftruncate(file_.get(), 0) == 0, "cannot write " + path_);
    }
    for (std::string_view rest = json; !rest.empty();) {
      const ssize_t written = ::write(file_.get(), rest.data(), rest.size());
      check(written > 0, "cannot write " + path_);
      rest.remove_prefix(written);
    }
    is_new_ = false;
  }

 private:
  [[nodiscard]] bool is_same(const struct stat& other) const {
    return !is_new_ && other.st_dev == old_.st_dev && other.st_ino == old_.st_ino;
  }
  [[nodiscard]] bool is_same_file(int descriptor) const {
    struct stat other{};
    return fstat(descriptor, &other) == 0 && is_same(other);
  }
  void refuse_if_it_is(const std::string& input) const {
    struct stat other{};
    if (S_ISREG(old_.st_mode) && stat(input.c_str(), &other) == 0 && is_same(other)) {
      throw std::runtime_error("--json would overwrite " + input);
    }
  }

  std::string path_;
  struct stat old_{};
  bool is_new_ = false;
  Descriptor file_;
};

Verdict verdict_on(const Report& report) {
  if (!report.findings.empty()) return {"findings", "faults found", 1};
  if (report.ending.exit_code != 0 || report.ending.signal != 0) {
    return {"program-failed", "no findings, but the program failed", 3};
  }
  if (!report.gaps.empty()) return {"incomplete", "no findings, but not all of the run was watched", 2};
  if (std::ranges::none_of(report.libraries, [](const LibrarySeen& library) { return library.calls != 0; })) {
    return {"saw-nothing", "saw nothing: the program called no watched library", 0};
  }
  return {"clean", "clean", 0};
}

}  // namespace

int run(const Options& options) {
  Suppressions suppressions;
  for (const std::string& path : options.suppression_files) suppressions.read(path);
  JsonFile json(options);
  const RecordFolder folder;
  const auto [pid, ending] = launch(options, folder);

  Report report{.command = options.command, .ending = ending};
  analyse(folder.path(), report);
  if (std::ranges::count(report.processes, pid, &ProcessSeen::pid) == 0) {
    report.gaps.push_back("the watcher did not load into " + options.command[0] +
                          ": is it statically linked, setuid, or not for x86-64 with glibc 2.35 or later?");
  }
  if (options.fail_on_vendor_allocations) {
    for (const Entry& entry : report.vendor_allocations) report.findings.push_back(entry);
  }
  suppressions.apply(report);
  report.verdict = verdict_on(report);

  std::fputs(as_text(report).c_str(), stderr);
  json.write(report);
  return report.verdict.exit_code;
}

}  // namespace caulk::audit
