// Multiplies matrices of 16-bit floats on the tensor cores of sm_90a. A warpgroup adds the product of A (64 x 16) and
// B (16 x N) to N / 2 sums in each thread, where N is a multiple of 8 up to 256:
//
//   PinRegisters(sums);
//   BeginWgmmas();
//   Wgmma<HalfType::kBF16, Major::kK, Major::kK>(sums, a.Descriptor(0, 0), b.Descriptor(0, 0), /*accumulates=*/false);
//   CommitWgmmas();
//   WaitForWgmmas<0>();
//   PinRegisters(sums);
//
// In lane l of warp w, sums[i] is at row 16 * w + l / 4 + 8 * (i / 2 % 2) and column 8 * (i / 4) + 2 * (l % 4) + i % 2.
// An A in registers has the same layout, so it is 8 successive sums, packed in pairs.
#pragma once

#include "backends/hopper/shared_tiles.cuh"

namespace hlofarm::kernels::hopper {

inline constexpr int kWgmmaRows = 64;
inline constexpr int kWgmmaTerms = 16;

enum class HalfType { kBF16, kF16 };

// Says which dimension of an operand is contiguous: that of the terms, or the other.
enum class Major { kK = 0, kMN = 1 };

// Rounds two floats to the nearest, and puts the first in the low half.
template <HalfType kType>
__device__ u32 PackPair(float first, float second) {
  u32 pair;
  if constexpr (kType == HalfType::kBF16) {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  }
  return pair;
}

// Orders the warpgroup's earlier uses of registers before the wgmmas that follow.
__device__ inline void BeginWgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Makes a group of the wgmmas since the last group.
__device__ inline void CommitWgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all but the latest kPending groups.
template <int kPending>
__device__ void WaitForWgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving uses of these registers across this point. It does not know that wgmma is
// asynchronous.
template <int kCount>
__device__ void PinRegisters(float (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(values[i])::"memory");
}
template <int kCount>
__device__ void PinRegisters(u32 (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(values[i])::"memory");
}

// The end of the instruction's name.
template <HalfType kType>
struct WgmmaTypes {
  static constexpr char kText[] = ".f32.bf16.bf16";
};
template <>
struct WgmmaTypes<HalfType::kF16> {
  static constexpr char kText[] = ".f32.f16.f16";
};

// Inline assembly has neither arrays nor named operands, so each N spells out its sums, and numbers the operands after
// them.
// clang-format off
#define HF_SUMS_8(F, G) F(0) G(1) G(2) G(3)
#define HF_SUMS_16(F, G) HF_SUMS_8(F, G) G(4) G(5) G(6) G(7)
#define HF_SUMS_24(F, G) HF_SUMS_16(F, G) G(8) G(9) G(10) G(11)
#define HF_SUMS_32(F, G) HF_SUMS_24(F, G) G(12) G(13) G(14) G(15)
#define HF_SUMS_40(F, G) HF_SUMS_32(F, G) G(16) G(17) G(18) G(19)
#define HF_SUMS_48(F, G) HF_SUMS_40(F, G) G(20) G(21) G(22) G(23)
#define HF_SUMS_56(F, G) HF_SUMS_48(F, G) G(24) G(25) G(26) G(27)
#define HF_SUMS_64(F, G) HF_SUMS_56(F, G) G(28) G(29) G(30) G(31)
#define HF_SUMS_72(F, G) HF_SUMS_64(F, G) G(32) G(33) G(34) G(35)
#define HF_SUMS_80(F, G) HF_SUMS_72(F, G) G(36) G(37) G(38) G(39)
#define HF_SUMS_88(F, G) HF_SUMS_80(F, G) G(40) G(41) G(42) G(43)
#define HF_SUMS_96(F, G) HF_SUMS_88(F, G) G(44) G(45) G(46) G(47)
#define HF_SUMS_104(F, G) HF_SUMS_96(F, G) G(48) G(49) G(50) G(51)
#define HF_SUMS_112(F, G) HF_SUMS_104(F, G) G(52) G(53) G(54) G(55)
#define HF_SUMS_120(F, G) HF_SUMS_112(F, G) G(56) G(57) G(58) G(59)
#define HF_SUMS_128(F, G) HF_SUMS_120(F, G) G(60) G(61) G(62) G(63)
#define HF_SUMS_136(F, G) HF_SUMS_128(F, G) G(64) G(65) G(66) G(67)
#define HF_SUMS_144(F, G) HF_SUMS_136(F, G) G(68) G(69) G(70) G(71)
#define HF_SUMS_152(F, G) HF_SUMS_144(F, G) G(72) G(73) G(74) G(75)
#define HF_SUMS_160(F, G) HF_SUMS_152(F, G) G(76) G(77) G(78) G(79)
#define HF_SUMS_168(F, G) HF_SUMS_160(F, G) G(80) G(81) G(82) G(83)
#define HF_SUMS_176(F, G) HF_SUMS_168(F, G) G(84) G(85) G(86) G(87)
#define HF_SUMS_184(F, G) HF_SUMS_176(F, G) G(88) G(89) G(90) G(91)
#define HF_SUMS_192(F, G) HF_SUMS_184(F, G) G(92) G(93) G(94) G(95)
#define HF_SUMS_200(F, G) HF_SUMS_192(F, G) G(96) G(97) G(98) G(99)
#define HF_SUMS_208(F, G) HF_SUMS_200(F, G) G(100) G(101) G(102) G(103)
#define HF_SUMS_216(F, G) HF_SUMS_208(F, G) G(104) G(105) G(106) G(107)
#define HF_SUMS_224(F, G) HF_SUMS_216(F, G) G(108) G(109) G(110) G(111)
#define HF_SUMS_232(F, G) HF_SUMS_224(F, G) G(112) G(113) G(114) G(115)
#define HF_SUMS_240(F, G) HF_SUMS_232(F, G) G(116) G(117) G(118) G(119)
#define HF_SUMS_248(F, G) HF_SUMS_240(F, G) G(120) G(121) G(122) G(123)
#define HF_SUMS_256(F, G) HF_SUMS_248(F, G) G(124) G(125) G(126) G(127)

#define HF_FIRST_NAME(i) "%" #i
#define HF_NEXT_NAME(i) ", %" #i
#define HF_FIRST_SUM(i) "+f"(sums[i])
#define HF_NEXT_SUM(i) , "+f"(sums[i])
#define HF_WGMMA_TEXT(n, types, accumulates, operands)                                          \
  "{ .reg .pred p; setp.ne.b32 p, %" #accumulates ", 0; wgmma.mma_async.sync.aligned.m64n" #n "k16%" #types \
  " {" HF_SUMS_##n(HF_FIRST_NAME, HF_NEXT_NAME) "}, " operands "; }"

#define HF_WGMMA(n, i0, i1, i2, i3, i4, i5, i6, i7)                                                            \
  template <HalfType kType, Major kA, Major kB>                                                                \
  __device__ void Wgmma(float (&sums)[n / 2], u64 a, u64 b, bool accumulates) {                                \
    asm volatile(HF_WGMMA_TEXT(n, i0, i1, "%" #i2 ", %" #i3 ", p, 1, 1, %" #i4 ", %" #i5)                      \
                 : HF_SUMS_##n(HF_FIRST_SUM, HF_NEXT_SUM)                                                      \
                 : "C"(WgmmaTypes<kType>::kText), "r"(int{accumulates}), "l"(a), "l"(b),                       \
                   "n"(static_cast<int>(kA)), "n"(static_cast<int>(kB)));                                      \
  }                                                                                                            \
  template <HalfType kType, Major kB>                                                                          \
  __device__ void Wgmma(float (&sums)[n / 2], const u32 (&a)[4], u64 b, bool accumulates) {                    \
    asm volatile(HF_WGMMA_TEXT(n, i0, i1, "{%" #i2 ", %" #i3 ", %" #i4 ", %" #i5 "}, %" #i6 ", p, 1, 1, %" #i7) \
                 : HF_SUMS_##n(HF_FIRST_SUM, HF_NEXT_SUM)                                                      \
                 : "C"(WgmmaTypes<kType>::kText), "r"(int{accumulates}), "r"(a[0]), "r"(a[1]), "r"(a[2]),      \
                   "r"(a[3]), "l"(b), "n"(static_cast<int>(kB)));                                              \
  }

HF_WGMMA(8, 4, 5, 6, 7, 8, 9, 10, 11)
HF_WGMMA(16, 8, 9, 10, 11, 12, 13, 14, 15)
HF_WGMMA(24, 12, 13, 14, 15, 16, 17, 18, 19)
HF_WGMMA(32, 16, 17, 18, 19, 20, 21, 22, 23)
HF_WGMMA(40, 20, 21, 22, 23, 24, 25, 26, 27)
HF_WGMMA(48, 24, 25, 26, 27, 28, 29, 30, 31)
HF_WGMMA(56, 28, 29, 30, 31, 32, 33, 34, 35)
HF_WGMMA(64, 32, 33, 34, 35, 36, 37, 38, 39)
HF_WGMMA(72, 36, 37, 38, 39, 40, 41, 42, 43)
HF_WGMMA(80, 40, 41, 42, 43, 44, 45, 46, 47)
HF_WGMMA(88, 44, 45, 46, 47, 48, 49, 50, 51)
HF_WGMMA(96, 48, 49, 50, 51, 52, 53, 54, 55)
HF_WGMMA(104, 52, 53, 54, 55, 56, 57, 58, 59)
HF_WGMMA(112, 56, 57, 58, 59, 60, 61, 62, 63)
HF_WGMMA(120, 60, 61, 62, 63, 64, 65, 66, 67)
HF_WGMMA(128, 64, 65, 66, 67, 68, 69, 70, 71)
HF_WGMMA(136, 68, 69, 70, 71, 72, 73, 74, 75)
HF_WGMMA(144, 72, 73, 74, 75, 76, 77, 78, 79)
HF_WGMMA(152, 76, 77, 78, 79, 80, 81, 82, 83)
HF_WGMMA(160, 80, 81, 82, 83, 84, 85, 86, 87)
HF_WGMMA(168, 84, 85, 86, 87, 88, 89, 90, 91)
HF_WGMMA(176, 88, 89, 90, 91, 92, 93, 94, 95)
HF_WGMMA(184, 92, 93, 94, 95, 96, 97, 98, 99)
HF_WGMMA(192, 96, 97, 98, 99, 100, 101, 102, 103)
HF_WGMMA(200, 100, 101, 102, 103, 104, 105, 106, 107)
HF_WGMMA(208, 104, 105, 106, 107, 108, 109, 110, 111)
HF_WGMMA(216, 108, 109, 110, 111, 112, 113, 114, 115)
HF_WGMMA(224, 112, 113, 114, 115, 116, 117, 118, 119)
HF_WGMMA(232, 116, 117, 118, 119, 120, 121, 122, 123)
HF_WGMMA(240, 120, 121, 122, 123, 124, 125, 126, 127)
HF_WGMMA(248, 124, 125, 126, 127, 128, 129, 130, 131)
HF_WGMMA(256, 128, 129, 130, 131, 132, 133, 134, 135)
// clang-format on

}  // namespace hlofarm::kernels::hopper
