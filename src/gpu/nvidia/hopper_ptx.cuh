// One function for each PTX instruction that only Hopper's own kernels use. They are built for sm_90a.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/nvidia/ptx.cuh"
#include "gpu/vendor/tensor_map.hpp"

namespace caulk::gpu::ptx {

// ---- Registers. Every thread of a warpgroup calls these alike.

template <int kCount>
CAULK_DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
CAULK_DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

// ---- Barriers.

// Barrier 0 is the whole block's, so these take 1 to 15.
CAULK_DEVICE void sync_warpgroup(int barrier) { asm volatile("bar.sync %0, 128;" ::"r"(barrier) : "memory"); }

// One warpgroup waits at a barrier until another has passed it.
CAULK_DEVICE void wait_for_other_warpgroup(int barrier) {
  asm volatile("bar.sync %0, 256;" ::"r"(barrier) : "memory");
}
CAULK_DEVICE void pass_for_other_warpgroup(int barrier) {
  asm volatile("bar.arrive %0, 256;" ::"r"(barrier) : "memory");
}

CAULK_DEVICE void arrive_if(bool arrives, uint32_t barrier) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p mbarrier.arrive.shared::cta.b64 _, [%1]; }" ::"r"(
                   static_cast<uint32_t>(arrives)),
               "r"(barrier)
               : "memory");
}

// At the same place in the cluster's block `rank`. It orders no access of this thread's for that block.
CAULK_DEVICE void arrive_in_block_if(bool arrives, uint32_t barrier, uint32_t rank) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%1]; }" ::"r"(
          static_cast<uint32_t>(arrives)),
      "r"(in_block(barrier, rank))
      : "memory");
}

// ---- Conditional accesses. A load that is skipped leaves its words as they are. With a branch instead, the
// compiler would wait for each one where the paths meet.

#define CAULK_LOAD_IF(type, words, address, condition, ...)                                                  \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, " condition ", 0; @p ld.global." type " " words ", [" address \
               "]; }"                                                                                        \
               : __VA_ARGS__                                                                                 \
               : "l"(from), "r"(static_cast<uint32_t>(loads))                                                \
               : "memory")

template <int kCount>
CAULK_DEVICE void load_if(bool loads, const void* from, uint32_t* to) {
  if constexpr (kCount == 1) {
    CAULK_LOAD_IF("b32", "%0", "%1", "%2", "+r"(to[0]));
  } else if constexpr (kCount == 2) {
    CAULK_LOAD_IF("v2.b32", "{%0,%1}", "%2", "%3", "+r"(to[0]), "+r"(to[1]));
  } else {
    CAULK_LOAD_IF("v4.b32", "{%0,%1,%2,%3}", "%4", "%5", "+r"(to[0]), "+r"(to[1]), "+r"(to[2]), "+r"(to[3]));
    if constexpr (kCount > 4) load_if<kCount - 4>(loads, static_cast<const uint4*>(from) + 1, to + 4);
  }
}

#undef CAULK_LOAD_IF

#define CAULK_STORE_IF(type, operands, ...)                                                  \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.shared." type " [%1], " operands \
               "; }" ::"r"(static_cast<uint32_t>(stores)),                                   \
               "r"(to), __VA_ARGS__)

CAULK_DEVICE void store_shared_if(bool stores, uint32_t to, uint16_t value) {
  CAULK_STORE_IF("b16", "%2", "h"(value));
}
CAULK_DEVICE void store_shared_if(bool stores, uint32_t to, float value) {
  CAULK_STORE_IF("f32", "%2", "f"(value));
}
CAULK_DEVICE void store_shared_if(bool stores, uint32_t to, uint2 value) {
  CAULK_STORE_IF("v2.b32", "{%2,%3}", "r"(value.x), "r"(value.y));
}

#undef CAULK_STORE_IF

// ---- Counters in global memory, by which blocks hand each other what they have stored.

CAULK_DEVICE void count_releasing(uint32_t* counter) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}

CAULK_DEVICE uint32_t read_acquiring(const uint32_t* counter) {
  uint32_t count;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
  return count;
}

CAULK_DEVICE void add_if(bool adds, float* to, float value) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p red.global.add.f32 [%1], %2; }" ::"r"(
                   static_cast<uint32_t>(adds)),
               "l"(to), "f"(value)
               : "memory");
}

// ---- The copy engine. A copy into shared memory counts its bytes on a barrier.

