// docs/audit.md describes this format. Fields may be added; anything else needs a new version.
#include <nlohmann/json.hpp>

#include "audit/report.hpp"

namespace caulk::audit {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kVersion = 1;

template <class T>
Json or_null(const T& value) {
  return value == T() ? Json() : Json(value);
}

Json json_of(const Frame& frame);
Json json_of(const Entry& entry);

Json json_of(const ProcessSeen& process) {
  return {{"pid", process.pid}, {"executable", process.executable}, {"steps", process.steps}};
}

Json json_of(const LibrarySeen& library) {
  return {{"name", library.name}, {"path", or_null(library.path)}, {"calls", library.calls}};
}

template <class T>
Json json_of(const std::vector<T>& items) {
  Json list = Json::array();
  for (const T& item : items) list.push_back(json_of(item));
  return list;
}

Json json_of(const Frame& frame) {
  Json json{
      {"function", or_null(frame.function)}, {"file", or_null(frame.file)}, {"line", or_null(frame.line)}};
  if (!frame.binary.empty()) {
    json["binary"] = frame.binary;
    json["offset"] = frame.offset;
  }
  return json;
}

Json json_of(const Event& event) {
  return {
      {"call", event.call}, {"stack", json_of(event.stack)}, {"python_stack", json_of(event.python_stack)}};
}

Json json_of(const Entry& entry) {
  Json json{{"kind", name_of(entry.kind)},
            {"pid", entry.pid},
            {"type", entry.type},
            {"library", entry.library},
            {"inside", or_null(entry.inside)},
            {"count", entry.count},
            {"bytes", entry.bytes}};
  if (entry.kind == Kind::kGrowth) json["per_step"] = or_null(entry.per_step);
  if (!entry.advice.empty()) json["advice"] = entry.advice;
  if (entry.kind == Kind::kVendorAllocation) {
    json["failed_count"] = entry.failed_count;
    json["failed_bytes"] = entry.failed_bytes;
  }
  json["created"] = json_of(entry.created);
  if (is_misuse(entry.kind)) {
    json["destroyed"] = json_of(entry.destroyed);
    json["misused"] = json_of(entry.misused);
    json["holder"] = or_null(entry.holder);
  }
  return json;
}

}  // namespace

std::string as_json(const Report& report) {
  // A reader that knows only `gaps` must still find why the verdict is incomplete.
  std::vector<std::string> gaps = report.gaps;
  for (const Entry& entry : report.undecided) {
    gaps.push_back("process " + std::to_string(entry.pid) + " kept " + std::to_string(entry.count) + " of " +
                   entry.type + ", which may be a leak or a cache. " + entry.advice);
  }
  const Json program{{"command", report.command},
                     {"exit_code", report.ending.signal == 0 ? Json(report.ending.exit_code) : Json()},
                     {"signal", or_null(report.ending.signal)}};
  const Json json{{"format", "caulk-audit"},
                  {"version", kVersion},
                  {"caulk_version", CAULK_VERSION},
                  {"verdict", report.verdict.name},
                  {"program", program},
                  {"processes", json_of(report.processes)},
                  {"libraries", json_of(report.libraries)},
                  {"gaps", gaps},
                  {"findings", json_of(report.findings)},
                  {"undecided", json_of(report.undecided)},
                  {"suppressed", json_of(report.suppressed)},
                  {"unused_suppressions", report.unused_suppressions},
                  {"vendor_allocations", json_of(report.vendor_allocations)},
                  {"kept", json_of(report.kept)}};
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace caulk::audit
