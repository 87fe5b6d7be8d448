// The kernels before and after a sum that several blocks share. Each thread takes four elements.
#pragma once

#include "backends/expressions.cuh"
#include "backends/kernels.cuh"

namespace hlofarm::kernels {

template <s64 kCount>
__device__ void ForEachOwnElement(auto visit) {
#pragma unroll
  for (int turn = 0; turn < 4; ++turn) {
    if (const s64 i = (s64{blockIdx.x} * 4 + turn) * blockDim.x + threadIdx.x; i < kCount) visit(i);
  }
}

template <s64 kCount>
__device__ void ClearWords(u32* words) {
  ForEachOwnElement<kCount>([&](s64 i) { words[i] = 0; });
}

// Adds up arrays that lie one after another. kStore converts a float to the result's type.
template <typename Part, int kParts, s64 kCount, auto kStore>
__device__ void AddParts(const Part* __restrict__ parts, decltype(kStore(0))* __restrict__ result) {
  ForEachOwnElement<kCount>([&](s64 i) {
    Part sum = 0;
#pragma unroll 8
    for (int part = 0; part < kParts; ++part) sum += parts[part * kCount + i];
    result[i] = kStore(sum);
  });
}

}  // namespace hlofarm::kernels
