// Copies between global and shared memory with the tensor memory accelerator of sm_90. One thread issues each copy.
// Coordinates count elements and are listed innermost first. A box in shared memory is aligned to 128 bytes, and to
// 8 rows if it is swizzled. A load gives zeros outside the array, and a store leaves out what lies there.
#pragma once

#include "backends/hopper/barriers.cuh"

namespace hlofarm::kernels::hopper {

// Issues a copy with the coordinates `at` as operands 0 to 4, of which it names the first kRank.
#define HF_TMA_OF_RANK(rank, coordinates, name, before, after, ...)                                              \
  if constexpr (kRank == rank) {                                                                                 \
    asm volatile(name "." #rank "d" before "[%5, {" coordinates "}]" after ";" ::"r"(at[0]), "r"(at[1 % kRank]), \
                 "r"(at[2 % kRank]), "r"(at[3 % kRank]), "r"(at[4 % kRank]), "l"(&map)__VA_OPT__(, ) __VA_ARGS__ \
                 : "memory");                                                                                    \
  }
#define HF_TMA(...)                                \
  static_assert(kRank >= 2 && kRank <= 5);         \
  HF_TMA_OF_RANK(2, "%0, %1", __VA_ARGS__)         \
  HF_TMA_OF_RANK(3, "%0, %1, %2", __VA_ARGS__)     \
  HF_TMA_OF_RANK(4, "%0, %1, %2, %3", __VA_ARGS__) \
  HF_TMA_OF_RANK(5, "%0, %1, %2, %3, %4", __VA_ARGS__)

__device__ inline void PrefetchMap(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Loads a box, as in LoadBox(to, map, {column, row}, full). The barrier counts all its bytes, even those outside the
// array.
template <int kRank>
__device__ void LoadBox(u32 to, const TensorMap& map, const int (&at)[kRank], Mbarrier barrier) {
  HF_TMA("cp.async.bulk.tensor", ".shared::cluster.global.mbarrier::complete_tx::bytes [%6], ", ", [%7]", "r"(to),
         "r"(barrier.address))
}

// Loads a box to the same address in each block of the cluster whose bit is set, and counts it at each one's barrier.
template <int kRank>
__device__ void MulticastBox(u32 to, const TensorMap& map, const int (&at)[kRank], Mbarrier barrier, u16 blocks) {
  HF_TMA("cp.async.bulk.tensor", ".shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%6], ",
         ", [%7], %8", "r"(to), "r"(barrier.address), "h"(blocks))
}

// Brings a box into the L2 cache.
template <int kRank>
__device__ void PrefetchBox(const TensorMap& map, const int (&at)[kRank]) {
  HF_TMA("cp.async.bulk.prefetch.tensor", ".L2.global ", "")
}

template <int kRank>
__device__ void StoreBox(u32 from, const TensorMap& map, const int (&at)[kRank]) {
  HF_TMA("cp.async.bulk.tensor", ".global.shared::cta.bulk_group ", ", [%6]", "r"(from))
}

// Adds a box to the array atomically, in the map's type. It counts as a store.
template <int kRank>
__device__ void AddBox(u32 from, const TensorMap& map, const int (&at)[kRank]){
    HF_TMA("cp.reduce.async.bulk.tensor", ".global.shared::cta.add.bulk_group ", ", [%6]", "r"(from))}
#undef HF_TMA
#undef HF_TMA_OF_RANK

// These copy contiguous bytes, without a map. The addresses and the size are multiples of 16.
__device__ inline void LoadBytes(u32 to, const void* from, u32 bytes, Mbarrier barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier.address)
               : "memory");
}
__device__ inline void AddFloats(u32 from, float* to, u32 bytes) {
  asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(to), "r"(from),
               "r"(bytes)
               : "memory");
}

// Makes a group of the stores that this thread has issued since its last group.
__device__ inline void CommitStores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all but this thread's latest kPending groups have read their shared memory.
template <int kPending>
__device__ void WaitForStoresToRead() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// Waits until all but this thread's latest kPending groups are complete.
template <int kPending>
__device__ void WaitForStores() {
  asm volatile("cp.async.bulk.wait_group %0;" ::"n"(kPending) : "memory");
}

// Shows this thread's writes to shared memory to later copies and to wgmma. It comes before the barrier between them.
__device__ inline void FenceSharedWrites() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

}  // namespace hlofarm::kernels::hopper
