// What a generated epilogue works on: strips of neighbouring elements, in global memory and in a tile of sums.
#pragma once

#include "backends/hopper/wgmma.cuh"
#include "backends/tiled_dot/tile_orders.cuh"

namespace hlofarm::kernels::tiled_dot {

inline constexpr int kStripLength = 8;
inline constexpr int kVectorBytes = 16;

// A strip of stored elements. It is kept as words, since the compiler would give each narrow element a register.
template <typename Stored>
struct alignas(sizeof(Stored) == 1 ? 8 : 16) Strip {
  u32 words[kStripLength * sizeof(Stored) / sizeof(u32)];

  __device__ Stored operator[](int lane) const {
    if constexpr (sizeof(Stored) < sizeof(u32)) {
      constexpr int kInWord = sizeof(u32) / sizeof(Stored);
      constexpr int kBits = 8 * sizeof(Stored);
      return static_cast<Stored>(words[lane / kInWord] >> lane % kInWord * kBits & (1 << kBits) - 1);
    } else {
      Stored element;
      memcpy(&element, &words[lane * sizeof(Stored) / sizeof(u32)], sizeof(Stored));
      return element;
    }
  }
};

template <typename Stored>
__device__ Strip<Stored> LoadStrip(const Stored* from) {
  return *reinterpret_cast<const Strip<Stored>*>(from);
}

__device__ inline void PrefetchStrip(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// The compiler would put a plain store, and all that leads to it, behind a branch.
template <typename Stored>
__device__ void StoreStripIf(bool condition, const Strip<Stored>& strip, Stored* to) {
  const u32* words = strip.words;
  if constexpr (sizeof(strip) < kVectorBytes) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.u32 [%1], {%2, %3}; }" ::"r"(int{condition}),
                 "l"(to), "r"(words[0]), "r"(words[1])
                 : "memory");
  } else {
#pragma unroll
    for (int byte = 0; byte < sizeof(strip); byte += kVectorBytes, words += kVectorBytes / sizeof(u32)) {
      asm volatile(
          "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.u32 [%1], {%2, %3, %4, %5}; }" ::"r"(int{condition}),
          "l"(to + byte / sizeof(Stored)), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
          : "memory");
    }
  }
}

template <typename Stored>
__device__ Strip<Stored> MakeStrip(const Stored (&elements)[kStripLength]) {
  Strip<Stored> strip;
  memcpy(&strip, elements, sizeof(strip));
  return strip;
}

// Computes on both halves of a word. Each result is rounded, so no two ops are fused.
template <hopper::HalfType kType>
struct Pairs {
#define HF_PAIR_FUNCTION(name, instruction)                         \
  static __device__ u32 name(u32 a, u32 b) {                        \
    if constexpr (kType == hopper::HalfType::kBF16) {               \
      asm(instruction ".rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b)); \
    } else {                                                        \
      asm(instruction ".rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));  \
    }                                                               \
    return a;                                                       \
  }
  HF_PAIR_FUNCTION(Add, "add")
  HF_PAIR_FUNCTION(Subtract, "sub")
  HF_PAIR_FUNCTION(Multiply, "mul")
#undef HF_PAIR_FUNCTION
};

// These serve a logistic that is spelled 1 / (1 + exp(x)). There they give the bits of FastExp and FastDivide in fewer
// instructions, because a denormal power vanishes in the sum, which is never below one.
__device__ inline float FlushedExp(float x) {
  constexpr float kLog2OfE = 1.44269504F;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * kLog2OfE));
  return x;
}
__device__ inline float InverseOfAtLeastOne(float x) {
  // The scaling lets a denormal result through.
  constexpr float kScale = 0.25F;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * kScale));
  return __fmul_rn(x, kScale);
}

// The epilogue that only stores the sums.
template <typename Dot, bool kIsBatched>
struct StoreSums {
  struct Columns {};
  using Inputs = Strip<typename Dot::Sum>;

  typename Dot::Sum* out;

  __device__ Columns LoadColumns(u32 /*matrix*/, u32 /*strip*/) const { return {}; }
  __device__ void Prefetch(u32 /*matrix*/, u32 /*row*/, u32 /*strip*/) const {}
  __device__ Inputs Load(const auto& sums, u32 /*matrix*/, u32 /*row*/, u32 strip) const {
    return sums(0, strip * kStripLength);
  }
  __device__ void Finish(const Columns& /*columns*/, const Inputs& sums, u64 matrix, u32 row, u32 strip,
                         bool exists) const {
    StoreStripIf(exists, sums, out + ((kIsBatched ? matrix * Dot::kM : 0) + row) * Dot::kN + strip * kStripLength);
  }
};

// The finished sums of a tile, in shared memory and in the dot's own type. Those of sibling dots are side by side.
template <typename Dot>
struct SumTile {
  using Sum = typename Dot::Sum;
  static constexpr int kColumns = Dot::kSiblings * Dot::kTileColumns;
  static constexpr int kBytes = kTileRows * kColumns * sizeof(Sum);

  hopper::SharedTile<kTileRows> memory;

  // A warp stores its 16 rows of a wgmma's sums.
  __device__ void Store(int first_row, const float (&sums)[kColumns / 2]) const {
    const u32 lane = threadIdx.x % kWarpSize;
    if constexpr (sizeof(Sum) == sizeof(u16)) {
#pragma unroll
      for (int i = 0; i < kColumns / 2; i += 8) {
        u32 pairs[4];
#pragma unroll
        for (int j = 0; j < 4; ++j) pairs[j] = hopper::PackPair<Dot::kType>(sums[i + 2 * j], sums[i + 2 * j + 1]);
        hopper::StoreMatrices(At(first_row + lane % 16, 2 * i, lane / 16 * 8), pairs);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kColumns / 2; i += 2) {
        const u32 address = At(first_row + lane / 4 + i % 4 * 4, i / 4 * 8, lane % 4 * 2);
        asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(address), "f"(sums[i]), "f"(sums[i + 1]) : "memory");
      }
    }
  }

  __device__ Strip<Sum> Load(int sibling, u32 row, u32 column) const {
    Strip<Sum> strip;
#pragma unroll
    for (int i = 0; i < sizeof(strip) / kVectorBytes; ++i) {
      u32* words = strip.words + i * kVectorBytes / sizeof(u32);
      asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(memory.At(row, (sibling * Dot::kTileColumns + column) * sizeof(Sum) + i * kVectorBytes)));
    }
    return strip;
  }

 private:
  // The column is the sum of a constant and a thread's own part, which never carries into the next panel.
  __device__ u32 At(u32 row, int constant, u32 own) const {
    constexpr int kPanelColumns = 128 / sizeof(Sum);
    return memory.At(row, (constant % kPanelColumns + own) * sizeof(Sum)) +
           constant / kPanelColumns * memory.kPanelBytes;
  }
};

}  // namespace hlofarm::kernels::tiled_dot
