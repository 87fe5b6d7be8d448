// Loads, multiplies and stores the tiles of the attention kernels for sm_90. A tile's rows are queries or keys.
#pragma once

#include "backends/hopper/tma.cuh"
#include "backends/hopper/wgmma.cuh"

namespace hlofarm::kernels::hopper {

inline constexpr int kPanelColumns = 64;
inline constexpr int kRowBytes = 2 * kPanelColumns;
inline constexpr int kWarpRows = 16;
inline constexpr int kWarpsInGroup = kWarpgroupSize / kWarpSize;
// Each warp turns its results into whole rows in this much shared memory.
inline constexpr int kStagingBytes = kWarpRows * kRowBytes;
inline constexpr float kInfinity = __builtin_bit_cast(float, 0x7f800000);
inline constexpr float kLog2E = 1.44269504088896341f;
// With scores up to this size, one fused multiply-add scales a product and subtracts its row's maximum well enough.
inline constexpr float kMaxModestScore = 4096;

__device__ constexpr int CountBlocks(int size, int block) { return (size + block - 1) / block; }

__device__ inline int Lane() { return threadIdx.x % kWarpSize; }

// These place sum `i` of a thread in its warp's 16 rows. The place is the thread's first row and column, plus these.
__device__ inline int FirstRow() { return Lane() / 4; }
__device__ inline int FirstColumn() { return Lane() % 4 * 2; }
__device__ constexpr int HalfOf(int i) { return i / 2 % 2; }
__device__ constexpr int RowOf(int i) { return 8 * HalfOf(i); }
__device__ constexpr int ColumnOf(int i) { return i / 4 * 8 + i % 2; }

__device__ inline float Exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

// The kernels need nearly all shared memory, so they have none to spare for aligning it themselves.
__device__ inline u32 TileMemory() {
  extern __shared__ __align__(kTileAlignment) u8 tile_memory[];
  return SharedAddress(tile_memory);
}

template <typename T>
__device__ T& InShared(u32 address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

// Loads the rows of one head from `row` on. The barrier must expect the bytes.
template <int kPanels, int kRows>
__device__ void LoadTile(SharedTile<kRows> tile, const TensorMap& map, int batch, int head, int row, Mbarrier full) {
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) {
    LoadBox(tile.Panel(panel), map, {panel * kPanelColumns, row, head, batch}, full);
  }
}

template <int kPanels>
__device__ void PrefetchTile(const TensorMap& map, int batch, int head, int row) {
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) PrefetchBox(map, {panel * kPanelColumns, row, head, batch});
}

// Starts to multiply the 64 rows of `a` from `row` on by the transpose of `b`.
template <HalfType kType, int kFeatures, int kRowsOfA, int kRowsOfB>
__device__ void MultiplyByTranspose(float (&sums)[kRowsOfB / 2], SharedTile<kRowsOfA> a, int row,
                                    SharedTile<kRowsOfB> b) {
  const SharedTile<kRowsOfA> rows{a.address + row * kRowBytes};
#pragma unroll
  for (int term = 0; term < kFeatures; term += kWgmmaTerms) {
    Wgmma<kType, Major::kK, Major::kK>(sums, rows.Descriptor(0, term), b.Descriptor(0, term), term > 0);
  }
}

// A warpgroup's 64 rows of kColumns numbers in registers, as the left operand of a product.
template <HalfType kType, int kColumns>
struct RegisterTile {
  static constexpr int kParts = kColumns / kWgmmaTerms;

  u32 pairs[kParts][4];

  __device__ void Round(const float* values) {
#pragma unroll
    for (int i = 0; i < kColumns / 4; ++i) pairs[i / 4][i % 4] = PackPair<kType>(values[2 * i], values[2 * i + 1]);
  }

  __device__ void Pin() {
#pragma unroll
    for (int part = 0; part < kParts; ++part) PinRegisters(pairs[part]);
  }

  // In these two, `row` is the first of the warp's rows in the tile.
  template <int kRows>
  __device__ void Load(SharedTile<kRows> tile, int row) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(pairs[part][0]), "=r"(pairs[part][1]), "=r"(pairs[part][2]), "=r"(pairs[part][3])
                   : "r"(AddressOfPart(tile, row, part))
                   : "memory");
    }
  }
  template <int kRows>
  __device__ void Store(SharedTile<kRows> tile, int row) const {
#pragma unroll
    for (int part = 0; part < kParts; ++part) StoreMatrices(AddressOfPart(tile, row, part), pairs[part]);
  }

  template <int kSums>
  __device__ void Multiply(float (&sums)[kSums], SharedTile<kColumns> b, bool accumulates) const {
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      Wgmma<kType, Major::kMN>(sums, pairs[part], b.Descriptor(part * kWgmmaTerms, 0), accumulates || part > 0);
    }
  }
  template <int kRows>
  __device__ void MultiplyByTranspose(float (&sums)[kRows / 2], SharedTile<kRows> b) const {
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      Wgmma<kType, Major::kK>(sums, pairs[part], b.Descriptor(0, part * kWgmmaTerms), part > 0);
    }
  }

  template <int kRows>
  __device__ static u32 AddressOfPart(SharedTile<kRows> tile, int row, int part) {
    const SharedTile<kRows> rows{tile.address + row * kRowBytes};
    return rows.At(Lane() % kWarpRows, 32 * part + Lane() / kWarpRows * 16);
  }
};

