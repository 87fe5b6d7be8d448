// The queries, keys, values and results of an attention, in global and in shared memory.
#pragma once

#include "backends/attention/tiling.cuh"
#include "backends/expressions.cuh"
#include "backends/warp_matrices.cuh"

namespace hlofarm::kernels::attention {

// Consecutive elements that one instruction moves.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Packet {
  T elements[kCount];
};
using Four = Packet<float, 4>;

template <Number kNumber>
__device__ u32 NarrowPair(float low, float high) {
  return kNumber == Number::kBF16 ? ToBF16Pair(low, high) : ToF16Pair(low, high);
}

// An array [batch, row, head, feature] that starts at a multiple of 16 bytes. The strides count elements.
template <Number kItsNumber, int kItsFeatures, s64 kBatchStride, s64 kRowStride, s64 kHeadStride>
class Array {
 public:
  static constexpr Number kNumber = kItsNumber;
  static constexpr int kFeatures = kItsFeatures;
  static constexpr int kBytes = BytesOf(kNumber);
  static constexpr int kSharedRowBytes = SharedRowBytes(kNumber, kFeatures);

  __device__ Array(AnyPointer pointer) : data_(pointer) {}

  __device__ u8* Row(int batch, int row, int head) const {
    return data_ + (batch * kBatchStride + row * kRowStride + head * kHeadStride) * kBytes;
  }

  // These take four features from a multiple of 4. Those past the end are zero, and are not written.
  static __device__ Four Read(const u8* row, int feature) {
    Four four{};
#pragma unroll
    for (int first = 0; first < 4; first += kLanes) {
      if (!IsFeature(feature + first)) continue;
      if constexpr (const u8* from = row + (feature + first) * kBytes; kBytes == sizeof(float)) {
        const auto packet = *reinterpret_cast<const Packet<float, kLanes>*>(from);
        for (int i = 0; i < kLanes; ++i) four.elements[first + i] = packet.elements[i];
      } else {
        const auto packet = *reinterpret_cast<const Packet<u16, kLanes>*>(from);
        for (int i = 0; i < kLanes; ++i)
          four.elements[first + i] = (kNumber == Number::kBF16 ? FromBF16 : FromF16)(packet.elements[i]);
      }
    }
    return four;
  }
  static __device__ void Write(u8* row, int feature, const Four& four) {
    const float* x = four.elements;
    if constexpr (kBytes == sizeof(float)) {
      WritePackets<u32>(row, feature, four);
    } else {
      WritePackets<u16>(row, feature, Packet<u32, 2>{NarrowPair<kNumber>(x[0], x[1]), NarrowPair<kNumber>(x[2], x[3])});
    }
  }

  // A team of threads starts to copy kRows rows to shared memory. Those from `valid_rows` on are zero.
  template <int kRows, int kThreads>
  static __device__ void StartCopy(u8* shared, u32 thread, int valid_rows, auto row_at) {
    ForEachPiece<kRows, kThreads>(thread, [&](int row, int byte) {
      const bool is_valid = row < valid_rows && IsFeature(byte / kBytes);
      u8* to = shared + row * kSharedRowBytes + byte;
      if constexpr (const u8* from = row_at(row) + byte; kAlignment == sizeof(u16)) {
        *reinterpret_cast<u16*>(to) = is_valid ? *reinterpret_cast<const u16*>(from) : 0;
      } else {
        CopyAsync<kAlignment>(to, from, is_valid);
      }
    });
  }

  // Does that for the rows from `first` of one head, which has kLength rows in all.
  template <int kRows, int kThreads, int kLength>
  __device__ void StartCopyOfHead(u8* shared, u32 thread, int batch, int first, int head) const {
    const u8* start = Row(batch, first, head);
    StartCopy<kRows, kThreads>(shared, thread, kLength % kRows == 0 ? kRows : kLength - first,
                               [&](int row) { return start + row * kRowStride * kBytes; });
  }

  // Each thread calls this once its copies have arrived. Tensor cores would truncate an f32, and rounding it here is
  // cheaper than in every warp that reads it.
  template <int kRows, int kThreads>
  static __device__ void FinishCopy(u8* shared, u32 thread) {
    if constexpr (kNumber == Number::kTf32) {
      ForEachPiece<kRows, kThreads>(thread, [&](int row, int byte) {
        auto& place = *reinterpret_cast<Packet<u32, kLanes>*>(shared + row * kSharedRowBytes + byte);
        Packet<u32, kLanes> packet = place;
        for (u32& word : packet.elements) word = RoundToTf32(WithBits<float>(word));
        place = packet;
      });
    }
  }

 private:
  static constexpr s64 kSteps = (kFeatures | kBatchStride | kRowStride | kHeadStride) * kBytes | 16;
  static constexpr int kAlignment = kSteps & -kSteps;
  static constexpr int kLanes = kAlignment / kBytes < 4 ? kAlignment / kBytes : 4;

  static __device__ bool IsFeature(int feature) { return kFeatures == Padded(kFeatures) || feature < kFeatures; }

  // Calls visit(row, byte) for the pieces of a tile that one thread of a team copies.
  template <int kRows, int kThreads>
  static __device__ __forceinline__ void ForEachPiece(u32 thread, auto visit) {
    constexpr int kPieces = Padded(kFeatures) * kBytes / kAlignment;
    constexpr int kTurns = CountTiles(kRows * kPieces, kThreads);
    constexpr bool kIsRegular = kThreads % kPieces == 0;
    constexpr int kUnrolled = kAlignment == 16 ? kTurns : 4;
#pragma unroll kUnrolled
    for (int turn = 0; turn < kTurns; ++turn) {
      const u32 piece = thread + turn * kThreads;
      const int row = kIsRegular ? thread / kPieces + turn * (kThreads / kPieces) : piece / kPieces;
      if (kRows * kPieces % kThreads == 0 || row < kRows)
        visit(row, (kIsRegular ? thread : piece) % kPieces * kAlignment);
    }
  }

  template <typename Bits>
  static __device__ void WritePackets(u8* row, int feature, const auto& four) {
    using Part = Packet<Bits, kLanes>;
    struct Parts {
      Part parts[4 / kLanes];
    };
    const Parts all = WithBits<Parts>(four);
#pragma unroll
    for (int i = 0; i < 4 / kLanes; ++i) {
      if (IsFeature(feature + i * kLanes)) reinterpret_cast<Part*>(row + feature * kBytes)[i] = all.parts[i];
    }
  }

  u8* data_;
};

}  // namespace hlofarm::kernels::attention
