// The `caulk` command: its arguments, and which subcommand they go to.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>

#include "audit/audit.hpp"
#include "base/text.hpp"
#include "command/bench_arguments.hpp"
#include "command/info.hpp"

namespace {

constexpr int kEveryVariantRefused = 1;
constexpr int kCouldNotRun = 2;

CLI::App* add_audit(CLI::App& app, caulk::audit::Options& options) {
  CLI::App* audit = app.add_subcommand("audit", "Run a program, and report leaked and misused GPU objects");
  const CLI::Validator named([](const std::string& file) { return file.empty() ? "needs a file name" : ""; },
                             "");
  audit->add_option("--json", options.json_file, "Also write the whole report to FILE")
      ->type_name("FILE")
      ->check(named);
  audit
      ->add_option("--suppressions", options.suppression_files,
                   "Accept the findings that FILE lists; may repeat")
      ->type_name("FILE")
      ->allow_extra_args(false)
      ->check(named);
  audit->add_flag("--host", options.host, "Watch the host's heap too");
  audit->add_flag("--fail-on-vendor-allocations", options.fail_on_vendor_allocations,
                  "Count device memory that a library takes by itself as a finding");
  audit->footer(
      "The program comes last: caulk audit [OPTIONS] -- PROGRAM [ARGUMENT...]\n"
      "Exit codes: 0 no findings, 1 findings, 2 could not audit or decide, 3 the program failed");
  return audit;
}

int run_audit(const CLI::App& audit, const caulk::audit::Options& options) {
  if (const std::vector extras = audit.remaining(); !extras.empty()) {
    throw std::runtime_error(extras[0] + " is not an option; the program goes after --");
  }
  if (options.command.empty()) throw std::runtime_error("no program to audit; give it after --");
  return caulk::audit::run(options);
}

int run(int count, char** words) {
  CLI::App app("Tools of the caulk library", "caulk");
  app.set_version_flag("--version", std::string("caulk ") + caulk_version());
  app.require_subcommand(0, 1);

  bool info_as_json = false;
  CLI::App* info = app.add_subcommand("info", "List back ends, devices and types, and why any is missing");
  info->add_flag("--json", info_as_json, "Print JSON");

  CLI::App* bench = app.add_subcommand("bench", "Time each variant on one problem");
  caulk::command::BenchArguments bench_arguments(*bench);  // NOLINT(misc-const-correctness): parsing fills it

  // The parser never sees the program's words, which it would split at commas and brackets.
  char** const end = words + count;
  char** const separator = std::find(words, end, std::string_view("--"));
  caulk::audit::Options audit_options{.command = {separator == end ? end : separator + 1, end}};
  const CLI::App* audit = add_audit(app, audit_options)->allow_extras();
  try {
    app.parse(separator - words, words);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  }

  if (audit->parsed()) return run_audit(*audit, audit_options);
  if (separator != end) throw std::runtime_error("only audit takes a program after --");
  if (bench->parsed()) return caulk::command::bench(bench_arguments.options()) ? 0 : kEveryVariantRefused;
  if (!info->parsed()) throw std::runtime_error("give info, bench or audit; --help says what they do");
  caulk::command::print_info(info_as_json);
  return 0;
}

}  // namespace

int main(int count, char** words) try {
  const int code = run(count, words);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    throw std::runtime_error("cannot write the output");
  return code;
} catch (const std::exception& error) {
  std::fprintf(stderr, "caulk: %s\n", caulk::tools::printable(error.what()).c_str());
  return kCouldNotRun;
}
