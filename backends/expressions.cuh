// What the text of cuda_expressions.h calls, beside CUDA's own math library.
#pragma once

#include "backends/kernels.cuh"
#include "backends/narrow_floats.cuh"

namespace hlofarm::kernels::scalar {

using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = kernels::s64;

template <typename T>
inline constexpr bool kIsSigned = static_cast<T>(-1) < static_cast<T>(0);

// Keeps the low bits of an integer, and extends the sign if T has one.
template <typename T, int kBits, typename Integer>
__device__ T Wrap(Integer x) {
  constexpr int kUnused = 8 * sizeof(T) - kBits;
  if constexpr (kBits == 1) {
    return (x & 1) != 0;
  } else {
    return static_cast<T>(static_cast<T>(x) << kUnused) >> kUnused;
  }
}

// The ops on integers of kBits bits, whose values have the type T. A pred has one bit.
template <typename T, int kBits>
struct Integers {
  // Arithmetic wraps only in an unsigned type that is not promoted.
  static __device__ auto Unsigned(T x) {
    if constexpr (kBits > 32) {
      return static_cast<u64>(x);
    } else {
      return static_cast<u32>(x);
    }
  }
  static __device__ auto Pattern(T x) { return Unsigned(x) & ~decltype(Unsigned(x)){0} >> kUnused; }
  static __device__ T Wrapped(auto x) { return Wrap<T, kBits>(x); }
  static __device__ bool IsNegative(T x) { return kIsSigned<T> && static_cast<s64>(x) < 0; }
  static __device__ bool IsMinusOne(T x) { return kIsSigned<T> && x == static_cast<T>(-1); }
  static constexpr int kUnused = (kBits > 32 ? 64 : 32) - kBits;

  static __device__ T Negate(T a) { return Wrapped(0 - Unsigned(a)); }
  static __device__ T Abs(T a) { return IsNegative(a) ? Negate(a) : a; }
  static __device__ T Sign(T a) { return IsNegative(a) ? static_cast<T>(-1) : static_cast<T>(a != 0); }
  static __device__ T Not(T a) { return Wrapped(~Unsigned(a)); }
  static __device__ T CountOnes(T a) { return Wrapped(__popcll(Pattern(a))); }
  static __device__ T CountLeadingZeros(T a) { return Wrapped(__clzll(Pattern(a)) - (64 - kBits)); }
  static __device__ T And(T a, T b) { return a & b; }
  static __device__ T Or(T a, T b) { return a | b; }
  static __device__ T Xor(T a, T b) { return a ^ b; }
  static __device__ T Add(T a, T b) { return Wrapped(Unsigned(a) + Unsigned(b)); }
  static __device__ T Subtract(T a, T b) { return Wrapped(Unsigned(a) - Unsigned(b)); }
  static __device__ T Multiply(T a, T b) { return Wrapped(Unsigned(a) * Unsigned(b)); }
  static __device__ T Maximum(T a, T b) { return a < b ? b : a; }
  static __device__ T Minimum(T a, T b) { return a < b ? a : b; }
  static __device__ T Divide(T a, T b) { return b == 0 ? Wrapped(-1) : IsMinusOne(b) ? Negate(a) : Wrapped(a / b); }
  static __device__ T Remainder(T a, T b) { return b == 0 ? a : IsMinusOne(b) ? T{0} : Wrapped(a % b); }
  static __device__ T ShiftLeft(T a, T b) { return Unsigned(b) < kBits ? Wrapped(Unsigned(a) << b) : T{0}; }
  static __device__ T ShiftRightLogical(T a, T b) { return Unsigned(b) < kBits ? Wrapped(Pattern(a) >> b) : T{0}; }
  static __device__ T ShiftRightArithmetic(T a, T b) {
    return Wrapped(Wrap<s64, kBits>(a) >> (Unsigned(b) < kBits ? Unsigned(b) : kBits - 1));
  }
  static __device__ T Power(T a, T b) {
    if (IsNegative(b) && a != 1 && !IsMinusOne(a)) return 0;
    T result = 1;
    for (auto exponent = Pattern(b); exponent != 0; exponent >>= 1, a = Multiply(a, a)) {
      if (exponent % 2 == 1) result = Multiply(result, a);
    }
    return result;
  }
};

// Converts a float to an integer of kBits bits.
template <typename T, int kBits, typename Float>
__device__ T Saturate(Float x) {
  constexpr u64 kLargest = ~u64{0} >> (64 - kBits + kIsSigned<T>);
  constexpr Float kLimit = 2 * static_cast<Float>(kLargest / 2 + 1);
  if (x >= kLimit) return static_cast<T>(kLargest);
  if (x > (kIsSigned<T> ? -kLimit : 0)) return static_cast<T>(x);
  return kIsSigned<T> && x < 0 ? static_cast<T>(~kLargest) : T{0};
}

// The formats of narrow floats.
struct BF16 {
  static __device__ float Widen(u16 bits) { return FromBF16(bits); }
  static __device__ u16 Narrow(float value) { return ToBF16Pair(value, 0); }
  static __device__ u32 NarrowPair(float low, float high) { return ToBF16Pair(low, high); }
  static __device__ float Round(float value) { return WithBits<float>(ToBF16Pair(0, value)); }
};
struct F16 {
  static __device__ float Widen(u16 bits) { return FromF16(bits); }
  static __device__ u16 Narrow(float value) { return ToF16(value); }
  static __device__ u32 NarrowPair(float low, float high) { return ToF16Pair(low, high); }
  static __device__ float Round(float value) { return Widen(Narrow(value)); }
};

#ifdef __CUDACC__

// kOverflow is the first pattern past the largest finite number. Where that is the sign bit, there is no -0.
template <int kMantissa, int kBias, u32 kOverflow, bool kHasInfinity>
struct F8 {
  static constexpr u32 kSign = 0x80;
  static constexpr u32 kInfinity = 0x7f800000;
  static constexpr int kDropped = 23 - kMantissa;
  // This factor takes a number to the f32 that has the same exponent field, and that is denormal if the number is.
  static __device__ float Rebias(int sign) { return WithBits<float>((127 + sign * (kBias - 127)) << 23); }

