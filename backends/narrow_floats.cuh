// Converts between f32 and the bits of narrow floats, in CUDA C++.
#pragma once

#include "backends/kernels.cuh"

namespace hlofarm::kernels {

template <typename To, typename From>
__device__ To WithBits(From from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

__device__ inline float FromBF16(u16 bits) { return WithBits<float>(u32{bits} << 16); }
__device__ inline u16 ToBF16(float value) {
  const u32 bits = WithBits<u32>(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

#ifdef __CUDACC__
__device__ inline float FromF16(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
__device__ inline u16 ToF16(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#else
inline float FromF16(u16 bits) { return WithBits<_Float16>(bits); }
inline u16 ToF16(float value) { return WithBits<u16>(static_cast<_Float16>(value)); }
#endif

// These round two numbers into the halves of a word.
#if __CUDA_ARCH__ >= 800
__device__ inline u32 ToBF16Pair(float low, float high) {
  u32 bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}
__device__ inline u32 ToF16Pair(float low, float high) {
  u32 bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}
#else
__device__ inline u32 ToBF16Pair(float low, float high) { return ToBF16(low) | u32{ToBF16(high)} << 16; }
__device__ inline u32 ToF16Pair(float low, float high) { return ToF16(low) | u32{ToF16(high)} << 16; }
#endif

// A narrow float in memory, which casts to and from f32.
template <float (*kWiden)(u16), u16 (*kRound)(float)>
class NarrowFloat {
 public:
  NarrowFloat() = default;
  __device__ explicit NarrowFloat(float value) : bits_(kRound(value)) {}
  __device__ explicit operator float() const { return kWiden(bits_); }

 private:
  u16 bits_;
};

}  // namespace hlofarm::kernels
