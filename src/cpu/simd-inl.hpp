// Vectors of each element type, widened as they load and rounded as they store. Like every -inl file, this is
// compiled once for each Highway target.
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "base/dtype.hpp"
#include "base/sizes.hpp"
#include "cpu/tasks.hpp"
#include "math/carry.hpp"

#if defined(CAULK_CPU_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CAULK_CPU_SIMD_INL
#undef CAULK_CPU_SIMD_INL
#else
#define CAULK_CPU_SIMD_INL
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace caulk::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// For a long function of vectors. Under a sanitizer, its copies would take minutes to compile.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define CAULK_INLINE_ON_CPU inline HWY_NOINLINE
#else
#define CAULK_INLINE_ON_CPU HWY_INLINE
#endif

// For a loop over registers.
#define CAULK_UNROLL_ON_CPU _Pragma("GCC unroll 16")
// For a loop that is rare or long, where unrolling only adds code.
#define CAULK_KEEP_LOOP _Pragma("GCC unroll 1")

// Whether lanes that a mask leaves out are certain not to be touched.
inline constexpr bool kHasMaskedAccess = HWY_TARGET <= HWY_AVX3 && !HWY_MEM_OPS_MIGHT_FAULT;

// 32 vector registers, and not 16.
inline constexpr bool kHasManyRegisters = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64;

template <class Real>
using Tag = hn::ScalableTag<Real>;
template <class Real>
using Vector = hn::Vec<Tag<Real>>;
template <class Real>
inline constexpr int64_t kLanes = hn::MaxLanes(Tag<Real>());

// Highway's own 16-bit conversions truncate, or lose NaN, in some targets and releases.
struct Bits16 {
  using Words = Vector<int32_t>;
  using Shorts = hn::Rebind<std::uint16_t, Tag<float>>;

  static HWY_INLINE Words splat(int32_t value) { return hn::Set(Tag<int32_t>(), value); }
  static HWY_INLINE Words bits(Vector<float> x) { return hn::BitCast(Tag<int32_t>(), x); }
  static HWY_INLINE Vector<float> real(Words x) { return hn::BitCast(Tag<float>(), x); }

  static HWY_INLINE Words load(const void* from) {
    return hn::PromoteTo(Tag<int32_t>(), hn::LoadU(Shorts(), static_cast<const std::uint16_t*>(from)));
  }

  static HWY_INLINE void store(Words magnitude, Vector<float> sign, void* to) {
    const Words sign_bit = hn::And(hn::ShiftRight<16>(bits(sign)), splat(0x8000));
    hn::StoreU(hn::DemoteTo(Shorts(), hn::Or(magnitude, sign_bit)), Shorts(),
               static_cast<std::uint16_t*>(to));
  }

  // To nearest, ties to even.
  template <int kDropped>
  static HWY_INLINE Words round_off(Words x) {
    const Words odd = hn::And(hn::ShiftRight<kDropped>(x), splat(1));
    return hn::ShiftRight<kDropped>(x + odd + splat((1 << (kDropped - 1)) - 1));
  }

  static constexpr int32_t kInfinity = 0x7F800000;
  static constexpr int32_t kHalfRebias = (127 - 15) << 23;
  static constexpr int32_t kHalfLeastNormal = (127 - 14) << 23;
  static constexpr int32_t kHalfInfinity = 0x7C00;
};

HWY_INLINE Vector<float> load(const float* from) { return hn::LoadU(Tag<float>(), from); }
HWY_INLINE Vector<double> load(const double* from) { return hn::LoadU(Tag<double>(), from); }
CAULK_INLINE_ON_CPU Vector<float> load(const BFloat16* from) {
  return Bits16::real(hn::ShiftLeft<16>(Bits16::load(from)));
}