  static __device__ float Widen(u8 bits) {
    const u32 size = bits % kSign;
    float value = WithBits<float>(size << kDropped) * Rebias(-1);
    if (kOverflow == kSign ? bits == kSign : size >= kOverflow)
      value = WithBits<float>(kHasInfinity && size == kOverflow ? kInfinity : ~0U >> 1);
    return bits > kSign || (bits == kSign && kOverflow != kSign) ? -value : value;
  }
  static __device__ u8 Narrow(float value) {
    const u32 size = WithBits<u32>(fabs(value));
    // Adding a number whose last place is the format's smallest step rounds to that step.
    const float shifter = WithBits<float>((128 + kDropped - kBias) << 23);
    const u32 small = WithBits<u32>(__fadd_rn(fabs(value), shifter)) & 0xff;
    const u32 rounded = (size + (1 << (kDropped - 1)) - 1 + (size >> kDropped & 1)) >> kDropped;
    u32 pattern = min(size < (128 - kBias) << 23 ? small : rounded - ((127 - kBias) << kMantissa), kOverflow);
    if (size > kInfinity && kHasInfinity) pattern = kSign - 1;
    return signbit(value) && (pattern != 0 || kOverflow != kSign) ? pattern | kSign : pattern;
  }
  static __device__ float Round(float value) { return Widen(Narrow(value)); }
};

// The compiler never fuses these into a multiply-add.
__device__ inline float Add(float a, float b) { return __fadd_rn(a, b); }
__device__ inline double Add(double a, double b) { return __dadd_rn(a, b); }
__device__ inline float Subtract(float a, float b) { return __fsub_rn(a, b); }
__device__ inline double Subtract(double a, double b) { return __dsub_rn(a, b); }
__device__ inline float Multiply(float a, float b) { return __fmul_rn(a, b); }
__device__ inline double Multiply(double a, double b) { return __dmul_rn(a, b); }
__device__ inline float Divide(float a, float b) { return __fdiv_rn(a, b); }
__device__ inline double Divide(double a, double b) { return __ddiv_rn(a, b); }

// These pass a NaN on, and take -0 to be less than +0.
template <typename Float>
__device__ Float Maximum(Float a, Float b) {
  return isnan(a) ? a : isnan(b) ? b : fmax(a, b);
}
template <typename Float>
__device__ Float Minimum(Float a, Float b) {
  return isnan(a) ? a : isnan(b) ? b : fmin(a, b);
}
#if __CUDA_ARCH__ >= 800
__device__ inline float Maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
__device__ inline float Minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

template <typename Float>
__device__ Float Sign(Float x) {
  return x < 0 ? -1 : x > 0 ? 1 : x;
}
template <typename Float>
__device__ Float Logistic(Float x) {
  const Float small = exp(-fabs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

// These are precise enough for narrow floats.
__device__ inline float FastExp(float x) {
  asm("ex2.approx.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504F));
  return x;
}
__device__ inline float FastDivide(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
__device__ inline float FastLogistic(float x) {
  const float small = FastExp(-fabs(x));
  float inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(1 + small));
  return x < 0 ? Multiply(small, inverse) : inverse;
}
__device__ inline float FastTanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
// The polynomial is a minimax fit of log2(erfc(x)) / x, up to where erfc underflows. The relative error is under 2^-10.
__device__ inline float FastErfc(float x) {
  constexpr float kUnderflow = 10.25F;
  constexpr float kCoefficients[] = {4.0342593e-07F, -1.8812933e-05F, 0.00037470222F, -0.0042081696F,
                                     0.02987426F,    -0.1446106F,     -0.92394821F,   -1.6260622F};
  const float size = Minimum(fabs(x), kUnderflow);
  float sum = kCoefficients[0];
#pragma unroll
  for (int i = 1; i < sizeof(kCoefficients) / sizeof(float); ++i) sum = fmaf(sum, size, kCoefficients[i]);
  float tail;
  asm("ex2.approx.f32 %0, %1;" : "=f"(tail) : "f"(sum * size));
  return x < 0 ? 2 - tail : tail;
}

__device__ inline s32 BitsOf(float x) { return WithBits<s32>(x); }
__device__ inline s64 BitsOf(double x) { return WithBits<s64>(x); }

// Returns an integer that sorts as the float does in the total order.
template <typename Float>
__device__ auto OrderKey(Float x) {
  const auto bits = BitsOf(x);
  return bits < 0 ? bits ^ static_cast<decltype(bits)>(~u64{0} >> (65 - 8 * sizeof(x))) : bits;
}

// Rounds to odd, so that a second rounding gives the same result as rounding the original once.
__device__ inline float TowardsZero(double x) { return __double2float_rz(x); }
__device__ inline float TowardsZero(s32 x) { return __int2float_rz(x); }
__device__ inline float TowardsZero(u32 x) { return __uint2float_rz(x); }
__device__ inline float TowardsZero(s64 x) { return __ll2float_rz(x); }
__device__ inline float TowardsZero(u64 x) { return __ull2float_rz(x); }
template <typename T>
__device__ float NarrowToOdd(T x) {
  const float cut = TowardsZero(x);
  return WithBits<float>(BitsOf(cut) | (static_cast<T>(cut) != x));
}

// With kExponent 0, the range stays as it is.
template <int kExponent, int kMantissa, typename Float>
__device__ Float ReducePrecision(Float x) {
  if (isnan(x)) return x;
  if constexpr (constexpr int kDropped = (sizeof(x) == sizeof(float) ? 23 : 52) - kMantissa; kDropped > 0) {
    const auto bits = BitsOf(x);
    const auto half = (decltype(bits){1} << (kDropped - 1)) - 1 + (bits >> kDropped & 1);
    x = WithBits<Float>((bits + half) >> kDropped << kDropped);
  }
  if constexpr (kExponent > 0) {
    constexpr int kBias = (1 << (kExponent - 1)) - 1;
    const auto power = [](s64 n) { return static_cast<Float>(WithBits<double>((1023 + n) << 52)); };
    if (fabs(x) >= power(kBias + 1)) x *= power(1024);
    if (fabs(x) < power(1 - kBias)) x *= 0;
  }
  return x;
}

#endif

}  // namespace hlofarm::kernels::scalar