// Stores those of a warp's sums that are in its first `rows` rows and `columns` columns, which are a multiple of 8.
template <HalfType kType, int kSums>
__device__ void StoreSums(const float (&sums)[kSums], float* to, s64 row_stride, int rows, int columns,
                          u32 /*staging*/) {
  to += FirstRow() * row_stride + FirstColumn();
#pragma unroll
  for (int i = 0; i < kSums; i += 2) {
    if (FirstRow() + RowOf(i) < rows && ColumnOf(i) < columns) {
      *reinterpret_cast<float2*>(to + RowOf(i) * row_stride + ColumnOf(i)) = {sums[i], sums[i + 1]};
    }
  }
}
template <HalfType kType, int kSums>
__device__ void StoreSums(const float (&sums)[kSums], u16* to, s64 row_stride, int rows, int columns, u32 staging) {
  constexpr int kLanesInRow = kRowBytes / sizeof(uint4);

  const SharedTile<kWarpRows> tile{staging};
  const int row = Lane() / kLanesInRow;
  const int column = Lane() % kLanesInRow * 8;
  to += row * row_stride + column;
#pragma unroll
  for (int start = 0; start < 2 * kSums; start += kPanelColumns) {
#pragma unroll
    for (int part = 0; part < kPanelColumns / kWgmmaTerms; ++part) {
      if (start + part * kWgmmaTerms >= 2 * kSums) break;
      RegisterTile<kType, kWgmmaTerms> rounded;
      rounded.Round(sums + (start + part * kWgmmaTerms) / 2);
      StoreMatrices(rounded.AddressOfPart(tile, 0, part), rounded.pairs[0]);
    }
    __syncwarp();
#pragma unroll
    for (int down = 0; down < kWarpRows; down += kWarpSize / kLanesInRow) {
      const uint4 vector = InShared<uint4>(tile.At(row + down, 2 * column));
      if (row + down < rows && start + column < columns) {
        *reinterpret_cast<uint4*>(to + down * row_stride + start) = vector;
      }
    }
    __syncwarp();
  }
}

// The barriers of a ring of buffers that producers fill, and that each consuming warp releases.
template <int kStages>
class Ring {
 public:
  static constexpr int kBytes = 2 * kStages * Mbarrier::kBytes;

  __device__ explicit Ring(u32 address) : barriers_{address} {}

  __device__ void Init(int consuming_warps, int producers = 1) const {
    for (int stage = 0; stage < kStages; ++stage) {
      barriers_[stage].Init(producers);
      barriers_[kStages + stage].Init(consuming_warps);
    }
  }

  __device__ int stage() const { return at_.stage; }
  __device__ Mbarrier full() const { return barriers_[at_.stage]; }
  __device__ void WaitUntilEmpty() const { barriers_[kStages + at_.stage].Wait(at_.parity ^ 1); }
  __device__ void WaitUntilFull() const { full().Wait(at_.parity); }
  __device__ void Advance() { at_.Advance(); }
  // A whole warp calls each of these, and then goes on to the next stage.
  __device__ void Publish() {
    __syncwarp();
    if (Lane() == 0) full().Arrive();
    Advance();
  }
  __device__ void Release() {
    __syncwarp();
    if (Lane() == 0) barriers_[kStages + at_.stage].Arrive();
    Advance();
  }

 private:
  Mbarrier barriers_;
  RingPosition<kStages> at_;
};

// Makes warpgroups start their products in turn, so that one computes its weights while another multiplies.
template <int kGroups>
class Turns {
 public:
  __device__ explicit Turns(int group) : group_(group) {
    if (group == kGroups - 1) Pass();
  }

  __device__ void Wait() const { SyncNamed(1 + group_, 2 * kWarpgroupSize); }
  __device__ void Pass() const { ArriveNamed(1 + (group_ + 1) % kGroups, 2 * kWarpgroupSize); }

 private:
  const int group_;
};

}  // namespace hlofarm::kernels::hopper
