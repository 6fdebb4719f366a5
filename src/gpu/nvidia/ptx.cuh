// One function for each PTX instruction that the tuned kernels use. Shared memory is named by 32-bit
// addresses.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "base/dtype.hpp"
#include "base/sizes.hpp"
#include "gpu/vendor/intrinsics.cuh"

namespace caulk::gpu::ptx {

CAULK_DEVICE uint32_t address_of(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

// Relative error at most 2^-11.
CAULK_DEVICE float tanh_approx(float x) {
  float y;
  asm("tanh.approx.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

CAULK_DEVICE float round_to_tf32(float x) {
  uint32_t word;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(word) : "f"(x));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(x));
#endif
  return __uint_as_float(word);
}

// These two keep a NaN. The bound is positive.
CAULK_DEVICE float clamp(float x, float bound) {
#if __CUDA_ARCH__ >= 860
  asm("min.NaN.xorsign.abs.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
#else
  asm("max.NaN.f32 %0, %0, %1; min.NaN.f32 %0, %0, %2;" : "+f"(x) : "f"(-bound), "f"(bound));
#endif
  return x;
}

CAULK_DEVICE float clamp_to_finite(float x) {
  asm("max.NaN.f32 %0, %0, 0fFF7FFFFF; min.NaN.f32 %0, %0, 0f7F7FFFFF;" : "+f"(x));
  return x;
}

// Two values rounded to T, in one word.
template <class T>
CAULK_DEVICE uint32_t pack_pair(float low, float high) {
  uint32_t word;
  if constexpr (std::is_same_v<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

// ---- Conditional stores to global memory. An `if` would become a branch, which nothing is scheduled across.

#define CAULK_STORE_IF(type, operands, ...)                                                  \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global." type " [%1], " operands \
               "; }" ::"r"(static_cast<uint32_t>(stores)),                                   \
               "l"(to), __VA_ARGS__)

CAULK_DEVICE void store_if(bool stores, void* to, Half value) {
  CAULK_STORE_IF("b16", "%2", "h"(value.bits));
}
CAULK_DEVICE void store_if(bool stores, void* to, BFloat16 value) {
  CAULK_STORE_IF("b16", "%2", "h"(value.bits));
}
CAULK_DEVICE void store_if(bool stores, void* to, float value) { CAULK_STORE_IF("f32", "%2", "f"(value)); }
CAULK_DEVICE void store_if(bool stores, void* to, uint2 value) {
  CAULK_STORE_IF("v2.b32", "{%2,%3}", "r"(value.x), "r"(value.y));
}
CAULK_DEVICE void store_if(bool stores, void* to, float4 value) {
  CAULK_STORE_IF("v4.f32", "{%2,%3,%4,%5}", "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w));
}

#undef CAULK_STORE_IF

CAULK_DEVICE void prefetch_if(bool fetches, const void* from) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p prefetch.global.L2 [%1]; }" ::"r"(
                   static_cast<uint32_t>(fetches)),
               "l"(from));
}

// ---- Words that pass between blocks through L2, each whole. They order no other access.

CAULK_DEVICE void post_if(bool posts, void* to, uint32_t word) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.relaxed.gpu.global.b32 [%1], %2; }" ::"r"(
                   static_cast<uint32_t>(posts)),
               "l"(to), "r"(word)
               : "memory");
}

// Leaves `word` as it was unless it polls.
CAULK_DEVICE void poll_if(bool polls, const void* from, uint32_t& word) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p ld.relaxed.gpu.global.b32 %0, [%2]; }"
               : "+r"(word)
               : "r"(static_cast<uint32_t>(polls)), "l"(from)
               : "memory");
}

// As one integer it keeps its four registers. As a struct, or under a predicate, it would be copied as soon
// as it was asked for, which waits for it.
using WideWord = __uint128_t;

// Compilers before CUDA 12.8 take such an operand only in halves, which makes a step up to a tenth longer.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
CAULK_DEVICE uint4 parts_of(WideWord word) {
  uint4 parts;
  asm volatile("{ .reg .b64 a, b; mov.b128 {a, b}, %4; mov.b64 {%0, %1}, a; mov.b64 {%2, %3}, b; }"
               : "=r"(parts.x), "=r"(parts.y), "=r"(parts.z), "=r"(parts.w)
               : "q"(word));
  return parts;
}

CAULK_DEVICE void post_if(bool posts, void* to, WideWord word) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.relaxed.gpu.global.b128 [%1], %2; }" ::"r"(
                   static_cast<uint32_t>(posts)),
               "l"(to), "q"(word)
               : "memory");
}

CAULK_DEVICE WideWord poll(const void* from) {
  WideWord word;
  asm volatile("ld.relaxed.gpu.global.b128 %0, [%1];" : "=q"(word) : "l"(from) : "memory");
  return word;
}
#else
CAULK_DEVICE uint4 parts_of(WideWord word) { return std::bit_cast<uint4>(word); }

