// Emulates the instructions of backends/warp_matrices.cuh, for cuda_emulator.h. Include this before the kernel.
#pragma once

#include <deque>
#include <vector>

#include "tests/support/cuda_emulator.h"
// The emulator must come first.
#include "backends/narrow_floats.cuh"
#include "backends/warp_matrices.cuh"

namespace hlofarm::kernels {

inline constexpr int kMaxThreads = 1024;

// Returns what each lane of the warp gives, until the call after the next one.
template <typename T>
const T* ValuesOfWarp(const T& own) {
  static T boxes[2][kMaxThreads];
  static int calls[kMaxThreads];
  const u32 thread = threadIdx.x;
  T* box = boxes[calls[thread]++ % 2];
  box[thread] = own;
  __syncwarp();
  return box + (thread - thread % kWarpSize);
}

// `product` multiplies two registers.
inline void EmulateMma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1, double (*product)(u32, u32)) {
  const auto* lanes = ValuesOfWarp(std::array{a[0], a[1], a[2], a[3], b0, b1});
  const int lane = LaneOfThread();
  for (int i = 0; i < 4; ++i) {
    const int column = lane % 4 * 2 + i % 2;
    double sum = c[i];
    for (int k = 0; k < 8; ++k)
      sum += product(lanes[lane / 4 * 4 + k % 4][k / 4 * 2 + i / 2], lanes[column * 4 + k % 4][4 + k / 4]);
    c[i] = static_cast<float>(sum);
  }
}

template <float (*kWiden)(u16)>
double ProductOfPairs(u32 a, u32 b) {
  return double{kWiden(a)} * kWiden(b) + double{kWiden(a >> 16)} * kWiden(b >> 16);
}
inline void MmaBF16(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  EmulateMma(c, a, b0, b1, ProductOfPairs<FromBF16>);
}
inline void MmaF16(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  EmulateMma(c, a, b0, b1, ProductOfPairs<FromF16>);
}

inline void MmaTf32(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  EmulateMma(c, a, b0, b1,
             [](u32 x, u32 y) { return double{WithBits<float>(x & kTf32Bits)} * WithBits<float>(y & kTf32Bits); });
}
inline u32 RoundToTf32(float x) { return std::isnan(x) ? kTf32Bits : (WithBits<u32>(x) + ~kTf32Bits / 2) & kTf32Bits; }
inline float FastExp2(float x) { return std::exp2(x); }

inline void LoadMatrices(u32 (&to)[4], const void* row) {
  const auto* rows = ValuesOfWarp(*static_cast<const std::array<u32, 4>*>(row));
  for (int i = 0; i < 4; ++i) to[i] = rows[8 * i + LaneOfThread() / 4][LaneOfThread() % 4];
}
inline void LoadTransposedMatrices(u32 (&to)[4], const void* row) {
  const auto* rows = ValuesOfWarp(*static_cast<const std::array<u16, 8>*>(row)) + LaneOfThread() % 4 * 2;
  for (int i = 0; i < 4; ++i) to[i] = rows[8 * i][LaneOfThread() / 4] | u32{rows[8 * i + 1][LaneOfThread() / 4]} << 16;
}

// A copy spoils its destination at once, and arrives only when it is awaited. So a missing wait gives a wrong result.
struct PendingCopies {
  using Group = std::vector<std::function<void()>>;
  Group open;
  std::deque<Group> committed;
};
inline PendingCopies pending_copies[kMaxThreads];

template <int kBytes>
void CopyAsync(void* shared, const void* global, bool is_valid = true) {
  std::array<u8, kBytes> bytes{};
  if (is_valid) std::memcpy(bytes.data(), global, kBytes);
  std::memset(shared, 0xff, kBytes);
  pending_copies[threadIdx.x].open.emplace_back([=] { std::memcpy(shared, bytes.data(), kBytes); });
}
inline void PrefetchLine(const void* /*global*/) {}
inline void CommitCopies() {
  PendingCopies& own = pending_copies[threadIdx.x];
  own.committed.push_back(std::exchange(own.open, {}));
}
template <int kPending>
void AwaitCopies() {
  for (auto& groups = pending_copies[threadIdx.x].committed; groups.size() > kPending; groups.pop_front()) {
    for (const auto& copy : groups.front()) copy();
  }
}

}  // namespace hlofarm::kernels
