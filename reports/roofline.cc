#include "reports/roofline.h"

#include <algorithm>
#include <limits>

#include "base/stopwatch.h"
#include "reports/cpu_peak.h"
#include "runtime/device/engine.h"

namespace hlofarm {
namespace {

constexpr int64_t kCopyBytes = 256 << 20;
constexpr int64_t kWorkspaceBytes = 32 << 20;

absl::StatusOr<double> LeastSeconds(Engine& engine, std::vector<Action> actions) {
  constexpr int kTurns = 5;
  HF_ASSIGN_OR_RETURN(const Action action, engine.Combine(std::move(actions)));
  double least = std::numeric_limits<double>::infinity();
  for (int turn = 0; turn < kTurns; ++turn) {
    const Stopwatch stopwatch;
    HF_RETURN_IF_ERROR(action());
    HF_RETURN_IF_ERROR(engine.Wait());
    least = std::min(least, stopwatch.Seconds());
  }
  return least;
}

absl::StatusOr<double> CpuRate(Engine& engine, Arithmetic arithmetic) {
  constexpr int kBursts = 4;
  int64_t products = 0;
  const Action saturate = [&] {
    products = SaturateCpus();
    return absl::OkStatus();
  };
  HF_ASSIGN_OR_RETURN(const double seconds, LeastSeconds(engine, std::vector(kBursts, saturate)));
  return static_cast<double>(kBursts * products) / seconds / (arithmetic == Arithmetic::kF64 ? 2 : 1);
}

absl::StatusOr<double> GpuRate(Engine& engine, Arithmetic arithmetic, const CallAddresses& at) {
  constexpr int64_t kSide = 4096;
  constexpr int kInARow = 4;  // So that the wait for the device hardly counts.
  const Type type = arithmetic == Arithmetic::kF64      ? Type::kF64
                    : arithmetic == Arithmetic::kNarrow ? Type::kF16
                                                        : Type::kF32;
  const Matrices matrix{.type = type, .row_stride = kSide};
  MatmulStep step{kSide, kSide, kSide, /*batch=*/{}, matrix, matrix, matrix};
  step.workspace_bytes = kWorkspaceBytes;
  if (arithmetic == Arithmetic::kTF32) step.compute = MatmulCompute::kTF32;
  if (arithmetic == Arithmetic::kF64) step.compute = MatmulCompute::kF64;
  HF_ASSIGN_OR_RETURN(const Action product, engine.BindMatmul(step, at));
  HF_ASSIGN_OR_RETURN(const double seconds, LeastSeconds(engine, std::vector(kInARow, product)));
  return kInARow * kSide * kSide * kSide / seconds;
}

}  // namespace

absl::StatusOr<Peaks> MeasurePeaks(const Artifact& artifact, const Provenance& provenance) {
  HF_ASSIGN_OR_RETURN(const auto engine, MakeEngine({.device = artifact.device, .target = artifact.target}));
  HF_RETURN_IF_ERROR(engine->Enter());
  HF_ASSIGN_OR_RETURN(std::byte* const first, engine->Allocate(2 * kCopyBytes));
  std::byte* const second = first + kCopyBytes;
  // There and back, since pages that were never written are all one page, which a cache would hold.
  HF_ASSIGN_OR_RETURN(const double copying, LeastSeconds(*engine, {engine->BindCopy(first, second, kCopyBytes),
                                                                   engine->BindCopy(second, first, kCopyBytes)}));
  Peaks peaks{{{Arithmetic::kF32, 0}}, 4 * kCopyBytes / copying};
  for (const Provenance::Region& region : provenance.regions) peaks.products[region.work.arithmetic] = 0;
  const CallAddresses at{first, first + kCopyBytes / 2, second, second + kCopyBytes / 2};
  for (auto& [arithmetic, rate] : peaks.products) {
    HF_ASSIGN_OR_RETURN(
        rate, artifact.device == DeviceKind::kCpu ? CpuRate(*engine, arithmetic) : GpuRate(*engine, arithmetic, at));
  }
  return peaks;
}

Bound BoundOf(const Work& work, const Peaks& peaks, double seconds) {
  const double arithmetic = std::max(work.products / peaks.products.at(work.arithmetic),
                                     work.operations / peaks.products.at(Arithmetic::kF32));
  const double memory = work.bytes / peaks.bytes;
  // Reading alone is somewhat faster than a copy.
  constexpr double kFastestOverCopy = 1.5;
  const bool is_memory = memory > arithmetic && memory < kFastestOverCopy * seconds;
  return {std::min(is_memory ? memory : arithmetic, seconds), is_memory};
}

}  // namespace hlofarm