CAULK_DEVICE void post_if(bool posts, void* to, WideWord word) {
  asm volatile(
      "{ .reg .pred p; .reg .b128 word; setp.ne.u32 p, %0, 0; mov.b128 word, {%2, %3};"
      " @p st.relaxed.gpu.global.b128 [%1], word; }" ::"r"(static_cast<uint32_t>(posts)),
      "l"(to), "l"(static_cast<uint64_t>(word)), "l"(static_cast<uint64_t>(word >> 64))
      : "memory");
}

CAULK_DEVICE WideWord poll(const void* from) {
  uint64_t low, high;
  asm volatile("{ .reg .b128 word; ld.relaxed.gpu.global.b128 word, [%2]; mov.b128 {%0, %1}, word; }"
               : "=l"(low), "=l"(high)
               : "l"(from)
               : "memory");
  return WideWord{high} << 64 | low;
}
#endif

// ---- Tensor cores. Lane l is in group g = l / 4, at place q = l % 4.

// d[16, 8] += a[16, k] b[k, 8], where k is 16, or 8 in TF32. The lane holds d[g + 8 (i / 2)][2 q + i % 2] in
// d[i].
template <class T>
CAULK_DEVICE void mma(float (&d)[4], const uint4& a, const uint2& b) {
#define CAULK_MMA(k, type)                                         \
  asm("mma.sync.aligned.m16n8k" k ".row.col.f32." type "." type    \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])             \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
  if constexpr (std::is_same_v<T, Half>) {
    CAULK_MMA("16", "f16");
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    CAULK_MMA("16", "bf16");
  } else {
    CAULK_MMA("8", "tf32");
  }
#undef CAULK_MMA
}

// Two operands b from 32 lines of 16 bytes, of which lane l gives the address of line l. A line is one term's
// eight columns in 16-bit, and four terms of one column in fp32.
template <class T>
CAULK_DEVICE void load_b_operands(uint32_t line, uint2& first, uint2& second) {
#define CAULK_LOAD(order)                                                               \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(first.x), "=r"(first.y), "=r"(second.x), "=r"(second.y)           \
               : "r"(line)                                                              \
               : "memory")
  if constexpr (sizeof(T) == 2) {
    CAULK_LOAD(".trans");
  } else {
    CAULK_LOAD("");
  }
#undef CAULK_LOAD
}

// One, from the lines that the first 16 lanes give.
template <class T>
CAULK_DEVICE void load_b_operand(uint32_t line, uint2& b) {
#define CAULK_LOAD(order)                                                         \
  asm volatile("ldmatrix.sync.aligned.m8n8.x2" order ".shared.b16 {%0,%1}, [%2];" \
               : "=r"(b.x), "=r"(b.y)                                             \
               : "r"(line)                                                        \
               : "memory")
  if constexpr (sizeof(T) == 2) {
    CAULK_LOAD(".trans");
  } else {
    CAULK_LOAD("");
  }
#undef CAULK_LOAD
}

// ---- Copies from global to shared memory that do not hold up the thread.

// Reads kBytes, or else fills them with zeros.
template <int kBytes>
CAULK_DEVICE void copy_async_if(bool reads, uint32_t to, const void* from) {
  asm volatile(
      "{ .reg .pred skip; setp.eq.u32 skip, %3, 0; cp.async.ca.shared.global [%0], [%1], %2, skip; }" ::"r"(
          to),
      "l"(from), "n"(kBytes), "r"(static_cast<uint32_t>(reads))
      : "memory");
}

CAULK_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most kPending of this thread's committed groups are still on their way.
template <int kPending>
CAULK_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// In a kernel that may start early, this waits until all work ahead of it in the stream is done.
CAULK_DEVICE void wait_for_stream() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// ---- Clusters, from compute capability 9.0.

CAULK_DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.release.aligned; barrier.cluster.wait.acquire.aligned;" ::: "memory");
}

// The same place in the shared memory of the cluster's block `rank`.
CAULK_DEVICE uint32_t in_block(uint32_t address, uint32_t rank) {
  uint32_t remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

CAULK_DEVICE void init_barrier(uint32_t barrier, uint32_t arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

CAULK_DEVICE void arrive_expecting_bytes(uint32_t barrier, uint32_t bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

CAULK_DEVICE void wait_for_phase(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{ .reg .pred done; retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra retry; "
      "}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// The same for a barrier that counts other blocks' stores, which only the cluster's scope makes visible. A
// relaxed wait and then a fence would also wait for the thread's asynchronous copies.
CAULK_DEVICE void wait_for_stores(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{ .reg .pred done; retry: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1;"
      " @!done bra retry; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// Stores to any block of the cluster, and counts the bytes on a barrier in that same block.
CAULK_DEVICE void store_async(uint32_t to, uint32_t word, uint32_t barrier) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(to),
               "r"(word), "r"(barrier)
               : "memory");
}

CAULK_DEVICE void store_async(uint32_t to, const float (&values)[1], uint32_t barrier) {
  store_async(to, __float_as_uint(values[0]), barrier);
}

CAULK_DEVICE void store_async(uint32_t to, const float (&values)[2], uint32_t barrier) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1,%2}, [%3];" ::"r"(to),
               "f"(values[0]), "f"(values[1]), "r"(barrier)
               : "memory");
}

}  // namespace caulk::gpu::ptx
