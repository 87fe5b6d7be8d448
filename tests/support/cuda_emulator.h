// Runs the logic of a .cuh kernel on the CPU, so that a host without a GPU can test it. Include this before the kernel.
// Blocks run in turn. A block's threads are fibers that switch only at barriers and warp-wide operations, so a missing
// barrier usually gives a wrong result, but a race between blocks does not. Not thread-safe.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>

// NOLINTBEGIN(readability-identifier-naming): these are CUDA's names.
#define __device__
#define __forceinline__ inline
#define __shared__ static

#include "backends/kernels.cuh"

namespace hlofarm::kernels {

struct Dimensions {
  u32 x = 0;
};
inline Dimensions threadIdx, blockIdx, blockDim, gridDim;

// Calls `kernel` once for each thread of the grid.
void Emulate(int blocks, int threads, const std::function<void()>& kernel);

AnyPointer DynamicShared();
void __syncthreads();
int __syncthreads_or(int predicate);
inline void __threadfence() {}

// Returns the word that each of these lanes of the warp gives. Those that are live must call it; others count as 0.
std::array<u64, kWarpSize> WordsOfWarp(u32 lanes, u64 word);

inline int LaneOfThread() { return static_cast<int>(threadIdx.x % kWarpSize); }
inline void __syncwarp(u32 lanes = kAllLanes) { WordsOfWarp(lanes, 0); }

template <typename T>
T __shfl_sync(u32 lanes, T value, int source, int width = kWarpSize) {
  u64 word = 0;
  std::memcpy(&word, &value, sizeof(T));
  const int lane = LaneOfThread() / width * width + (source & (width - 1));
  std::memcpy(&value, &WordsOfWarp(lanes, word)[lane], sizeof(T));
  return value;
}
template <typename T>
T __shfl_xor_sync(u32 lanes, T value, int mask, int width = kWarpSize) {
  return __shfl_sync(lanes, value, LaneOfThread() ^ mask, width);
}
template <typename T>
T __shfl_up_sync(u32 lanes, T value, int distance, int width = kWarpSize) {
  const int lane = LaneOfThread() % width;
  return __shfl_sync(lanes, value, lane >= distance ? lane - distance : lane, width);
}
template <typename T>
T __shfl_down_sync(u32 lanes, T value, int distance, int width = kWarpSize) {
  const int lane = LaneOfThread() % width;
  return __shfl_sync(lanes, value, lane + distance < width ? lane + distance : lane, width);
}

// Returns the mask of the lanes whose word is `wanted`.
inline u32 LanesWith(u32 lanes, u64 word, u64 wanted) {
  u32 mask = 0;
  for (int lane = 0; const u64 other : WordsOfWarp(lanes, word)) mask |= static_cast<u32>(other == wanted) << lane++;
  return mask & lanes;
}
inline u32 __ballot_sync(u32 lanes, bool predicate) { return LanesWith(lanes, predicate ? 1 : 0, 1); }
inline bool __any_sync(u32 lanes, bool predicate) { return __ballot_sync(lanes, predicate) != 0; }
inline bool __all_sync(u32 lanes, bool predicate) { return !__any_sync(lanes, !predicate); }
inline u32 __match_any_sync(u32 lanes, u64 value) { return LanesWith(lanes, value, value); }

inline int __popc(u32 bits) { return std::popcount(bits); }
inline int __clz(u32 bits) { return std::countl_zero(bits); }
inline int __ffs(u32 bits) { return bits == 0 ? 0 : std::countr_zero(bits) + 1; }

template <typename T>
T atomicAdd(T* address, std::type_identity_t<T> term) {
  return std::exchange(*address, *address + term);
}
template <typename T>
T atomicMax(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, std::max(*address, value));
}
template <typename T>
T atomicOr(T* address, std::type_identity_t<T> bits) {
  return std::exchange(*address, *address | bits);
}

using std::copysign, std::fabs, std::fma, std::isfinite, std::isnan, std::max, std::min, std::sqrt;

}  // namespace hlofarm::kernels
// NOLINTEND(readability-identifier-naming)