CAULK_INLINE_ON_CPU Vector<float> load(const Half* from) {
#if HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2)  // These have an instruction for it.
  const auto given = hn::LoadU(Bits16::Shorts(), reinterpret_cast<const std::uint16_t*>(from));
  return hn::PromoteTo(Tag<float>(), hn::BitCast(hn::Rebind<hwy::float16_t, Tag<float>>(), given));
#else
  using B = Bits16;
  const B::Words given = B::load(from);
  const B::Words magnitude = hn::And(given, B::splat(0x7FFF));
  const B::Words subnormal =
      B::bits(hn::ConvertTo(Tag<float>(), magnitude) * hn::Set(Tag<float>(), 0x1p-24F));
  const B::Words shifted = hn::ShiftLeft<13>(magnitude);
  const B::Words normal =
      hn::IfThenElse(magnitude < B::splat(B::kHalfInfinity), shifted + B::splat(B::kHalfRebias),
                     hn::Or(shifted, B::splat(B::kInfinity)));
  return B::real(hn::Or(hn::IfThenElse(magnitude < B::splat(0x400), subnormal, normal),
                        hn::ShiftLeft<16>(hn::Xor(given, magnitude))));
#endif
}

HWY_INLINE void store(Vector<float> x, float* to) { hn::StoreU(x, Tag<float>(), to); }
HWY_INLINE void store(Vector<double> x, double* to) { hn::StoreU(x, Tag<double>(), to); }

CAULK_INLINE_ON_CPU void store(Vector<float> x, BFloat16* to) {
  using B = Bits16;
  const B::Words magnitude = B::bits(hn::Abs(x));
  const B::Words rounded = B::round_off<16>(hn::Min(magnitude, B::splat(B::kInfinity)));
  B::store(hn::IfThenElse(magnitude > B::splat(B::kInfinity), B::splat(0x7FC0), rounded), x, to);
}

CAULK_INLINE_ON_CPU void store(Vector<float> x, Half* to) {
  using B = Bits16;
  const B::Words magnitude = B::bits(hn::Abs(x));
  const B::Words least_normal = B::splat(B::kHalfLeastNormal);
  const B::Words subnormal =
      hn::NearestInt(B::real(hn::Min(magnitude, least_normal)) * hn::Set(Tag<float>(), 0x1p24F));
  const B::Words normal =
      hn::Min(B::round_off<13>(magnitude - B::splat(B::kHalfRebias)), B::splat(B::kHalfInfinity));
  const B::Words rounded = hn::IfThenElse(magnitude < least_normal, subnormal, normal);
  B::store(hn::IfThenElse(magnitude > B::splat(B::kInfinity), B::splat(0x7E00), rounded), x, to);
}

// The first `count` lanes, which may be all or none; the rest load as zero.
template <class T>
CAULK_INLINE_ON_CPU Vector<Wide<T>> load_first(const T* from, int64_t count) {
  if (count >= kLanes<Wide<T>>) return load(from);
  if constexpr (std::is_floating_point_v<T> && kHasMaskedAccess) {
    return hn::MaskedLoad(hn::FirstN(Tag<T>(), std::max<int64_t>(count, 0)), Tag<T>(), from);
  }
  T lanes[kLanes<Wide<T>>] = {};
  if (count > 0) std::memcpy(lanes, from, count * sizeof(T));
  return load(lanes);
}

template <class T>
CAULK_INLINE_ON_CPU void store_first(Vector<Wide<T>> x, T* to, int64_t count) {
  if (count >= kLanes<Wide<T>>) return store(x, to);
  if constexpr (std::is_floating_point_v<T> && kHasMaskedAccess) {
    return hn::BlendedStore(x, hn::FirstN(Tag<T>(), std::max<int64_t>(count, 0)), Tag<T>(), to);
  }
  T lanes[kLanes<Wide<T>>];
  store(x, lanes);
  if (count > 0) std::memcpy(to, lanes, count * sizeof(T));
}

