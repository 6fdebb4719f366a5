// Vectors of each element type, widened as they load and rounded as they store. Like every -inl file, this is
// compiled once for each Highway target.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "base/dtype.hpp"
#include "base/sizes.hpp"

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

// For a loop over registers.
#define CAULK_UNROLL_ON_CPU _Pragma("GCC unroll 16")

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
HWY_INLINE Vector<float> load(const BFloat16* from) {
  return Bits16::real(hn::ShiftLeft<16>(Bits16::load(from)));
}

HWY_INLINE Vector<float> load(const Half* from) {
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
}

HWY_INLINE void store(Vector<float> x, float* to) { hn::StoreU(x, Tag<float>(), to); }
HWY_INLINE void store(Vector<double> x, double* to) { hn::StoreU(x, Tag<double>(), to); }

HWY_INLINE void store(Vector<float> x, BFloat16* to) {
  using B = Bits16;
  const B::Words magnitude = B::bits(hn::Abs(x));
  const B::Words rounded = B::round_off<16>(hn::Min(magnitude, B::splat(B::kInfinity)));
  B::store(hn::IfThenElse(magnitude > B::splat(B::kInfinity), B::splat(0x7FC0), rounded), x, to);
}

HWY_INLINE void store(Vector<float> x, Half* to) {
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
HWY_INLINE Vector<Wide<T>> load_first(const T* from, int64_t count) {
  if (count >= kLanes<Wide<T>>) return load(from);
  if constexpr (std::is_floating_point_v<T> && kHasMaskedAccess) {
    return hn::MaskedLoad(hn::FirstN(Tag<T>(), std::max<int64_t>(count, 0)), Tag<T>(), from);
  }
  T lanes[kLanes<Wide<T>>] = {};
  if (count > 0) std::memcpy(lanes, from, count * sizeof(T));
  return load(lanes);
}

template <class T>
HWY_INLINE void store_first(Vector<Wide<T>> x, T* to, int64_t count) {
  if (count >= kLanes<Wide<T>>) return store(x, to);
  if constexpr (std::is_floating_point_v<T> && kHasMaskedAccess) {
    return hn::BlendedStore(x, hn::FirstN(Tag<T>(), std::max<int64_t>(count, 0)), Tag<T>(), to);
  }
  T lanes[kLanes<Wide<T>>];
  store(x, lanes);
  if (count > 0) std::memcpy(to, lanes, count * sizeof(T));
}

// Into the second-level cache. The addresses need not be valid.
template <class T>
HWY_INLINE void prefetch(const T* line, int64_t count) {
  constexpr int64_t kCacheLine = 64 / sizeof(T);
  for (int64_t i = 0; i < count; i += kCacheLine) __builtin_prefetch(line + i, 0, 2);
}

// Converts `width` elements, and then writes zeros up to `padded_width`. Null reads as zeros.
template <class From, class To>
void convert_row(const From* from, int64_t width, To* to, int64_t padded_width) {
  const int64_t given = from != nullptr ? width : 0;
  int64_t i = 0;
  for (; i + kLanes<Wide<To>> <= given; i += kLanes<Wide<To>>) store(load(from + i), to + i);
  if (i < given) store_first(load_first(from + i, given - i), to + i, given - i);
  std::fill(to + given, to + padded_width, To{});
}

// to += from
template <class From, class To>
void add_row(const From* from, int64_t width, To* to) {
  for (int64_t i = 0; i < width; i += kLanes<Wide<To>>) {
    store_first(load_first(from + i, width - i) + load_first(to + i, width - i), to + i, width - i);
  }
}

// Each round moves one bit of an element's index from its lane to its vector.
template <class Real>
HWY_INLINE void transpose_square([[maybe_unused]] Vector<Real> (&block)[kLanes<Real>]) {
#if HWY_TARGET != HWY_SCALAR
  constexpr int kCount = kLanes<Real>;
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

// Writes `rows` whole vectors, `pitch` apart. Lane i of each is from `lines[i]`, which gives `count` elements
// and then zeros, or is null for zeros alone.
template <class T>
void convert_columns(const T* const (&lines)[kLanes<Wide<T>>], int64_t count, Wide<T>* to, int64_t pitch,
                     int64_t rows) {
  using Real = Wide<T>;
  const bool has_every_line = std::ranges::count(lines, nullptr) == 0;
  const int64_t whole_rows = has_every_line ? std::min(count, rows) / kLanes<Real> * kLanes<Real> : 0;
  Vector<Real> block[kLanes<Real>];
  for (int64_t first = 0; first < whole_rows; first += kLanes<Real>) {
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kLanes<Real>; ++i) block[i] = load(lines[i] + first);
    transpose_square<Real>(block);
    CAULK_UNROLL_ON_CPU
    for (int i = 0; i < kLanes<Real>; ++i) store(block[i], to + (first + i) * pitch);
  }
  for (int64_t first = whole_rows; first < rows; first += kLanes<Real>) {
    for (int i = 0; i < kLanes<Real>; ++i) {
      const bool is_given = lines[i] != nullptr && first < count;
      block[i] = is_given ? load_first(lines[i] + first, count - first) : hn::Zero(Tag<Real>());
    }
    transpose_square<Real>(block);
    for (int i = 0; i < std::min(kLanes<Real>, rows - first); ++i) store(block[i], to + (first + i) * pitch);
  }
}

}  // namespace caulk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
