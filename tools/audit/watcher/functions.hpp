// What the watcher knows of each function that it watches.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "audit/record.hpp"

namespace caulk::audit {

// An integer or pointer argument. Positions count only those, since floating-point ones travel apart.
using Word = std::uintptr_t;

enum class Type : std::uint8_t {
  none,
  host_memory,
  device_memory,
  pinned_memory,
#define TYPE(name, destruction) name,
#define FUNCTIONS(...)
#include "audit/watcher/functions.def"
#undef TYPE
#undef FUNCTIONS
  count
};

enum Role : std::uint8_t {
  kUse,
  kPoll,           // a use that programs repeat while they wait
  kHold,           // the first object keeps pointers to the others
  kCreate,         // stores the first object through a pointer
  kCreateMany,     // stores an array of them, and its length through the next argument
  kCreateCounted,  // stores as many as the next argument says
  kRegister,       // the first argument itself becomes an object
  kDestroy,
  kLookUp,  // stores the address of a function, given its name
  kStep,
  kCreateContext,  // contexts.hpp has these six
  kDestroyContext,
  kResetDevice,
  kResetCurrentDevice,
  kRetainDevice,
  kReleaseDevice,
  kMalloc,
  kMemalign,
  kRealloc,
  kFree
};

struct Function {
  struct Object {
    std::uint8_t position;
    Type type;
  };
  static constexpr std::uint8_t kNoFactor = 255;
  struct Size {
    std::uint8_t factor = kNoFactor, other_factor = kNoFactor;
  };

  const char* name;
  Library library;
  Role role;
  Object objects[16];  // up to the first of no type
  Size size;

  [[nodiscard]] bool is_heap() const { return role >= kMalloc; }
  [[nodiscard]] bool is_about_contexts() const { return role >= kCreateContext && role <= kReleaseDevice; }
};

const char* name_of(Type type);
inline bool is_memory(Type type) { return type <= Type::pinned_memory; }

Nature nature_of(Type type);

// cuFFT's handles are small integers, which an argument's or a result's other bits must not change.
inline Word key_of(Type type, Word given) {
  return type == Type::cufftHandle ? Word{1} << 63 | static_cast<std::uint32_t>(given) : given;
}

// Whether destroying an object frees only host memory, and so can safely happen later.
bool may_delay(Type type);

// Null for a function that is not watched. The CUDA driver's are found with or without a version.
const Function* find_function(std::string_view symbol);

// The place in kUntabled of the library that a function belongs to. Asking for a version or a text is no
// call.
std::optional<std::uint8_t> find_untabled(std::string_view symbol);

// A small number that stands for a function, other than 0.
std::uint16_t number_of(const Function& function);
const Function& function_numbered(std::uint16_t number);

}  // namespace caulk::audit
