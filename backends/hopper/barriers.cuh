// Synchronizes the warps of a block, the blocks of a cluster and successive kernels on sm_90.
#pragma once

#include "backends/kernels.cuh"

namespace hlofarm::kernels::hopper {

inline constexpr int kWarpgroupSize = 4 * kWarpSize;

// Instructions name shared memory by addresses of 32 bits.
__device__ inline u32 SharedAddress(const void* pointer) { return static_cast<u32>(__cvta_generic_to_shared(pointer)); }

// Returns the number of the thread's warp in its block, in such a way that the compiler knows it to be uniform.
__device__ inline int WarpIndex() { return __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0); }

// Returns true in one lane of a warp, which is the same each time. All lanes must call it together.
__device__ inline bool ElectOne() {
  u32 is_elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(is_elected));
  return is_elected;
}

// Refers to a barrier in shared memory. A phase ends when all arrivals and all expected bytes have come.
struct Mbarrier {
  static constexpr int kBytes = 8;

  u32 address;

  // Returns a later barrier of an array.
  __device__ Mbarrier operator[](int index) const { return {address + index * kBytes}; }

  // One thread calls this and FenceBarrierInit, and then the block or the cluster synchronizes.
  __device__ void Init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  __device__ void Arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }

  // Arrives at the barrier with the same address in a block of the cluster, which may be this one.
  __device__ void ArriveInBlock(u32 rank) const {
    asm volatile(
        "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
        "  mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(address),
        "r"(rank)
        : "memory");
  }

  // Arrives, and makes the phase also wait for copies of this many bytes.
  __device__ void ArriveAndExpect(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }

  // Returns whether the phase of this parity has ended, after a short wait. On a new barrier, that of parity 1 has.
  __device__ bool TryWait(u32 parity) const {
    u32 has_ended;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(has_ended)
                 : "r"(address), "r"(parity)
                 : "memory");
    return has_ended;
  }

  __device__ void Wait(u32 parity) const {
    while (!TryWait(parity)) {
    }
  }
};

__device__ inline void FenceBarrierInit() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// A place in a ring of buffers. A consumer waits for `parity` at the stage's barrier that says "full", and a producer
// for `parity ^ 1` at the one that says "empty".
template <int kStages>
struct RingPosition {
  int stage = 0;
  u32 parity = 0;

  __device__ void Advance() {
    if (++stage == kStages) {
      stage = 0;
      parity ^= 1;
    }
  }
};

// Named barriers join some whole warps of a block. There are 16, and __syncthreads uses number 0.
__device__ inline void SyncNamed(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
__device__ inline void ArriveNamed(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

__device__ inline u32 RankInCluster() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// Waits for all threads of the cluster. A block must not end while another may still arrive at its barriers.
__device__ inline void SyncCluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// A kernel that starts early must call this before it touches global memory.
__device__ inline void WaitForEarlierKernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// Lets the next kernel begin, if it is one that starts early, once every block has called this or ended.
__device__ inline void LetNextKernelStart() { asm volatile("griddepcontrol.launch_dependents;"); }

// These set how many registers each thread of a warpgroup has: a multiple of 8, from 24 to 256.
template <int kRegisters>
__device__ void ShrinkRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
__device__ void GrowRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace hlofarm::kernels::hopper
