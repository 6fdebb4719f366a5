// The dynamic symbols and relocations of a file that the loader has mapped.
#pragma once

#include <link.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace caulk::audit {

class LoadedFile {
 public:
  explicit LoadedFile(const link_map& map) : base_(map.l_addr) {
    for (const Elf64_Dyn* entry = map.l_ld; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
      switch (entry->d_tag) {
        case DT_SYMTAB: point(symbols_, *entry); break;
        case DT_STRTAB: point(names_, *entry); break;
        case DT_HASH: point(old_hash_, *entry); break;
        case DT_GNU_HASH: point(gnu_hash_, *entry); break;
        case DT_RELA: point(relocations_, *entry); break;
        case DT_RELASZ: relocation_count_ = entry->d_un.d_val / sizeof(Elf64_Rela); break;
        case DT_RELACOUNT: relative_count_ = entry->d_un.d_val; break;
        default: break;
      }
    }
  }

  [[nodiscard]] std::uintptr_t base() const { return base_; }

  // Null unless this file defines the symbol.
  [[nodiscard]] const Elf64_Sym* find(const char* name) const {
    const auto defines = [&](std::uint32_t i) {
      return symbols_[i].st_shndx != SHN_UNDEF && std::strcmp(names_ + symbols_[i].st_name, name) == 0;
    };
    if (gnu_hash_ == nullptr) {
      for (std::uint32_t i = 0; old_hash_ != nullptr && i < old_hash_[1]; ++i) {
        if (defines(i)) return &symbols_[i];
      }
      return nullptr;
    }
    const std::uint32_t bucket_count = gnu_hash_[0], first_hashed = gnu_hash_[1], filter_words = gnu_hash_[2];
    const std::uint32_t* buckets = gnu_hash_ + 4 + 2 * filter_words;
    std::uint32_t hash = 5381;
    for (const unsigned char letter : std::string_view(name)) hash = hash * 33 + letter;
    for (std::uint32_t i = bucket_count == 0 ? 0 : buckets[hash % bucket_count]; i != 0; ++i) {
      if (defines(i)) return &symbols_[i];
      const bool ends_chain = (buckets[bucket_count + i - first_hashed] & 1) != 0;
      if (ends_chain) break;
    }
    return nullptr;
  }

  [[nodiscard]] std::uintptr_t address_of(const char* name) const {
    const Elf64_Sym* symbol = find(name);
    return symbol == nullptr ? 0 : base_ + symbol->st_value;
  }

  // Visits the names of other files' symbols that this one refers to other than through its PLT.
  template <class Visit>
  void for_each_address_taken(Visit visit) const {
    for (const Elf64_Rela& relocation : std::span(relocations_, relocation_count_).subspan(relative_count_)) {
      const Elf64_Sym& symbol = symbols_[ELF64_R_SYM(relocation.r_info)];
      const bool is_call = ELF64_R_TYPE(relocation.r_info) == R_X86_64_JUMP_SLOT;
      if (!is_call && symbol.st_name != 0 && symbol.st_shndx == SHN_UNDEF) visit(names_ + symbol.st_name);
    }
  }

 private:
  // The loader has added the base already, unless the section is read-only.
  template <class T>
  void point(const T*& pointer, const Elf64_Dyn& entry) const {
    const std::uintptr_t address = entry.d_un.d_ptr;
    pointer = std::bit_cast<const T*>(address < base_ ? base_ + address : address);
  }

  std::uintptr_t base_;
  const Elf64_Sym* symbols_ = nullptr;
  const char* names_ = nullptr;
  const std::uint32_t *old_hash_ = nullptr, *gnu_hash_ = nullptr;
  const Elf64_Rela* relocations_ = nullptr;
  std::size_t relocation_count_ = 0, relative_count_ = 0;
};

}  // namespace caulk::audit
