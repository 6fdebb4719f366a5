// The symbol table is read here and not by elfutils, which a wheel cannot count on. Suppressions and the
// check for static libraries go by names, so without them a verdict would depend on what the machine has
// installed.
#include "audit/symbols.hpp"

#include <cxxabi.h>
#include <elf.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "audit/files.hpp"
#include "audit/source_lines.hpp"

namespace caulk::audit {
namespace {

std::string demangled(const std::string& name) {
  if (!name.starts_with("_Z")) return name;
  const Guard<char*, std::free> plain(abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr));
  return plain ? plain.get() : name;
}

// Empty unless the file has them all.
template <class T>
std::vector<T> read_array(int file, std::uint64_t offset, std::uint64_t count) {
  const off_t size = lseek(file, 0, SEEK_END);
  if (size < 0 || count > size / sizeof(T)) return {};
  std::vector<T> items(count);
  const auto bytes = static_cast<ssize_t>(count * sizeof(T));
  return pread(file, items.data(), bytes, offset) == bytes ? items : std::vector<T>();
}

}  // namespace

class Symbols::Binary {
 public:
  explicit Binary(const std::string& path) : path_(path) {
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    const std::vector header = read_array<Elf64_Ehdr>(file.get(), 0, 1);
    if (header.empty() || std::memcmp(header[0].e_ident, ELFMAG, SELFMAG) != 0) return;
    const std::vector sections = read_array<Elf64_Shdr>(file.get(), header[0].e_shoff, header[0].e_shnum);
    const Elf64_Shdr* table = nullptr;
    for (const Elf64_Shdr& section : sections) {
      if (section.sh_type == SHT_SYMTAB || (section.sh_type == SHT_DYNSYM && table == nullptr))
        table = &section;
    }
    if (table == nullptr || table->sh_link >= sections.size()) return;
    symbols_ = read_array<Elf64_Sym>(file.get(), table->sh_offset, table->sh_size / sizeof(Elf64_Sym));
    names_ =
        read_array<char>(file.get(), sections[table->sh_link].sh_offset, sections[table->sh_link].sh_size);
    names_.push_back(0);
    std::erase_if(symbols_, [&](const Elf64_Sym& symbol) {
      const bool is_function = ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF;
      return !is_function || symbol.st_name >= names_.size();
    });
  }

  const std::vector<Frame>& frames_at(std::uint32_t offset) {
    std::vector<Frame>& frames = frames_[offset];
    if (!frames.empty()) return frames;
    if (!lines_) lines_.emplace(path_);
    frames = lines_->frames_at(offset);
    if (frames.empty()) frames.emplace_back();
    // A symbol has the namespace that debugging information leaves out of a local function's name.
    if (const char* symbol = function_at(offset)) frames.back().function = symbol;
    for (Frame& frame : frames) {
      frame.function = demangled(frame.function);
      frame.binary = path_;
      frame.offset = offset;
    }
    return frames;
  }

  [[nodiscard]] bool defines(std::string_view function) const {
    return std::ranges::any_of(symbols_,
                               [&](const Elf64_Sym& symbol) { return function == name_of(symbol); });
  }

 private:
  [[nodiscard]] const char* name_of(const Elf64_Sym& symbol) const { return &names_[symbol.st_name]; }

  [[nodiscard]] const char* function_at(std::uint64_t offset) const {
    for (const Elf64_Sym& symbol : symbols_) {
      if (offset - symbol.st_value < symbol.st_size) return name_of(symbol);
    }
    return nullptr;
  }

  std::string path_;
  std::optional<SourceLines> lines_;
  std::vector<Elf64_Sym> symbols_;  // of the functions that it defines
  std::vector<char> names_;
  std::map<std::uint32_t, std::vector<Frame>> frames_;
};

Symbols::Symbols() = default;
Symbols::~Symbols() = default;

const std::vector<Frame>& Symbols::frames_at(const std::string& binary, std::uint32_t offset) {
  return read(binary).frames_at(offset);
}

bool Symbols::defines(const std::string& binary, std::string_view function) {
  return read(binary).defines(function);
}

Symbols::Binary& Symbols::read(const std::string& binary) {
  std::unique_ptr<Binary>& known = binaries_[binary];
  if (known == nullptr) known = std::make_unique<Binary>(binary);
  return *known;
}

}  // namespace caulk::audit
