// Findings that the user has accepted. docs/audit.md gives the format of the files.
#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <stdexcept>

#include "audit/files.hpp"
#include "audit/report.hpp"

namespace caulk::audit {

class Suppressions {
 public:
  // Throws std::runtime_error, which names the first bad line.
  void read(const std::string& path) {
    const std::string contents = read_file(path, 16 << 20);
    std::string_view rest = contents;
    if (rest.starts_with("\xef\xbb\xbf")) rest.remove_prefix(3);
    for (int number = 1; !rest.empty(); ++number) {
      const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
      rest.remove_prefix(line.size());
      rest.remove_prefix(rest.starts_with("\r\n") ? 2 : !rest.empty());
      add(path + ':' + std::to_string(number), line);
    }
  }

  void apply(Report& report) {
    for (std::vector<Entry>* entries : {&report.findings, &report.undecided}) {
      for (Entry& entry : std::exchange(*entries, {})) {
        bool is_suppressed = false;
        for (Rule& rule : rules_) {
          if (rule.kind == name_of(entry.kind) && rule.matches(entry)) is_suppressed = rule.is_used = true;
        }
        (is_suppressed ? report.suppressed : *entries).push_back(std::move(entry));
      }
    }
    for (const Rule& rule : rules_) {
      if (!rule.is_used) report.unused_suppressions.push_back(rule.place);
    }
  }

 private:
  struct Rule {
    std::string place, kind, glob;
    bool is_used = false;

    [[nodiscard]] bool matches(const std::string& name) const {
      return !name.empty() && fnmatch(glob.c_str(), name.c_str(), FNM_CASEFOLD) == 0;
    }
    [[nodiscard]] bool matches(const Frame& frame) const {
      const auto matches_file = [&](const std::string& path) {
        return matches(path) || matches(path.substr(path.rfind('/') + 1));
      };
      // Without its parameters, whose bracket is not that of "(anonymous namespace)".
      for (std::size_t end = 0; (end = frame.function.find('(', end + 1)) != std::string::npos;) {
        if (!frame.function.substr(end).starts_with("(anon") && matches(frame.function.substr(0, end)))
          return true;
      }
      return matches(frame.function) || matches_file(frame.file) || matches_file(frame.binary);
    }
    [[nodiscard]] bool matches(const Entry& entry) const {
      for (const Event* event : {&entry.created, &entry.destroyed, &entry.misused}) {
        for (const auto* stack : {&event->stack, &event->python_stack}) {
          for (const Frame& frame : *stack) {
            if (matches(frame)) return true;
          }
        }
        if (matches(event->call)) return true;
      }
      return matches(entry.type) || matches(entry.library) || matches(entry.inside);
    }
  };

  static std::string_view trimmed(std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
    return text.substr(0, text.find_last_not_of(" \t") + 1);
  }

  static std::string_view unquoted(std::string_view text) {
    const bool is_quoted =
        text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'');
    return is_quoted ? text.substr(1, text.size() - 2) : text;
  }

  void add(const std::string& place, std::string_view line) {
    const auto refuse = [&](const std::string& reason) { throw std::runtime_error(place + ": " + reason); };
    const auto quoted = [](std::string_view text) { return '"' + std::string(text.substr(0, 80)) + '"'; };
    if (line.find('\0') != std::string::npos) refuse("has a null byte; if it is UTF-16, save it as UTF-8");
    line = trimmed(line.substr(0, std::min(line.find(" #"), line.find("\t#"))));
    if (line.empty() || line.starts_with('#')) return;
    const std::size_t colon = line.find(':');
    if (colon == std::string::npos) refuse("expected KIND: PATTERN, but found " + quoted(line));
    const std::string_view typed = trimmed(line.substr(0, colon)),
                           pattern = unquoted(trimmed(line.substr(colon + 1)));
    std::string kind(typed);
    for (char& letter : kind)
      letter = letter == '_' || letter == ' '
                   ? '-'
                   : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    if (kind == "version") {
      if (pattern != "1")
        refuse("the version is " + quoted(pattern) + ", but this caulk reads only version 1");
      return;
    }
    if (kind == name_of(Kind::kKept) || std::ranges::count(kKindNames, kind) == 0) {
      refuse("the kind is " + quoted(typed) +
             ", but must be growth, use-after-destroy, double-destroy or vendor-allocation");
    }
    if (pattern.empty()) refuse("has no pattern; * matches everything");
    std::string glob;
    for (const char letter : pattern) {
      if (letter == '?' || letter == '[' || letter == '\\') glob += '\\';
      glob += letter;
    }
    rules_.push_back({place, kind, glob});
  }

  std::vector<Rule> rules_;
};

}  // namespace caulk::audit
