// Lays out matrices in shared memory as the tensor memory accelerator and wgmma do, and moves them to and from
// registers.
#pragma once

#include "backends/hopper/barriers.cuh"

namespace hlofarm::kernels::hopper {

// A tile is aligned to this, which is the period of the widest swizzle.
inline constexpr int kTileAlignment = 1024;

// Returns the first aligned address in dynamic shared memory. The launch must ask for kTileAlignment spare bytes.
__device__ inline u32 AlignedDynamicShared() {
  return (SharedAddress(DynamicShared().address) + kTileAlignment - 1) & ~u32{kTileAlignment - 1};
}

// Refers to a matrix of kRows rows. It is cut into panels that are kSwizzleBytes wide (32, 64 or 128) and follow each
// other. A panel is what a box of that width and swizzle fills.
template <int kRows, int kSwizzleBytes = 128>
struct SharedTile {
  static constexpr int kPanelBytes = kRows * kSwizzleBytes;

  u32 address;

  __device__ u32 Panel(int index) const { return address + index * kPanelBytes; }

  // Returns where a byte of a row is. The swizzle permutes the pieces of 16 bytes within each 128.
  __device__ u32 At(u32 row, u32 byte) const {
    const u32 piece_flips = row * kSwizzleBytes / 128 % (kSwizzleBytes / 16);
    return Panel(byte / kSwizzleBytes) + row * kSwizzleBytes + (byte % kSwizzleBytes ^ piece_flips * 16);
  }

  // Describes to wgmma the operand of 16-bit elements that begins at a row, which is a multiple of 8, and a column.
  // If the terms run along a row (Major::kK), the column is a multiple of 16. Otherwise it begins a panel.
  __device__ u64 Descriptor(int row, int column) const {
    constexpr u32 kMode = kSwizzleBytes == 128 ? 1 : kSwizzleBytes == 64 ? 2 : 3;
    constexpr u32 kHigh = kMode << 30 | 8 * kSwizzleBytes >> 4;
    constexpr u32 kAddressMask = 0x3ffff;
    const u32 byte = 2 * column;
    const u32 offset = byte / kSwizzleBytes * kPanelBytes + row * kSwizzleBytes + byte % kSwizzleBytes;
    return u64{kHigh} << 32 | (((address & kAddressMask) >> 4) + (offset >> 4) + (kPanelBytes >> 4 << 16));
  }
};

// A warp stores four 8x8 matrices of 16-bit elements. Lane i gives the address of row i % 8 of matrix i / 8, and holds
// in pairs[m] the columns 2 * (i % 4) and the next of row i / 4 of matrix m, or of its transpose.
template <bool kTransposes = false>
__device__ void StoreMatrices(u32 row_address, const u32 (&pairs)[4]) {
  if constexpr (kTransposes) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),
                 "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address), "r"(pairs[0]),
                 "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                 : "memory");
  }
}

}  // namespace hlofarm::kernels::hopper
