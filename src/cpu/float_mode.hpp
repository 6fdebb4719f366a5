// A thread's floating-point mode: its rounding, its traps, and whether denormal numbers count as zero.
#pragma once

#include <cstdint>

#if defined(__SSE__)
#include <xmmintrin.h>
#endif

namespace caulk::cpu {

class FloatMode {
 public:
  static FloatMode current() { return FloatMode(read()); }
  [[nodiscard]] FloatMode without_denormals() const { return FloatMode(bits_ | kFlushes); }
  void install() const { write(bits_); }

 private:
#if defined(__SSE__)
  using Bits = std::uint32_t;
  static constexpr Bits kFlushes = 0x8040;  // results, and operands
  static Bits read() { return _mm_getcsr(); }
  static void write(Bits bits) { _mm_setcsr(bits); }
#elif defined(__aarch64__)
  using Bits = std::uint64_t;
  static constexpr Bits kFlushes = 1 << 24;
  static Bits read() {
    Bits bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void write(Bits bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#else
  using Bits = unsigned;
  static constexpr Bits kFlushes = 0;
  static Bits read() { return 0; }
  static void write(Bits /*bits*/) {}
#endif

  explicit FloatMode(Bits bits) : bits_(bits) {}

  Bits bits_;
};

}  // namespace caulk::cpu
