// Adds the sums of d_q to the scratch, in attention's gradient for sm_90.
#pragma once

#include "backends/attention/hopper_gradient_rows.cuh"

namespace hlofarm::kernels::hopper {

// Shared memory in which a warpgroup leaves its sums for a spare warp. The fence and the copy would hold up a warp that
// multiplies. Each of the five warps has its own instance.
class Outbox {
 public:
  // A record has the barriers, and the number of the block of queries that the sums are for.
  static constexpr int kRecordBytes = Ring<1>::kBytes + sizeof(u64);

  // The addresses are those of all warpgroups' sums, and of their records.
  __device__ Outbox(u32 sums, u32 records, int group)
      : sums_(sums), record_(records + group * kRecordBytes), first_warp_(group * kWarpsInGroup), ring_(record_) {}

  __device__ void Init() const { ring_.Init(1, kWarpsInGroup); }

  __device__ void Post(const float (&sums)[WarpOfSums::kSums], int block) {
    auto& vectors = InShared<WarpOfSums>(SumsOf(threadIdx.x / kWarpSize - kWarpsInGroup)).vectors;
    ring_.WaitUntilEmpty();
#pragma unroll
    for (int i = 0; i < WarpOfSums::kSums; i += 4)
      vectors[i / 4][Lane()] = {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]};
    Publish(block);
  }

  __device__ void Close() {
    ring_.WaitUntilEmpty();
    Publish(kClosed);
  }

  // The spare warp runs this, which returns once the outbox is closed.
  __device__ void Deliver(WarpOfSums* scratch) {
    for (;; ring_.Release()) {
      ring_.WaitUntilFull();
      const int block = Destination();
      if (block == kClosed) return WaitForStores<0>();
      FenceSharedWrites();
      if (ElectOne()) {
        WarpOfSums& to = scratch[s64{block} * kGradientWarps + first_warp_];
        AddFloats(SumsOf(first_warp_), &to.vectors[0][0].x, kWarpsInGroup * sizeof(WarpOfSums));
        CommitStores();
        WaitForStoresToRead<0>();
      }
    }
  }

 private:
  static constexpr int kClosed = -1;

  __device__ u32 SumsOf(int warp) const { return sums_ + warp * sizeof(WarpOfSums); }
  __device__ int& Destination() const { return InShared<int>(record_ + Ring<1>::kBytes); }

  __device__ void Publish(int block) {
    Destination() = block;
    ring_.Publish();
  }

  const u32 sums_;
  const u32 record_;
  const int first_warp_;
  Ring<1> ring_;
};

}  // namespace hlofarm::kernels::hopper