// These two put ordinary accesses before those of the copy engine and the tensor cores.
CAULK_DEVICE void fence_global_for_engines() { asm volatile("fence.proxy.async.global;" ::: "memory"); }
CAULK_DEVICE void fence_shared_for_engines() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

CAULK_DEVICE void load_bytes(uint32_t to, const void* from, uint32_t bytes, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

// Both addresses of the destination are in the other block.
CAULK_DEVICE void send_bytes(uint32_t to, uint32_t from, uint32_t bytes, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
          to),
      "r"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

// Returns when they are in global memory.
CAULK_DEVICE void store_bytes_and_wait(void* to, uint32_t from, uint32_t bytes) {
  asm volatile(
      "cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; cp.async.bulk.commit_group;"
      " cp.async.bulk.wait_group 0;" ::"l"(to),
      "r"(from), "r"(bytes)
      : "memory");
}

// To the same place, and on the same barrier, in each block of the cluster that has a bit in `blocks`.
CAULK_DEVICE void multicast_bytes(uint32_t to, const void* from, uint32_t bytes, uint32_t barrier,
                                  uint16_t blocks) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, "
      "[%3], "
      "%4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier), "h"(blocks)
      : "memory");
}

struct Box {
  int column, row, plane;
};

CAULK_DEVICE void load_box(uint32_t to, const TensorMap& map, Box box, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2,%3,%4}], "
      "[%5];" ::"r"(to),
      "l"(&map), "r"(box.column), "r"(box.row), "r"(box.plane), "r"(barrier)
      : "memory");
}

CAULK_DEVICE void multicast_box(uint32_t to, const TensorMap& map, Box box, uint32_t barrier,
                                uint16_t blocks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], "
      "[%1, {%2,%3,%4}], [%5], %6;" ::"r"(to),
      "l"(&map), "r"(box.column), "r"(box.row), "r"(box.plane), "r"(barrier), "h"(blocks)
      : "memory");
}

// What lies outside the array is not stored.
CAULK_DEVICE void store_box(const TensorMap& map, Box box, uint32_t from) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1,%2,%3}], [%4];" ::"l"(&map),
               "r"(box.column), "r"(box.row), "r"(box.plane), "r"(from)
               : "memory");
}

// Until this thread's stores have read their shared memory.
CAULK_DEVICE void wait_for_boxes_to_leave() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

CAULK_DEVICE void prefetch_box(const TensorMap& map, Box box) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1,%2,%3}];" ::"l"(&map), "r"(box.column),
               "r"(box.row), "r"(box.plane));
}

// ---- Tensor cores, for a warpgroup at a time.

// In a cluster an address also has the block's rank, which a description must not.
CAULK_DEVICE uint32_t in_sixteens(uint32_t address) { return address / 16 % (1 << 14); }

// Describes rows of 128 bytes from an address that is aligned to 1024. In row r, the 16 bytes numbered i lie
// in place i ^ (r % 8). The offset is whole slices, and then whole multiples of 32 bytes into the rows.
CAULK_DEVICE uint64_t swizzled_rows(uint32_t address, int offset) {
  constexpr uint64_t kSwizzleAndStride = uint64_t{1} << 62 | uint64_t{1024 / 16} << 32;
  return kSwizzleAndStride | (in_sixteens(address) + offset / 16);
}

// Describes kRows rows that lie as [16 bytes of terms][row], with no swizzle.
template <int kRows>
CAULK_DEVICE uint64_t interleaved_rows(uint32_t address, int offset) {
  constexpr uint64_t kRowGroupStride = uint64_t{128 / 16} << 32;
  return kRowGroupStride | (in_sixteens(address) + offset / 16 + (kRows << 16));
}