// sum += a b, where the sum lies. Left to choose, GCC moves the sums of an unrolled loop from register to
// register, and spills some.
template <class Value>
HWY_INLINE void add_product(Value a, Value b, Value& sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  if constexpr (std::is_same_v<Value, Vector<float>>) {
    asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else {
    asm("vfmadd231pd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// So that the compiler steps one pointer, and does not work out all its values ahead and spill them.
template <class T>
HWY_INLINE void step_pointer(T*& pointer, int64_t elements) {
  pointer += elements;
  asm("" : "+r"(pointer));
}

// Into the second-level cache. The addresses need not be valid.
template <class T>
HWY_INLINE void prefetch(const T* line, int64_t count) {
  constexpr int64_t kCacheLine = 64 / sizeof(T);
  for (int64_t i = 0; i < count; i += kCacheLine) __builtin_prefetch(line + i, 0, 2);
}

// Converts `width` elements, and then writes zeros up to `padded_width`. Null reads as zeros.
template <class From, class To>
HWY_NOINLINE void convert_row(const From* from, int64_t width, To* to, int64_t padded_width) {
  const int64_t given = from != nullptr ? width : 0;
  int64_t i = 0;
  for (; i + kLanes<Wide<To>> <= given; i += kLanes<Wide<To>>) store(load(from + i), to + i);
  if (i < given) store_first(load_first(from + i, given - i), to + i, given - i);
  std::fill(to + given, to + padded_width, To{});
}

// to += from
template <class From, class To>
HWY_NOINLINE void add_row(const From* from, int64_t width, To* to) {
  int64_t i = 0;
  for (; i + kLanes<Wide<To>> <= width; i += kLanes<Wide<To>>) store(load(from + i) + load(to + i), to + i);
  if (i < width)
    store_first(load_first(from + i, width - i) + load_first(to + i, width - i), to + i, width - i);
}

// As math/carry.hpp, for a whole number of vectors.
template <class Real>
HWY_NOINLINE void carry_row(Real* sums, Real* totals, int64_t width, Carry kind) {
  if (kind == Carry::kLast) return add_row(totals, width, sums);
  for (int64_t i = 0; i < width; i += kLanes<Real>) {
    const Vector<Real> total = kind == Carry::kFirst ? hn::Zero(Tag<Real>()) : load(totals + i);
    const Vector<Real> next = total + load(sums + i);
    const Vector<Real> left = load(sums + i) - (next - total);
    store(hn::IfThenElseZero(hn::IsFinite(left), left), sums + i);
    store(next, totals + i);
  }
}

// Likewise for a whole number of vectors.
template <class Real>
bool are_finite(const Real* values, int64_t count) {
  auto all = hn::FirstN(Tag<Real>(), kLanes<Real>);
  for (int64_t i = 0; i < count; i += kLanes<Real>) all = hn::And(all, hn::IsFinite(load(values + i)));
  return hn::AllTrue(Tag<Real>(), all);
}

// Each round moves one bit of an element's index from its lane to its vector. AVX2 crosses between the halves
// of a vector slowly, so there only the last round does.
template <class Real>
CAULK_INLINE_ON_CPU void transpose_square([[maybe_unused]] Vector<Real> (&block)[kLanes<Real>]) {
  [[maybe_unused]] constexpr int kCount = kLanes<Real>;
#if HWY_TARGET == HWY_AVX2
  constexpr int kHalf = kCount / 2;
  Vector<Real> next[kCount];
  CAULK_UNROLL_ON_CPU
  for (int round = 1; round < kHalf; round *= 2) {
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kCount; i += 2) {
      const int from = i / kHalf * kHalf + i % kHalf / 2;
      next[i] = hn::InterleaveLower(Tag<Real>(), block[from], block[from + kHalf / 2]);
      next[i + 1] = hn::InterleaveUpper(Tag<Real>(), block[from], block[from + kHalf / 2]);
    }
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kCount; ++i) block[i] = next[i];
  }
  CAULK_UNROLL_ON_CPU
  for (int i = 0; i < kHalf; ++i) {
    block[i] = hn::ConcatLowerLower(Tag<Real>(), next[kHalf + i], next[i]);
    block[kHalf + i] = hn::ConcatUpperUpper(Tag<Real>(), next[kHalf + i], next[i]);
  }
#elif HWY_TARGET != HWY_SCALAR
  CAULK_UNROLL_ON_CPU
  for (int round = 1; round < kCount; round *= 2) {
    Vector<Real> next[kCount];
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kCount / 2; ++i) {
      next[i] = hn::ConcatEven(Tag<Real>(), block[2 * i + 1], block[2 * i]);
      next[kCount / 2 + i] = hn::ConcatOdd(Tag<Real>(), block[2 * i + 1], block[2 * i]);
    }
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kCount; ++i) block[i] = next[i];
  }
#endif
}

