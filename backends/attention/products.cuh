// A warp's two kinds of product, of tiles in shared memory and matrices in its registers.
#pragma once

#include "backends/attention/arrays.cuh"

namespace hlofarm::kernels::attention {

inline constexpr float kLowestFloat = -3.40282347e38F;

__device__ inline int Lane() { return threadIdx.x % kWarpSize; }
// The four lanes of a quad hold the same rows of a matrix.
__device__ inline int Quad() { return Lane() / 4; }
__device__ inline int LaneInQuad() { return Lane() % 4; }

template <typename T>
__device__ T SumOfQuad(T x) {
  x += __shfl_xor_sync(kAllLanes, x, 1);
  return x + __shfl_xor_sync(kAllLanes, x, 2);
}

// A matrix that is spread over a warp, as the tensor cores leave it. A lane holds two rows of each strip, and two of
// every eight columns. It numbers them from 0, as its own rows and its own columns.
template <int kStrips, int kColumns>
struct Fragment {
  static constexpr int kOwnRows = 2 * kStrips;
  static constexpr int kOwnColumns = kColumns / 4;

  static __device__ int RowOf(int own_row) { return 8 * own_row + Quad(); }
  static __device__ int ColumnOf(int own_column) { return own_column / 2 * 8 + 2 * LaneInQuad() + own_column % 2; }
  __device__ float& operator()(int own_row, int own_column) {
    return blocks[own_row / 2][own_column / 2][own_row % 2 * 2 + own_column % 2];
  }

  float blocks[kStrips][kColumns / 8][4] = {};
};

// Calls `visit` with each number below kCount, in unrolled code.
template <int kCount>
__device__ __forceinline__ void Unrolled(auto visit) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) visit(i);
}

// Four registers for the tensor cores: one left operand, or two right ones.
template <Number kNumber>
struct Operand {
  // At full precision, splits each f32 into a TF32 and the rest.
  __device__ void Split() {
    if constexpr (kNumber == Number::kF32) {
      Unrolled<4>([&](int i) {
        const float whole = WithBits<float>(words[i]);
        words[i] = RoundToTf32(whole);
        rests[i] = WithBits<u32>(whole - WithBits<float>(words[i]));
      });
    }
  }

  // Adds the product with one half of `right`.
  __device__ void MultiplyAdd(const Operand& right, int half, float (&sums)[4]) const {
    const u32 b0 = right.words[2 * half];
    const u32 b1 = right.words[2 * half + 1];
    if constexpr (kNumber == Number::kBF16) {
      MmaBF16(sums, words, b0, b1);
    } else if constexpr (kNumber == Number::kF16) {
      MmaF16(sums, words, b0, b1);
    } else if constexpr (kNumber == Number::kTf32) {
      MmaTf32(sums, words, b0, b1);
    } else {
      float terms[4] = {};
      MmaTf32(terms, rests, b0, b1);
      MmaTf32(terms, words, right.rests[2 * half], right.rests[2 * half + 1]);
      // The rest of an infinity is NaN, which must not replace the infinite product.
      Unrolled<4>([&](int i) { terms[i] = fmaxf(terms[i], kLowestFloat); });
      MmaTf32(terms, words, b0, b1);
      // Tensor cores truncate their sums, so a long sum there would drift.
      Unrolled<4>([&](int i) { sums[i] += terms[i]; });
    }
  }

  u32 words[4];
  u32 rests[4];
};

// Returns the products of each row of `left` with each row of `right`. Both are tiles of arrays like `Like`.
template <typename Like, int kStrips, int kColumns>
__device__ __forceinline__ Fragment<kStrips, kColumns> MultiplyRows(const u8* left, const u8* right) {
  constexpr int kStripBytes = kStrip * Like::kSharedRowBytes;
  constexpr int kStepBytes = 32;
  left += Lane() % 16 * Like::kSharedRowBytes + Lane() / 16 * 16;
  right += (Lane() % 8 + Lane() / 16 * 8) * Like::kSharedRowBytes + Lane() / 8 % 2 * 16;
  const auto load = [](const u8* row) {
    Operand<Like::kNumber> operand;
    LoadMatrices(operand.words, row);
    operand.Split();
    return operand;
  };
  Fragment<kStrips, kColumns> products;
  constexpr int kSteps = Padded(Like::kFeatures) * Like::kBytes / kStepBytes;
  // More code would take long to compile, and gain nothing.
  constexpr int kUnrolled = Like::kNumber == Number::kF32 ? 2 : 8;
#pragma unroll kUnrolled
  for (int step = 0; step < kSteps; ++step) {
    Operand<Like::kNumber> a[kStrips];
    Unrolled<kStrips>([&](int strip) { a[strip] = load(left + strip * kStripBytes + step * kStepBytes); });
    Unrolled<kColumns / kStrip>([&](int pair) {
      const auto b = load(right + pair * kStripBytes + step * kStepBytes);
      Unrolled<2 * kStrips>([&](int i) { a[i / 2].MultiplyAdd(b, i % 2, products.blocks[i / 2][2 * pair + i % 2]); });
    });
  }
  return products;
}

