// Estimates the least time that a computation could take on this host, from peak rates that it measures.
#include <algorithm>
#include <atomic>
#include <limits>

#include "base/stopwatch.h"
#include "reports/profile/profile.h"
#include "runtime/calls/handler_table.h"
#include "runtime/cpu/pool.h"
#include "runtime/device/compatibility.h"
#include "runtime/executor/step_binder.h"

namespace hlofarm::reports {
namespace {

constexpr int64_t kCopyBytes = 256 << 20;
constexpr int64_t kWorkspaceBytes = 32 << 20;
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

// Keeps each thread of the runtime's pool busy for some milliseconds with f32 multiply-adds in registers, in the
// widest vectors that this host has. Returns the number of multiply-adds.
int64_t SaturateCpus() {
  const auto work = runtime::HostHasCpuFeature("avx512f") ? WithAvx512
                    : runtime::HostHasCpuFeature("fma")   ? WithFma
                                                          : WithSse;
  std::atomic<int64_t> done = 0;
  runtime::ParallelFor(runtime::PoolThreads(), /*grain=*/1, [&](int64_t, int64_t) { done += work(); });
  return done;
}

// Returns the shortest of several times for running the actions in a row.
absl::StatusOr<double> MinSeconds(runtime::Stream& stream, std::vector<runtime::Action> actions) {
  constexpr int kTurns = 5;
  HF_ASSIGN_OR_RETURN(const runtime::Action action, stream.Combine(std::move(actions)));
  double shortest = std::numeric_limits<double>::infinity();
  for (int turn = 0; turn < kTurns; ++turn) {
    const Stopwatch stopwatch;
    HF_RETURN_IF_ERROR(action());
    HF_RETURN_IF_ERROR(stream.Wait());
    shortest = std::min(shortest, stopwatch.Seconds());
  }
  return shortest;
}

absl::StatusOr<double> CpuRate(runtime::Stream& stream, artifact::Arithmetic arithmetic) {
  constexpr int kBursts = 4;
  int64_t multiply_adds = 0;
  const runtime::Action saturate = [&] {
    multiply_adds = SaturateCpus();
    return absl::OkStatus();
  };
  HF_ASSIGN_OR_RETURN(const double seconds, MinSeconds(stream, std::vector(kBursts, saturate)));
  return static_cast<double>(kBursts * multiply_adds) / seconds / (arithmetic == artifact::Arithmetic::kF64 ? 2 : 1);
}

// Times a large square matmul. `buffers` are its two operands, its result and its workspace.
absl::StatusOr<double> GpuRate(runtime::Stream& stream, artifact::Arithmetic arithmetic,
                               std::span<std::byte* const> buffers) {
  constexpr int64_t kSide = 4096;
  constexpr int kInARow = 4;  // With several in a row, the wait for the device hardly counts.
  using enum runtime::MatmulCompute;
  const bool is_f64 = arithmetic == artifact::Arithmetic::kF64;
  const Type type = is_f64 ? Type::kF64 : arithmetic == artifact::Arithmetic::kNarrow ? Type::kF16 : Type::kF32;
  const auto compute = is_f64 ? kF64 : arithmetic == artifact::Arithmetic::kTF32 ? kTF32 : kF32;
  const auto matrix = [&](int buffer) {
    return runtime::Matrices{.place = {buffer}, .type = type, .row_stride = kSide};
  };
  const artifact::ExternalCall call = runtime::MakeGpuMatmulCall(
      {.m = kSide, .n = kSide, .k = kSide, .lhs = matrix(0), .rhs = matrix(1), .out = matrix(2)}, compute,
      runtime::Workspace::At({.buffer = 3}, kWorkspaceBytes));
  HF_ASSIGN_OR_RETURN(const auto no_kernels, stream.device().LoadKernels({}));
  runtime::StepBinder binder(*no_kernels, stream);
  HF_ASSIGN_OR_RETURN(const runtime::Action matmul, binder.Bind(call, buffers));
  HF_ASSIGN_OR_RETURN(const double seconds, MinSeconds(stream, std::vector(kInARow, matmul)));
  return kInARow * kSide * kSide * kSide / seconds;
}

// Measures the kinds of arithmetic that the artifact uses.
absl::StatusOr<Peaks> MeasurePeaks(const artifact::Artifact& artifact, const artifact::Provenance& provenance) {
  HF_ASSIGN_OR_RETURN(runtime::Device* const device, runtime::Device::Get(artifact.target.device()));
  HF_RETURN_IF_ERROR(device->Enter());
  HF_ASSIGN_OR_RETURN(const runtime::Buffer memory, device->Allocate(2 * kCopyBytes));
  HF_ASSIGN_OR_RETURN(const auto stream, device->CreateStream());
  std::byte* const first = memory.data();
  std::byte* const second = first + kCopyBytes;
  // It copies in both directions, because pages that were never written all map to one page, which a cache would hold.
  const runtime::Action forth = [&] { return stream->Copy(first, second, kCopyBytes); };
  const runtime::Action back = [&] { return stream->Copy(second, first, kCopyBytes); };
  HF_ASSIGN_OR_RETURN(const double copy_seconds, MinSeconds(*stream, {forth, back}));
  Peaks peaks{.multiply_adds = {{artifact::Arithmetic::kF32, 0}}, .bytes = 4 * kCopyBytes / copy_seconds};
  for (const artifact::Provenance::Body& body : provenance.computations) peaks.multiply_adds[body.work.arithmetic] = 0;
  const std::array buffers{first, first + kCopyBytes / 2, second, second + kCopyBytes / 2};
  for (auto& [arithmetic, rate] : peaks.multiply_adds) {
    HF_ASSIGN_OR_RETURN(
        rate, artifact.target.is_gpu() ? GpuRate(*stream, arithmetic, buffers) : CpuRate(*stream, arithmetic));
  }
  return peaks;
}

// Returns the bound for work that took `seconds`, which it never exceeds. Work that was faster than memory allows must
// have been fed by a cache, so only arithmetic bounds it.
RooflineBound BoundOf(const artifact::Work& work, const Peaks& peaks, double seconds) {
  const double arithmetic = std::max(work.multiply_adds / peaks.multiply_adds.at(work.arithmetic),
                                     work.operations / peaks.multiply_adds.at(artifact::Arithmetic::kF32));
  const double memory = work.bytes / peaks.bytes;
  // Reading alone is somewhat faster than a copy.
  constexpr double kFastestOverCopy = 1.5;
  const bool is_memory = memory > arithmetic && memory < kFastestOverCopy * seconds;
  return {std::min(is_memory ? memory : arithmetic, seconds), is_memory};
}

}  // namespace

void AddRoofline(const artifact::DescribedArtifact& described, Profile& profile) {
  profile.peaks = described.provenance ? MeasurePeaks(described.artifact, *described.provenance)
                                       : Unsupported("the artifact does not record its work; compile the model again");
  if (!profile.peaks.ok()) return;
  for (size_t i = 0; i < profile.computations.size(); ++i) {
    Profile::Computation& computation = profile.computations[i];
    if (computation.runs == 0) continue;
    computation.bound =
        BoundOf(described.provenance->computations[i].work, *profile.peaks, computation.seconds / computation.runs);
    computation.bound->seconds = std::min(computation.bound->seconds * computation.runs, computation.seconds);
  }
}

}  // namespace hlofarm::reports
