#include "reports/roofline.h"

#include <algorithm>
#include <limits>

#include "base/stopwatch.h"
#include "runtime/engine.h"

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

MatmulStep SquareProduct(Device device, Arithmetic arithmetic) {
  const int64_t side = device == Device::kCpu ? 1536 : 4096;
  const Type type = arithmetic == Arithmetic::kF64      ? Type::kF64
                    : arithmetic == Arithmetic::kNarrow ? Type::kF16
                                                        : Type::kF32;
  const Matrices matrix{.type = type, .row_stride = side};
  MatmulStep step{.m = side, .n = side, .k = side, .lhs = matrix, .rhs = matrix, .out = matrix};
  if (arithmetic == Arithmetic::kTF32) step.compute = MatmulCompute::kTF32;
  if (arithmetic == Arithmetic::kF64) step.compute = MatmulCompute::kF64;
  if (device == Device::kCpu) {
    step.call = MatmulCall::kPrimitive;
  } else {
    step.workspace_bytes = kWorkspaceBytes;
  }
  return step;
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
  for (auto& [arithmetic, rate] : peaks.products) {
    // oneDNN has no f64, whose vectors hold half as many elements.
    if (artifact.device == Device::kCpu && arithmetic == Arithmetic::kF64) {
      rate = peaks.products.at(Arithmetic::kF32) / 2;
      continue;
    }
    const MatmulStep step = SquareProduct(artifact.device, arithmetic);
    const CallAddresses at{first, first + kCopyBytes / 2, second, second + kCopyBytes / 2};
    HF_ASSIGN_OR_RETURN(const Action product, engine->BindMatmul(step, at));
    // Several in a row, so that the wait for the device hardly counts.
    constexpr int kProducts = 3;
    HF_ASSIGN_OR_RETURN(const double seconds, LeastSeconds(*engine, std::vector(kProducts, product)));
    rate = static_cast<double>(kProducts * step.m * step.n * step.k) / seconds;
  }
  return peaks;
}

Bound BoundOf(const Work& work, const Peaks& peaks) {
  const double arithmetic = std::max(work.products / peaks.products.at(work.arithmetic),
                                     work.operations / peaks.products.at(Arithmetic::kF32));
  const double memory = work.bytes / peaks.bytes;
  return {std::max(arithmetic, memory), memory > arithmetic};
}

}  // namespace hlofarm
