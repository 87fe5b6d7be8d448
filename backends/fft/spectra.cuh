// What cuFFT leaves undone of an inverse transform of [kBatch, kDepth, kHeight, kWidth] numbers. Each thread takes
// kTurns complex numbers.
#pragma once

#include "backends/kernels.cuh"

namespace hlofarm::kernels {

template <typename T>
struct alignas(2 * sizeof(T)) SpectrumElement {
  T re;
  T im;
};

// Stores `compute(i)`, divided by kDivisor, for each i of this thread. All its loads come before its first store.
template <int kTurns, s64 kCount, s64 kDivisor, typename T, typename Compute>
__device__ void StoreScaled(SpectrumElement<T>* out, const Compute& compute) {
  constexpr T kScale = 1.0 / kDivisor;
  const s64 first = s64{blockIdx.x} * blockDim.x * kTurns + threadIdx.x;
  SpectrumElement<T> held[kTurns];
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    if (const s64 i = first + turn * blockDim.x; i < kCount) held[turn] = compute(i);
  }
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    if (const s64 i = first + turn * blockDim.x; i < kCount) out[i] = {held[turn].re * kScale, held[turn].im * kScale};
  }
}

template <typename T, int kTurns, s64 kBatch, s64 kDepth, s64 kHeight, s64 kWidth>
__device__ void ScaleInverse(SpectrumElement<T>* signal) {
  constexpr s64 kSize = kDepth * kHeight * kWidth;
  StoreScaled<kTurns, kBatch * kSize, kSize>(signal, [&](s64 i) { return signal[i]; });
}

// Copies and scales half a spectrum, and gives it the symmetry that cuFFT relies on. The lowest frequency of the last
// dimension, and the highest of an even one, are their own mirror images. Only the symmetric part of those planes
// reaches the real signal.
template <typename T, int kTurns, s64 kBatch, s64 kDepth, s64 kHeight, s64 kWidth>
__device__ void CopyAsRealSpectrum(const SpectrumElement<T>* in, SpectrumElement<T>* out) {
  constexpr s64 kFrequencies = kWidth / 2 + 1;
  StoreScaled<kTurns, kBatch * kDepth * kHeight * kFrequencies, kDepth * kHeight * kWidth>(out, [&](s64 i) {
    const SpectrumElement<T> own = in[i];
    const s64 x = i % kFrequencies;
    if (x != 0 && 2 * x != kWidth) return own;
    const s64 y = i / kFrequencies % kHeight;
    const s64 z = i / (kFrequencies * kHeight) % kDepth;
    const s64 mirror = i + (((kDepth - z) % kDepth - z) * kHeight + (kHeight - y) % kHeight - y) * kFrequencies;
    if (mirror == i) return SpectrumElement<T>{own.re, 0};
    return SpectrumElement<T>{own.re / 2 + in[mirror].re / 2, own.im / 2 - in[mirror].im / 2};
  });
}

}  // namespace hlofarm::kernels
