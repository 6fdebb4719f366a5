// Source lines from debugging information. elfutils is loaded when first needed, so the command runs without
// it.
#pragma once

#include "audit/report.hpp"

#ifdef CAULK_WITH_ELFUTILS

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>

#include <cstdlib>

#define CAULK_DW(function) reinterpret_cast<decltype(&(function))>(dlsym(library(), #function))

namespace caulk::audit {

class SourceLines {
 public:
  explicit SourceLines(const std::string& binary) {
    if (library() == nullptr) return;
    unsetenv("DEBUGINFOD_URLS");  // or elfutils would ask servers about the user's files
    callbacks_.find_debuginfo = CAULK_DW(dwfl_standard_find_debuginfo);
    session_ = CAULK_DW(dwfl_begin)(&callbacks_);
    Dwfl_Module* module = CAULK_DW(dwfl_report_elf)(session_, "", binary.c_str(), -1, 0, true);
    CAULK_DW(dwfl_report_end)(session_, nullptr, nullptr);
    const auto next_unit = CAULK_DW(dwfl_module_nextcu);
    for (Dwarf_Die* unit = nullptr; (unit = next_unit(module, unit, &bias_)) != nullptr;)
      units_.push_back(*unit);
  }
  SourceLines(const SourceLines&) = delete;
  ~SourceLines() {
    if (session_ != nullptr) CAULK_DW(dwfl_end)(session_);
  }

  // The functions inlined at the address and then the one that holds them, or nothing. Names may be mangled.
  std::vector<Frame> frames_at(Dwarf_Addr address) {
    if (units_.empty()) return {};
    // Every unit is asked, since clang writes no index of addresses.
    const auto has_address = CAULK_DW(dwarf_haspc);
    for (Dwarf_Die& unit : units_) {
      if (has_address(&unit, address - bias_) > 0) return frames_in(unit, address - bias_);
    }
    return {};
  }

 private:
  static void* library() {
    static void* const library = dlopen("libdw.so.1", RTLD_NOW);
    return library;
  }

  static std::string text(const char* text) { return text != nullptr ? text : ""; }

  static Dwarf_Word number(Dwarf_Die& scope, unsigned name) {
    Dwarf_Attribute attribute;
    Dwarf_Word value = 0;
    CAULK_DW(dwarf_formudata)(CAULK_DW(dwarf_attr)(&scope, name, &attribute), &value);
    return value;
  }

  static std::string name_of(Dwarf_Die& function) {
    Dwarf_Attribute attribute;
    const char* mangled =
        CAULK_DW(dwarf_formstring)(CAULK_DW(dwarf_attr_integrate)(&function, DW_AT_linkage_name, &attribute));
    return text(mangled != nullptr ? mangled : CAULK_DW(dwarf_diename)(&function));
  }

  static std::vector<Frame> frames_in(Dwarf_Die& unit, Dwarf_Addr address) {
    Dwarf_Line* row = CAULK_DW(dwarf_getsrc_die)(&unit, address);
    int line = 0;
    CAULK_DW(dwarf_lineno)(row, &line);
    std::vector<Frame> frames{
        {"", text(CAULK_DW(dwarf_linesrc)(row, nullptr, nullptr)), std::uint32_t(line)}};

    Dwarf_Files* files = nullptr;
    CAULK_DW(dwarf_getsrcfiles)(&unit, &files, nullptr);
    Dwarf_Die *innermost = nullptr, *scopes = nullptr;
    const bool has_scope = CAULK_DW(dwarf_getscopes)(&unit, address, &innermost) > 0;
    const int count = has_scope ? CAULK_DW(dwarf_getscopes_die)(innermost, &scopes) : 0;
    for (int i = 0; i < count; ++i) {
      const int tag = CAULK_DW(dwarf_tag)(&scopes[i]);
      if (tag != DW_TAG_subprogram && tag != DW_TAG_inlined_subroutine) continue;
      frames.back().function = name_of(scopes[i]);
      if (tag == DW_TAG_subprogram) break;
      const char* file = CAULK_DW(dwarf_filesrc)(files, number(scopes[i], DW_AT_call_file), nullptr, nullptr);
      frames.push_back({"", text(file), std::uint32_t(number(scopes[i], DW_AT_call_line))});
    }
    std::free(innermost);
    std::free(scopes);
    return frames;
  }

  Dwfl_Callbacks callbacks_{};
  Dwfl* session_ = nullptr;
  Dwarf_Addr bias_ = 0;
  std::vector<Dwarf_Die> units_;
};

}  // namespace caulk::audit

#undef CAULK_DW

#else

namespace caulk::audit {

struct SourceLines {
  explicit SourceLines(const std::string&) {}
  static std::vector<Frame> frames_at(std::uint64_t) { return {}; }
};

}  // namespace caulk::audit

#endif