// Evenly spaced lines, one for each lane. There are zeros past `length` in each, and in place of those past
// `count`.
template <class T>
struct Lines {
  const T* data;
  int64_t pitch, count, length;

  [[nodiscard]] HWY_INLINE Vector<Wide<T>> load_part(int line, int64_t first) const {
    if (line >= count || first >= length) return hn::Zero(Tag<Wide<T>>());
    return load_first(data + line * pitch + first, length - first);
  }
};

// Lane i is the product of line i and x, which has zeros up to a whole vector.
template <class T, class Element>
HWY_INLINE Vector<Wide<T>> dot_products(Lines<T> lines, const Element* x) {
  using Real = Wide<T>;
  Vector<Real> sums[kLanes<Real>];
  CAULK_KEEP_LOOP
  for (int i = 0; i < kLanes<Real>; ++i) {
    Vector<Real> even = hn::Zero(Tag<Real>());
    Vector<Real> odd = even;
    int64_t k = 0;
    for (; i < lines.count && k + 2 * kLanes<Real> <= lines.length; k += 2 * kLanes<Real>) {
      const T* line = lines.data + i * lines.pitch;
      even = hn::MulAdd(load(line + k), load(x + k), even);
      odd = hn::MulAdd(load(line + k + kLanes<Real>), load(x + k + kLanes<Real>), odd);
    }
    for (; k < lines.length; k += kLanes<Real>) even = hn::MulAdd(lines.load_part(i, k), load(x + k), even);
    sums[i] = even + odd;
  }
  transpose_square<Real>(sums);
  CAULK_UNROLL_ON_CPU
  for (int i = kLanes<Real> - 1; i > 0; --i) sums[(i - 1) / 2] += sums[i];
  return sums[0];
}

// Writes a vector for each of `positions`, `pitch` apart, whose lane i is from line i. Meanwhile it fetches
// the lines that follow, and what it is about to write.
template <class T>
HWY_NOINLINE void convert_columns(Lines<T> lines, Range positions, Wide<T>* to, int64_t pitch) {
  using Real = Wide<T>;
  const int64_t whole_end = lines.count >= kLanes<Real> ? std::min(lines.length, positions.end()) : 0;
  int64_t first = positions.first;
  for (; first + kLanes<Real> <= whole_end; first += kLanes<Real>) {
    Vector<Real> block[kLanes<Real>];
    const T* line = lines.data + first;
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kLanes<Real>; ++i, step_pointer(line, lines.pitch)) {
      block[i] = load(line);
      prefetch(line + kLanes<Real> * lines.pitch, 1);
      prefetch(to + (2 * kLanes<Real> + i) * pitch, 1);
    }
    transpose_square<Real>(block);
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kLanes<Real>; ++i, to += pitch) store(block[i], to);
  }
  for (; first < positions.end(); first += kLanes<Real>) {
    Vector<Real> block[kLanes<Real>];
    CAULK_KEEP_LOOP
    for (int i = 0; i < kLanes<Real>; ++i) block[i] = lines.load_part(i, first);
    transpose_square<Real>(block);
    for (int i = 0; i < std::min(kLanes<Real>, positions.end() - first); ++i, to += pitch)
      store(block[i], to);
  }
}

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
