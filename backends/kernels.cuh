// What all kernels in CUDA C++ share. NVRTC has no standard library, so neither do they.
#pragma once

namespace hlofarm::kernels {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using s64 = long long;

inline constexpr int kWarpSize = 32;
inline constexpr u32 kAllLanes = 0xffffffff;

// An argument of a launch. It converts to the type of the parameter that it is passed for.
struct AnyPointer {
  void* address;

  template <typename T>
  __device__ operator T*() const {
    return static_cast<T*>(address);
  }
};

// What the tensor memory accelerator knows of an array. The driver fills it in.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

#ifdef __CUDACC__
// Returns the block's dynamic shared memory.
__device__ inline AnyPointer DynamicShared() {
  extern __shared__ __align__(16) u8 memory[];
  return {memory};
}
#endif

}  // namespace hlofarm::kernels
