// The watcher's entry points, from rtld-audit(7).
//
// The loader lets an auditor redirect calls through the PLT and the results of dlsym. It does not report
// references through the GOT, as from -fno-plt or taking a function's address. For just the functions that
// some file refers to so, the defining file's symbol is changed in memory before the loader looks it up.
#include <link.h>

#include "audit/watcher/calls.hpp"
#include "audit/watcher/loaded_file.hpp"
#include "audit/watcher/process.hpp"
#include "audit/watcher/python.hpp"

namespace caulk::audit {
namespace {

// The loader's own lock guards this list.
class AddressesTaken {
 public:
  // Returns whether the symbol is watched and new.
  bool add(const char* symbol) {
    if (!is_watched(symbol)) return false;
    const std::string_view name = symbol;
    if (std::any_of(names_, names_ + count_, [&](const char* known) { return name == known; })) return false;
    if (count_ == std::size(names_) || name.size() >= sizeof names_[0]) {
      process.with_ledger([](Ledger& ledger) { ledger.record().header().missed_calls = true; });
      return false;
    }
    name.copy(names_[count_++], name.size());
    return true;
  }

  void redirect_in(const link_map& map) const {
    const LoadedFile file(map);
    for (const char* name : std::span(names_, count_)) {
      const Elf64_Sym* symbol = file.find(name);
      if (symbol == nullptr || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC) continue;
      const Word value = stand_in_for(name, file.base() + symbol->st_value) - file.base();
      if (value != symbol->st_value && !overwrite(symbol->st_value, value)) {
        process.with_ledger([](Ledger& ledger) { ledger.record().header().missed_calls = true; });
      }
    }
  }

 private:
  // As a debugger does it, which leaves the page's protection alone.
  static bool overwrite(const Elf64_Addr& place, Word value) {
    const int memory = open("/proc/self/mem", O_WRONLY | O_CLOEXEC);
    const bool written = pwrite(memory, &value, sizeof value, std::bit_cast<off_t>(&place)) == sizeof value;
    close(memory);
    return written;
  }

  char names_[8192][80] = {};
  std::size_t count_ = 0;
};
constinit AddressesTaken addresses_taken;

void redirect_addresses(const link_map& map) {
  bool has_new = false;
  LoadedFile(map).for_each_address_taken([&](const char* symbol) { has_new |= addresses_taken.add(symbol); });
  addresses_taken.redirect_in(map);
  for (const link_map* older = map.l_prev; has_new && older != nullptr; older = older->l_prev) {
    addresses_taken.redirect_in(*older);
  }
}

void note_libraries(const link_map& map, Ledger& ledger) {
  const LoadedFile file(map);
  const record::Ref path = ledger.record().path(map.l_name);
  for (int library = 0; library < kLibraryCount; ++library) {
    record::Ref& known = ledger.record().header().libraries[library].path;
    if (library == kHost && !process.watches_heap()) continue;
    if (known == 0 && file.find(kLibraries[library].function) != nullptr) known = path;
  }
}

}  // namespace
}  // namespace caulk::audit

using namespace caulk::audit;

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved ones

unsigned la_version(unsigned) {
  if (!process.start()) return 0;
  // libc takes the addresses of its own allocator's functions.
  for (const char* name : {"malloc", "calloc", "realloc", "free"}) addresses_taken.add(name);
  return LAV_CURRENT;
}

unsigned la_objopen(link_map* map, Lmid_t, uintptr_t* cookie) {
  *cookie = std::bit_cast<uintptr_t>(map);
  find_context_queries(*map);
  redirect_addresses(*map);
  process.with_ledger([&](Ledger& ledger) {
    note_libraries(*map, ledger);
    python.on_load(*map);
  });
  return LA_FLG_BINDFROM | LA_FLG_BINDTO;
}

unsigned la_objclose(uintptr_t* cookie) {
  const link_map& map = *std::bit_cast<link_map*>(*cookie);
  const LoadedFile file(map);
  forget_context_queries(map);
  const bool is_library = std::any_of(kLibraries, kLibraries + kCuda, [&](LibraryName library) {
    return file.find(library.function) != nullptr;
  });
  process.with_ledger([&](Ledger& ledger) {
    ledger.on_unload(is_library);
    python.on_unload(map);
  });
  return 0;
}

uintptr_t la_symbind64(Elf64_Sym* symbol, unsigned, uintptr_t* caller, uintptr_t* definer, unsigned* flags,
                       const char* name) {
  *flags |= LA_SYMB_NOPLTENTER | LA_SYMB_NOPLTEXIT;
  // A library with no table may call itself as it loads, and may have data under its prefix.
  const bool is_no_call = *caller == *definer || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC;
  return is_no_call && find_untabled(name) ? symbol->st_value : stand_in_for(name, symbol->st_value);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility pop
