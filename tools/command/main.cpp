// The `caulk` command: its arguments, and which subcommand they go to.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>

#include "audit/audit.hpp"
#include "base/text.hpp"

namespace {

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
      "Exit codes: 0 no findings, 1 findings, 2 could not audit, 3 the program failed");
  return audit;
}

int run(int count, char** words) {
  CLI::App app("Tools of the caulk library", "caulk");
  app.set_version_flag("--version", "caulk " CAULK_VERSION);
  app.require_subcommand(1);

  // The parser never sees the program's words, which it would split at commas and brackets.
  char** const end = words + count;
  char** const separator = std::find(words, end, std::string_view("--"));
  caulk::audit::Options audit_options{.command = {separator == end ? end : separator + 1, end}};
  add_audit(app, audit_options)->allow_extras();
  try {
    app.parse(separator - words, words);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  }
  if (const std::vector extras = app.remaining(true); !extras.empty()) {
    throw std::runtime_error(extras[0] + " is not an option; the program goes after --");
  }
  if (audit_options.command.empty()) throw std::runtime_error("no program to audit; give it after --");
  return caulk::audit::run(audit_options);
}

}  // namespace

int main(int count, char** words) try { return run(count, words); } catch (const std::exception& error) {
  std::fprintf(stderr, "caulk: %s\n", caulk::tools::printable(error.what()).c_str());
  return kCouldNotRun;
}