// Weighted sums of the rows of an array like `Like`.
// For f32, the terms of each step are taken in another order, in which the weights are already in the right lanes.
template <typename Like, int kStrips>
class RowSums {
 public:
  template <int kTerms>
  __device__ __forceinline__ void Add(const Fragment<kStrips, kTerms>& weights, const u8* rows) {
    constexpr int kSteps = kTerms / kStepTerms;
    Operand<kNumber> a[kSteps][kStrips];
    Unrolled<kSteps * kStrips>(
        [&](int i) { a[i / kStrips][i % kStrips] = Left(weights.blocks[i % kStrips], i / kStrips); });
    const auto add = [&](int step, int pair, auto& to, int place) {
      const Operand<kNumber> b = Right(rows + step * kStepTerms * Like::kSharedRowBytes + pair * kStrip * Like::kBytes);
      Unrolled<2 * kStrips>([&](int i) { a[step][i / 2].MultiplyAdd(b, i % 2, to.blocks[i / 2][2 * place + i % 2]); });
    };
    if constexpr (kNumber == Number::kF32) {
      // Each tile is summed from zero, which bounds the error of a long sum.
      Unrolled<kPairs>([&](int pair) {
        Fragment<kStrips, kStrip> of_tile;
        Unrolled<kSteps>([&](int step) { add(step, pair, of_tile, 0); });
        Unrolled<2 * kStrips * 4>([&](int i) { sums_(i / 4, 4 * pair + i % 4) += of_tile(i / 4, i % 4); });
      });
    } else {
      Unrolled<kSteps * kPairs>([&](int i) { add(i / kPairs, i % kPairs, sums_, i % kPairs); });
    }
  }

  __device__ __forceinline__ void Scale(int own_row, float factor) {
    Unrolled<4 * kPairs>([&](int column) { sums_(own_row, column) *= factor; });
  }

  // Calls visit(feature, four) for this lane's share of a row. All lanes must call it.
  __device__ __forceinline__ void ForEachFour(int own_row, auto visit) {
    Unrolled<kPairs>([&](int pair) {
      const auto x = [&](int column) { return sums_(own_row, 4 * pair + column); };
      const bool is_odd = Lane() % 2 == 1;
      const float first = __shfl_xor_sync(kAllLanes, is_odd ? x(0) : x(2), 1);
      const float second = __shfl_xor_sync(kAllLanes, is_odd ? x(1) : x(3), 1);
      visit(pair * kStrip + Lane() % 2 * 8 + LaneInQuad() / 2 * 4,
            Four{is_odd ? first : x(0), is_odd ? second : x(1), is_odd ? x(2) : first, is_odd ? x(3) : second});
    });
  }

  // Writes a row to an array, if it is valid. All lanes must call it.
  template <typename To>
  __device__ __forceinline__ void Write(int own_row, bool is_valid, u8* row) {
    ForEachFour(own_row, [&](int feature, const Four& four) {
      if (is_valid) To::Write(row, feature, four);
    });
  }

 private:
  static constexpr Number kNumber = Like::kNumber;
  static constexpr bool kIsWide = Like::kBytes == sizeof(float);
  static constexpr int kStepTerms = kIsWide ? 8 : 16;
  static constexpr int kPairs = Padded(Like::kFeatures) / kStrip;

  static __device__ __forceinline__ Operand<kNumber> Left(const auto& blocks, int step) {
    Operand<kNumber> a;
    Unrolled<4>([&](int i) {
      if constexpr (kIsWide) {
        const float weight = blocks[step][i % 2 * 2 + i / 2];
        a.words[i] = kNumber == Number::kTf32 ? RoundToTf32(weight) : WithBits<u32>(weight);
      } else {
        const float* pair = &blocks[2 * step + i / 2][i % 2 * 2];
        a.words[i] = NarrowPair<kNumber>(pair[0], pair[1]);
      }
    });
    a.Split();
    return a;
  }

  static __device__ __forceinline__ Operand<kNumber> Right(const u8* corner) {
    Operand<kNumber> b;
    if constexpr (kIsWide) {
      Unrolled<4>([&](int i) {
        const u8* row = corner + (2 * LaneInQuad() + i % 2) * Like::kSharedRowBytes;
        b.words[i] = reinterpret_cast<const u32*>(row)[i / 2 * 8 + Quad()];
      });
    } else {
      LoadTransposedMatrices(b.words, corner + Lane() % 16 * Like::kSharedRowBytes + Lane() / 16 * 16);
    }
    b.Split();
    return b;
  }

  Fragment<kStrips, Padded(Like::kFeatures)> sums_;
};

}  // namespace hlofarm::kernels::attention
