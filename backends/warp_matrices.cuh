// The instructions with which one warp feeds the tensor cores, from sm_80 on. tests/support/warp_matrices.h emulates
// them.
//
// A product is c[16,8] += a[16,K] b[K,8]. A register holds two 16-bit numbers and K is 16, or one TF32 and K is 8. Let
// a lane be 4 g + t, and count along K in registers. The lane then holds:
//
//   a[0] = a(g, t)    a[1] = a(g + 8, t)     a[2] = a(g, t + 4)    a[3] = a(g + 8, t + 4)
//   b0   = b(t, g)    b1   = b(t + 4, g)
//   c[0] = c(g, 2t)   c[1] = c(g, 2t + 1)    c[2] = c(g + 8, 2t)   c[3] = c(g + 8, 2t + 1)
#pragma once

#include "backends/kernels.cuh"

namespace hlofarm::kernels {

inline constexpr int kCacheLineBytes = 128;
// The bits of an f32 that a TF32 has.
inline constexpr u32 kTf32Bits = 0xffffe000;

#ifdef __CUDACC__

#define HF_MMA(SHAPE, TYPE)                                                  \
  asm("mma.sync.aligned." SHAPE ".row.col.f32." TYPE "." TYPE                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
__device__ inline void MmaBF16(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) { HF_MMA("m16n8k16", "bf16"); }
__device__ inline void MmaF16(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) { HF_MMA("m16n8k16", "f16"); }
// It ignores the low 13 bits of each operand.
__device__ inline void MmaTf32(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) { HF_MMA("m16n8k8", "tf32"); }
#undef HF_MMA

__device__ inline u32 RoundToTf32(float x) {
  u32 bits;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  bits &= kTf32Bits;
#endif
  return bits;
}

// Returns 2^x to within two units in the last place, or zero in place of a denormal.
__device__ inline float FastExp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline u32 OffsetInShared(const void* shared) { return __cvta_generic_to_shared(shared); }

// Loads four matrices of 8 rows of 16 bytes from shared memory. Lane 8 i + r gives the address of row r of matrix i.
// Lane 4 g + t gets word t of row g of each.
__device__ inline void LoadMatrices(u32 (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(OffsetInShared(row))
               : "memory");
}
// Here it gets the 16-bit element g of the rows 2 t and 2 t + 1.
__device__ inline void LoadTransposedMatrices(u32 (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(OffsetInShared(row))
               : "memory");
}

// Starts to copy 4, 8 or 16 aligned bytes from global to shared memory. If not `is_valid`, it reads nothing and writes
// zeros.
template <int kBytes>
__device__ void CopyAsync(void* shared, const void* global, bool is_valid = true) {
  const u32 to = OffsetInShared(shared);
  const int read = is_valid ? kBytes : 0;
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(global), "r"(read) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(global), "n"(kBytes), "r"(read)
                 : "memory");
  }
}
__device__ inline void PrefetchLine(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }
// Closes a group of this thread's copies, which may be empty.
__device__ inline void CommitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for all of this thread's groups but the latest kPending. Other threads see the data only after a barrier.
template <int kPending>
__device__ void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

#endif

}  // namespace hlofarm::kernels
