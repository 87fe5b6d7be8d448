// What the sorting kernels share. Each takes a struct `S` of constants, which has at least these:
//   Key                   an unsigned type as wide as the keys
//   kFlip, ...            the fields of runtime::KeyCoding
//   kPayload              what moves with the keys
//   kRows, kLength        the input's dimensions
//   kKept                 how many of each sorted row's first elements are wanted
//   kThreads, kItems      the threads of a block, and the keys that each holds
// A kernel ignores the pointers to a payload that it does not have.
#pragma once

#include "backends/kernels.cuh"

namespace hlofarm::kernels {

enum class Payload { kNone, kPlaces, kArray };

template <typename S>
using KeyOf = S::Key;

inline constexpr int kDigitBits = 8;
inline constexpr int kRadix = 1 << kDigitBits;

// Returns the unsigned number that orders a key with these bits.
template <typename S>
__device__ KeyOf<S> CodeOf(KeyOf<S> bits) {
  using Key = KeyOf<S>;
  constexpr Key kMagnitude = static_cast<Key>(~Key{0}) >> 1;
  if ((bits & kMagnitude) > static_cast<Key>(S::kNanAbove)) bits = kMagnitude;
  if (bits == static_cast<Key>(S::kOtherZero)) bits = 0;
  return bits ^ static_cast<Key>(S::kFlip) ^ (bits > kMagnitude ? static_cast<Key>(S::kNegativeFlip) : 0);
}

// A code with its place in the row. No two are equal, so any sort of them is stable.
template <typename Key>
struct EntryOf {
  u64 bits;

  __device__ static EntryOf Of(Key code, u32 place) { return {u64{code} << 32 | place}; }
  __device__ int place() const { return static_cast<int>(bits); }
  __device__ bool operator<(EntryOf other) const { return bits < other.bits; }
};

template <>
struct alignas(16) EntryOf<u64> {
  u64 code;
  u32 index;

  __device__ static EntryOf Of(u64 code, u32 place) { return {code, place}; }
  __device__ int place() const { return static_cast<int>(index); }
  __device__ bool operator<(EntryOf other) const {
    return code < other.code || (code == other.code && index < other.index);
  }
};

// Digits are numbered from the least significant.
template <typename Key>
__device__ u32 DigitOf(Key code, int digit) {
  return static_cast<u32>(code >> (digit * kDigitBits)) % kRadix;
}

// Copies the element at `place` of the input's row to the index `target` of the output.
template <typename S>
__device__ void CopyElement(const KeyOf<S>* keys, const u32* payload, s64 row, int place, KeyOf<S>* out_keys,
                            u32* out_payload, s64 target) {
  out_keys[target] = keys[row * S::kLength + place];
  if constexpr (S::kPayload == Payload::kPlaces) out_payload[target] = place;
  if constexpr (S::kPayload == Payload::kArray) out_payload[target] = payload[row * S::kLength + place];
}

// Returns where one of this thread's items lies in the tile. Each warp holds consecutive keys.
template <int kItems>
__device__ int SlotOfItem(int item) {
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  return (static_cast<int>(threadIdx.x) - lane) * kItems + item * kWarpSize + lane;
}

__device__ inline u32 LanesBelow() { return (1U << (threadIdx.x % kWarpSize)) - 1; }

// Returns the sum of the terms of this lane and those below it.
__device__ inline u32 SumThroughLane(u32 term) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const u32 below = __shfl_up_sync(kAllLanes, term, distance);
    if (threadIdx.x % kWarpSize >= distance) term += below;
  }
  return term;
}

}  // namespace hlofarm::kernels
