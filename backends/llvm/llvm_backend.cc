// Generated code for everything, so that no library's refusal is fatal.
#include <algorithm>

#include "backends/backend.h"
#include "backends/llvm/cpu/tiling.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/contractions.h"

namespace hlofarm {
namespace {

constexpr size_t kPromisingTilings = 2;
// With more rows than this, a plain loop reads a dot's right operand too often to compete.
constexpr int64_t kMaxRowsForLoops = 4;
// Between these times it is not plain whether a kernel is worth several threads.
constexpr double kMinSecondsForThreads = 0.5e-6;
constexpr double kMaxSecondsForOneThread = 20e-6;

Config WithLanes(int lanes, bool promising) { return {Cat("lanes=", lanes), {.max_lanes = lanes}, promising}; }

void AddThreadSettings(const Subject& subject, std::vector<Config>& configs) {
  const double seconds = EstimateSeconds(subject.region, DeviceKind::kCpu);
  if (seconds > 5 * kMaxSecondsForOneThread) return;
  for (const auto& [threads, name] : {std::pair(Threads::kOne, "one"), {Threads::kAll, "all"}}) {
    Config& config = configs.emplace_back(Config(configs.front()));
    config.threads = threads;
    config.promising = seconds >= kMinSecondsForThreads && seconds <= kMaxSecondsForOneThread;
    Append(config.name, ",threads=", name);
  }
}

std::vector<Config> TiledConfigs(const Subject& subject) {
  std::vector<Config> configs;
  const auto add = [&](const Tiling& tiling, bool promising) {
    const std::string packing = tiling.block > 0 ? Cat(",block=", tiling.block, ",depth=", tiling.depth) : ",unpacked";
    configs.push_back({Cat("tile=", tiling.rows, "x", tiling.vectors, packing), DefaultKernelOptions(subject.target),
                       promising, Method::kTiled});
    configs.back().kernels.tiling = tiling;
  };
  const std::vector<Tiling> tilings = RankTilings(subject.region, subject.target);
  for (const Tiling& tiling : tilings) add(tiling, configs.size() < kPromisingTilings);
  for (const auto& [rows, vectors, block, depth] :
       std::span(tilings).first(std::min(tilings.size(), kPromisingTilings))) {
    if (block == 0) continue;
    add({rows, vectors, block / 4, depth}, false);
    add({rows, vectors, block * 4, depth}, false);
    add({rows, vectors, block, depth / 2}, false);
    add({rows, vectors, block, depth * 2}, false);
  }
  return configs;
}

std::vector<Config> CpuConfigs(const Subject& subject) {
  const int lanes = DefaultKernelOptions(subject.target).max_lanes;
  const Instruction* contraction = FindContraction(subject.region);
  const bool tiles = contraction && CanTile(subject.region);
  std::vector<Config> configs =
      tiles ? TiledConfigs(subject)
            : std::vector{WithLanes(lanes, true), WithLanes(2 * lanes, true), WithLanes(lanes / 2, false)};
  if (contraction && contraction->opcode == Opcode::kDot) {
    const Dims& dims = contraction->shape.dims;
    if (!tiles || std::min(dims[dims.size() - 2], dims.back()) <= kMaxRowsForLoops) {
      if (tiles) configs.push_back(WithLanes(lanes, false));
      configs.push_back({Cat("lanes=", lanes, ",along-sums"), {.max_lanes = lanes}, true, Method::kAlongSums});
    }
  }
  AddThreadSettings(subject, configs);
  return configs;
}

std::vector<Config> GpuConfigs(const Subject& subject) {
  const KernelOptions usual = DefaultKernelOptions(subject.target);
  // A dot as plain loops is hundreds of times slower than the library's.
  if (FindContraction(subject.region)) return {WithLanes(usual.max_lanes, false)};
  std::vector<Config> configs;
  for (int lanes = usual.max_lanes; lanes >= 2; lanes /= 2) {
    for (const int threads : {usual.block_threads, 256, 512, 64}) {
      Config& config = configs.emplace_back(
          WithLanes(lanes, lanes == usual.max_lanes && (threads == usual.block_threads || threads == 256)));
      config.kernels.block_threads = threads;
      if (threads != usual.block_threads) Append(config.name, ",block=", threads);
    }
  }
  return configs;
}

class Llvm final : public Backend {
 public:
  std::string_view name() const override { return "llvm"; }
  bool Considers(const Subject&) const override { return true; }
  std::optional<Objection> Refuses(const Subject&) const override { return std::nullopt; }

  std::vector<Config> ListConfigs(const Subject& subject) const override {
    return subject.target.device == DeviceKind::kCpu ? CpuConfigs(subject) : GpuConfigs(subject);
  }

  Computation Apply(const Subject& subject, const Config& config) const override {
    if (config.method == Method::kTiled) return FuseProducts(subject.region);
    return Fuse(DotsToReductions(ConvolutionsToDots(subject.region), config.method == Method::kAlongSums));
  }

  LibraryCall Lower(const Computation&, const Target&, const Config&) const override {
    HF_FATAL("Apply makes no library call");
  }
};

}  // namespace

const Backend& LlvmBackend() {
  static const Llvm backend;
  return backend;
}

}  // namespace hlofarm