CAULK_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
CAULK_DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
CAULK_DEVICE void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The compiler does not know when a product runs, so this keeps other uses of its sums on their own side.
template <int kCount>
CAULK_DEVICE void fence_sums(float (&sums)[kCount]) {
  CAULK_UNROLL
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

#define CAULK_R4 "%0,%1,%2,%3"
#define CAULK_R8 CAULK_R4 ",%4,%5,%6,%7"
#define CAULK_R12 CAULK_R8 ",%8,%9,%10,%11"
#define CAULK_R16 CAULK_R12 ",%12,%13,%14,%15"
#define CAULK_R20 CAULK_R16 ",%16,%17,%18,%19"
#define CAULK_R24 CAULK_R20 ",%20,%21,%22,%23"
#define CAULK_R32 CAULK_R24 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define CAULK_R48 CAULK_R32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define CAULK_R64 CAULK_R48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define CAULK_R80 CAULK_R64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define CAULK_R96 CAULK_R80 ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define CAULK_R112 CAULK_R96 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define CAULK_R128 \
  CAULK_R112 ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define CAULK_D4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define CAULK_D8(i) CAULK_D4(i), CAULK_D4((i) + 4)
#define CAULK_D16(i) CAULK_D8(i), CAULK_D8((i) + 8)
#define CAULK_D32(i) CAULK_D16(i), CAULK_D16((i) + 16)
#define CAULK_D64(i) CAULK_D32(i), CAULK_D32((i) + 32)

#define CAULK_WGMMA(n, shape_and_types, sums, factors, order, ...)                            \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n shape_and_types " {" sums "}, " factors \
               ", 1, 1, 1" order ";"                                                          \
               : __VA_ARGS__                                                                  \
               : CAULK_FACTORS)
#define CAULK_CASE(n, sums, factors, order, ...)                            \
  if constexpr (kN == (n) && std::is_same_v<T, Half>)                       \
    CAULK_WGMMA(n, "k16.f32.f16.f16", sums, factors, order, __VA_ARGS__);   \
  if constexpr (kN == (n) && std::is_same_v<T, BFloat16>)                   \
    CAULK_WGMMA(n, "k16.f32.bf16.bf16", sums, factors, order, __VA_ARGS__); \
  if constexpr (kN == (n) && std::is_same_v<T, float>)                      \
  CAULK_WGMMA(n, "k8.f32.tf32.tf32", sums, factors, "", __VA_ARGS__)

// Starts d[64, kN] += a[64, k] b[kN, k]', where k is 32 bytes. Lane 4 g + q of warp w holds
// d[16 w + g + 8 r][8 j + 2 q + e] in d[4 j + 2 r + e].
template <class T, int kN>
CAULK_DEVICE void wgmma(float (&d)[kN / 2], uint64_t a, uint64_t b) {
  static_assert((kN >= 16 && kN <= 48) || kN == 64 || kN == 96 || kN == 128 || kN == 192 || kN == 256);
#define CAULK_FACTORS "l"(a), "l"(b)
  CAULK_CASE(16, CAULK_R8, "%8, %9", ", 0, 0", CAULK_D8(0));
  CAULK_CASE(24, CAULK_R12, "%12, %13", ", 0, 0", CAULK_D8(0), CAULK_D4(8));
  CAULK_CASE(40, CAULK_R20, "%20, %21", ", 0, 0", CAULK_D16(0), CAULK_D4(16));
  CAULK_CASE(32, CAULK_R16, "%16, %17", ", 0, 0", CAULK_D16(0));
  CAULK_CASE(48, CAULK_R24, "%24, %25", ", 0, 0", CAULK_D16(0), CAULK_D8(16));
  CAULK_CASE(64, CAULK_R32, "%32, %33", ", 0, 0", CAULK_D32(0));
  CAULK_CASE(96, CAULK_R48, "%48, %49", ", 0, 0", CAULK_D32(0), CAULK_D16(32));
  CAULK_CASE(128, CAULK_R64, "%64, %65", ", 0, 0", CAULK_D64(0));
  CAULK_CASE(192, CAULK_R96, "%96, %97", ", 0, 0", CAULK_D64(0), CAULK_D32(64));
  CAULK_CASE(256, CAULK_R128, "%128, %129", ", 0, 0", CAULK_D64(0), CAULK_D64(64));
#undef CAULK_FACTORS
}

// The same with a in registers, where each warp holds its 16 rows as mma does.
template <class T, int kN>
CAULK_DEVICE void wgmma(float (&d)[kN / 2], const uint4& a, uint64_t b) {
  static_assert(kN >= 16 && kN <= 40);
#define CAULK_FACTORS "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b)
  CAULK_CASE(16, CAULK_R8, "{%8,%9,%10,%11}, %12", ", 0", CAULK_D8(0));
  CAULK_CASE(24, CAULK_R12, "{%12,%13,%14,%15}, %16", ", 0", CAULK_D8(0), CAULK_D4(8));
  CAULK_CASE(32, CAULK_R16, "{%16,%17,%18,%19}, %20", ", 0", CAULK_D16(0));
  CAULK_CASE(40, CAULK_R20, "{%20,%21,%22,%23}, %24", ", 0", CAULK_D16(0), CAULK_D4(16));
#undef CAULK_FACTORS
}

}  // namespace caulk::gpu::ptx
