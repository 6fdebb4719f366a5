// Reads the calling thread's frames from CPython 3.11 to 3.14.
//
// Its API for that needs the interpreter lock, which callers of GPU libraries have mostly let go, and taking
// it here could deadlock. A thread's own frames cannot change while it is in native code, so they are read
// directly.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "audit/watcher/loaded_file.hpp"

namespace caulk::audit {

class Python {
 public:
  struct Frame {
    std::uintptr_t code, file, function;  // objects
    int offset;                           // in the bytecode
  };

  // As in the loader's own search, the first definition of a symbol counts.
  void on_load(const link_map& map) {
    const LoadedFile file(map);
    if (version_ == 0) version_ = file.address_of("Py_Version");
    if (code_type_ == 0) code_type_ = file.address_of("PyCode_Type");
    if (map_ != nullptr || file.find("PyCode_Addr2Line") == nullptr) return;
    line_at_ = std::bit_cast<decltype(line_at_)>(file.address_of("PyCode_Addr2Line"));
    is_initialised_ = std::bit_cast<decltype(is_initialised_)>(file.address_of("Py_IsInitialized"));
    this_thread_ = std::bit_cast<decltype(this_thread_)>(file.address_of("PyGILState_GetThisThreadState"));
    if (version_ != 0 && is_initialised_ != nullptr && this_thread_ != nullptr) map_ = &map;
  }

  void on_unload(const link_map& map) {
    if (&map == map_) *this = {};
  }

  // Whether a native frame of this thread, in that file, is the interpreter running code that `walk` can
  // name.
  bool is_running_in(const link_map* map) {
    if (map == nullptr || map != map_) return false;
    // It may be called only once it has been seen running, and so has been relocated.
    for (const Layout& layout : kLayouts) {
      if (read<std::uint32_t>(version_) >> 16 == layout.version) layout_ = &layout;
    }
    Frame innermost[1];
    return !walk(innermost).empty();
  }

  // Innermost first. Returns the part of `frames` that it filled.
  [[nodiscard]] std::span<Frame> walk(std::span<Frame> frames) const {
    const std::uintptr_t thread = layout_ != nullptr && is_initialised_() != 0 ? this_thread_() : 0;
    if (thread == 0) return {};
    std::uintptr_t frame = read(thread + layout_->thread_frame);
    if (frame != 0 && layout_->c_frame_frame >= 0) frame = read(frame + layout_->c_frame_frame);
    std::size_t count = 0;
    for (; frame != 0 && count < frames.size(); frame = read(frame + layout_->previous)) {
      if (read<char>(frame + layout_->owner) >= kOwnedByNativeCode) continue;
      const std::uintptr_t code = read(frame + layout_->code) & ~kTagBits;
      if (code == 0 || read(code + kObjectType) != code_type_)
        break;  // as in builds with other object headers
      const auto offset = static_cast<int>(read(frame + kInstruction) - code - layout_->bytecode);
      frames[count++] = {code, read(code + kFileName), read(code + kQualifiedName), offset};
    }
    return frames.first(count);
  }

  [[nodiscard]] std::uint32_t line_of(const Frame& frame) const {
    return std::max(line_at_(frame.code, frame.offset), 0);
  }

  // As much of a str as fits in the buffer, in UTF-8.
  [[nodiscard]] std::string_view text_of(std::uintptr_t string, std::span<char> buffer) const {
    const auto state = read<std::uint8_t>(string + kStringState);
    const unsigned width = state >> 2 & 7;
    const bool is_compact = (state & 32) != 0, is_ascii = (state & 64) != 0;
    if (!is_compact || width > 4) return "?";
    const char* letters = std::bit_cast<const char*>(string + (is_ascii ? layout_->ascii : layout_->letters));
    std::size_t used = 0;
    for (std::size_t i = 0; i < read(string + kStringLength) && used + 4 <= buffer.size(); ++i) {
      std::uint32_t letter = 0;
      std::memcpy(&letter, letters + i * width, width);
      const int tail = (letter >= 0x80) + (letter >= 0x800) + (letter >= 0x10000);
      buffer[used++] = tail == 0 ? letter : 0xff80 >> tail | letter >> 6 * tail;
      for (int rest = tail - 1; rest >= 0; --rest) buffer[used++] = 0x80 | (letter >> 6 * rest & 0x3f);
    }
    return {buffer.data(), used};
  }

 private:
  // Offsets in PyThreadState, _PyCFrame, _PyInterpreterFrame, PyCodeObject and the compact strings.
  struct Layout {
    std::uint32_t version;
    int thread_frame, c_frame_frame, code, previous, owner, bytecode, ascii, letters;
  };
  static constexpr Layout kLayouts[] = {{0x30b, 56, 8, 32, 48, 69, 184, 48, 72},
                                        {0x30c, 56, 0, 0, 8, 70, 192, 40, 56},
                                        {0x30d, 72, -1, 0, 8, 70, 200, 40, 56},
                                        {0x30e, 72, -1, 0, 8, 74, 208, 40, 56}};
  static constexpr int kObjectType = 8, kInstruction = 56, kFileName = 112, kQualifiedName = 128;
  static constexpr int kStringLength = 16, kStringState = 32, kOwnedByNativeCode = 3;
  static constexpr std::uintptr_t kTagBits = 3;

  template <class T = std::uintptr_t>
  static T read(std::uintptr_t address) {
    return *std::bit_cast<const T*>(address);
  }

  const link_map* map_ = nullptr;
  const Layout* layout_ = nullptr;
  std::uintptr_t version_ = 0, code_type_ = 0;
  int (*line_at_)(std::uintptr_t code, int offset) = nullptr;
  int (*is_initialised_)() = nullptr;
  std::uintptr_t (*this_thread_)() = nullptr;
};

inline constinit Python python;

}  // namespace caulk::audit
