#include "reports/profile/cpu_peak.h"

#include <atomic>

#include "runtime/cpu/features.h"
#include "runtime/cpu/pool.h"

namespace hlofarm::reports {
namespace {

// This many independent sums hide the latency of a multiply-add, and still fit in sixteen registers.
constexpr int kSums = 12;
constexpr int64_t kRounds = 1 << 20;

template <int kLanes>
[[gnu::always_inline]] inline int64_t MultiplyAndAdd() {
#pragma clang fp contract(on)
  using Vector [[gnu::vector_size(kLanes * sizeof(float))]] = float;
  volatile float unknown = 0.5;
  const Vector factor = Vector{} + unknown;
  Vector sums[kSums];
  for (Vector& sum : sums) sum = Vector{} + unknown;
  for (int64_t round = 0; round < kRounds; ++round) {
#pragma unroll
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  for (const Vector& sum : sums) {
    for (int lane = 0; lane < kLanes; ++lane) unknown = sum[lane];
  }
  return kRounds * kSums * kLanes;
}

[[gnu::target("avx512f"), clang::min_vector_width(512)]] int64_t WithAvx512() { return MultiplyAndAdd<16>(); }
[[gnu::target("avx,fma")]] int64_t WithFma() { return MultiplyAndAdd<8>(); }
int64_t WithSse() { return MultiplyAndAdd<4>(); }

}  // namespace

int64_t SaturateCpus() {
  const auto work = runtime::HostHasCpuFeature("avx512f") ? WithAvx512
                    : runtime::HostHasCpuFeature("fma")   ? WithFma
                                                          : WithSse;
  std::atomic<int64_t> done = 0;
  runtime::ParallelFor(runtime::PoolThreads(), /*grain=*/1,
                       [&](int64_t /*begin*/, int64_t /*end*/) { done += work(); });
  return done;
}

}  // namespace hlofarm::reports
