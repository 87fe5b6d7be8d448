// How the kernel for few rows reaches memory, and the other blocks of its cluster.
#pragma once

#include "backends/hopper/barriers.cuh"
#include "backends/narrow_floats.cuh"

namespace hlofarm::kernels::gemv {

// Loads 1, 2, 4, 8 or 16 aligned bytes.
template <int kBytes>
__device__ void Load(const u8* from, u32* words) {
  if constexpr (kBytes == 16) {
    const uint4 loaded = *reinterpret_cast<const uint4*>(from);
    words[0] = loaded.x;
    words[1] = loaded.y;
    words[2] = loaded.z;
    words[3] = loaded.w;
  } else if constexpr (kBytes == 8) {
    const uint2 loaded = *reinterpret_cast<const uint2*>(from);
    words[0] = loaded.x;
    words[1] = loaded.y;
  } else {
    words[0] = kBytes == 4   ? *reinterpret_cast<const u32*>(from)
               : kBytes == 2 ? *reinterpret_cast<const u16*>(from)
                             : *from;
  }
}

// Does the same for what is read only once, which should not push the inputs out of the L1 cache.
template <int kBytes>
__device__ void Stream(const u8* from, u32* words) {
  if constexpr (kBytes == 16) {
    asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(from));
  } else if constexpr (kBytes == 8) {
    asm volatile("ld.global.L1::no_allocate.v2.u32 {%0, %1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "l"(from));
  } else {
    Load<kBytes>(from, words);
  }
}

// Returns where a dynamic slice starts.
template <typename Integer>
__device__ u32 LoadStart(const u8* from, s64 last) {
  return min(max(s64{*reinterpret_cast<const Integer*>(from)}, s64{0}), last);
}

// Kernels overlap from sm_90 on.
#if __CUDA_ARCH__ >= 900
using hopper::LetNextKernelStart;
using hopper::WaitForEarlierKernel;
#else
__device__ inline void LetNextKernelStart() {}
__device__ inline void WaitForEarlierKernel() {}
#endif

// These need a cluster. They order no other access to memory, since a fence would take longer than a small product.
__device__ inline void ArriveInCluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
__device__ inline void WaitInCluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
// Stores to the same place in another block's shared memory, and counts the bytes at that block's barrier.
__device__ inline void SendToBlock(u32 rank, float& shared, float value, hopper::Mbarrier barrier) {
  asm volatile(
      "{ .reg .b32 to, count; mapa.shared::cluster.u32 to, %1, %0; mapa.shared::cluster.u32 count, %2, %0;"
      "  st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %3, [count]; }" ::"r"(rank),
      "r"(hopper::SharedAddress(&shared)), "r"(barrier.address), "r"(WithBits<u32>(value))
      : "memory");
}

}  // namespace hlofarm::kernels::gemv
