// Takes elements out of loaded words, and widens them with few instructions. All places are constants, counted from the
// start of the first word.
#pragma once

#include "backends/narrow_floats.cuh"

namespace hlofarm::kernels::gemv {

template <typename T>
__device__ T ElementAt(const u32* words, int byte) {
  if constexpr (sizeof(T) == 8) {
    return WithBits<T>(words[byte / 4] | u64{words[byte / 4 + 1]} << 32);
  } else {
    return WithBits<T>(words[byte / 4] >> byte % 4 * 8);
  }
}

// Joins the 16-bit elements that start at two bytes.
__device__ inline u32 PairAt(const u32* words, int low, int high) {
  if (low % 4 == 0 && high == low + 2) return words[low / 4];
  return __byte_perm(words[low / 4], words[high / 4], 0x5410 + low % 4 * 0x11 + high % 4 * 0x1100);
}

// Returns (x & mask) ^ flipped, for which the compiler would take two instructions.
__device__ inline u32 MaskAndFlip(u32 x, u32 mask, u32 flipped) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(x) : "r"(mask), "r"(flipped));
  return x;
}

// An integer becomes a float by taking the low bits of one whose last place is 1, from which that is then subtracted.
// The instructions that convert are several times slower.
__device__ inline float FromSmallInteger(int number) {
  constexpr float kBase = 0x1.8p23F;
  return WithBits<float>(WithBits<int>(kBase) + number) - kBase;
}

// Returns a field of at most 8 bits, plus a constant. Flipping a sign bit adds its weight.
template <int kBits, bool kIsSigned, int kAddend>
__device__ float FieldAt(const u32* words, int bit) {
  constexpr u32 kSign = kIsSigned ? 1 << (kBits - 1) : 0;
  const int shift = bit % 16;
  const float base = 1 << (23 - shift);
  const u32 half = words[bit / 32] >> (bit % 32 - shift);
  const u32 sum = MaskAndFlip(half, ((1 << kBits) - 1) << shift, WithBits<u32>(base) | kSign << shift);
  const float number = WithBits<float>(sum) - (base + kSign);
  return kAddend == 0 ? number : number + kAddend;
}

__device__ inline float E5M2At(const u32* words, int byte) { return FromF16(ElementAt<u8>(words, byte) << 8); }

// It needs sm_89. Neighbours share the conversion.
__device__ inline float E4M3At(const u32* words, int byte) {
  u32 halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(ElementAt<u16>(words, byte / 2 * 2)));
  return FromF16(halves >> byte % 2 * 16);
}

// Rounds to nearest, where the tensor cores would cut off the low bits.
__device__ inline u32 ToTf32(float value) {
  u32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

// Arithmetic on both halves of a word, which are bf16 or f16. Each op rounds once.
template <bool kIsBF16>
class Pairs {
 public:
  static __device__ u32 Of(float low, float high) { return kIsBF16 ? ToBF16Pair(low, high) : ToF16Pair(low, high); }
  static __device__ u32 Add(u32 a, u32 b) { return MultiplyAdd(a, Twice(1), b); }
  static __device__ u32 Subtract(u32 a, u32 b) { return MultiplyAdd(b, Twice(-1), a); }
  static __device__ u32 Multiply(u32 a, u32 b) { return MultiplyAdd(a, b, kSignBit * kBothHalves); }

  // Does what FieldAt does, for two fields.
  template <int kBits, bool kIsSigned, int kAddend>
  static __device__ u32 FieldsAt(const u32* words, int low, int high) {
    constexpr int kSign = 1 << (kBits - 1);
    const u32 both = low % 16 == high % 16
                         ? PairAt(words, low / 16 * 2, high / 16 * 2) >> low % 16
                         : __byte_perm(words[low / 32] >> low % 32, words[high / 32] >> high % 32, 0x5410);
    const auto in_base = [&](u32 mask, u32 flipped) {
      return MaskAndFlip(both, mask * kBothHalves, Twice(kBase) | flipped * kBothHalves);
    };
    if constexpr (kBits > kMantissa) {
      // The top bit falls on the lowest of the exponent, where it doubles the base.
      const u32 number = Subtract(in_base(kSign - 1, 0), in_base(kSign, kIsSigned ? 0 : kSign));
      return Plus<kAddend + (kIsSigned ? 0 : kSign)>(number);
    } else {
      const u32 sum = in_base(2 * kSign - 1, kIsSigned ? kSign : 0);
      constexpr int kExcess = kBase + (kIsSigned ? kSign : 0);
      constexpr bool kIsOneStep = kExcess - kAddend <= 2 * kBase;
      return Plus<kIsOneStep ? 0 : kAddend>(Plus<(kIsOneStep ? kAddend : 0) - kExcess>(sum));
    }
  }

 private:
  static constexpr int kMantissa = kIsBF16 ? 7 : 10;
  static constexpr int kBias = kIsBF16 ? 127 : 15;
  static constexpr int kBase = 1 << kMantissa;  // Its last place is 1.
  static constexpr u32 kSignBit = 0x8000;
  static constexpr u32 kBothHalves = 0x10001;

  // The integer must not be 0, and the format must hold it.
  static constexpr __device__ u32 Twice(int integer) {
    const u32 size = integer < 0 ? -integer : integer;
    int exponent = 0;
    while (size >> (exponent + 1) != 0) ++exponent;
    const u32 bits = ((exponent + kBias - 1) << kMantissa) + (size << kMantissa >> exponent);
    return (integer < 0 ? bits | kSignBit : bits) * kBothHalves;
  }

  template <int kInteger>
  static __device__ u32 Plus(u32 pair) {
    if constexpr (kInteger != 0) pair = Add(pair, Twice(kInteger));
    return pair;
  }

  static __device__ u32 MultiplyAdd(u32 a, u32 b, u32 c) {
    if constexpr (kIsBF16) {
      asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    } else {
      asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    }
    return a;
  }
};

using BF16Pairs = Pairs<true>;
using F16Pairs = Pairs<false>;

}  // namespace hlofarm::kernels::gemv
