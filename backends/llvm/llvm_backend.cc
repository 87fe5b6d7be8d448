#include "backends/llvm/llvm_backend.h"

#include <algorithm>

#include "backends/llvm/channel_convolutions.h"
#include "backends/llvm/cpu/architecture.h"
#include "backends/llvm/cpu/default_dots.h"
#include "backends/llvm/cpu/tiling.h"
#include "backends/llvm/fused_loop.h"
#include "backends/llvm/split_kernel.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/loops/fused_loop.h"
#include "compiler/fusion/partition.h"
#include "compiler/fusion/plans.h"
#include "compiler/ir/contractions.h"
#include "llvm/Config/llvm-config.h"

namespace hlofarm::backends {
namespace {

constexpr size_t kPromisingTilings = 2;
// With more rows than this, a plain loop reads a dot's right operand too often to compete.
constexpr int64_t kMaxRowsForLoops = 4;
constexpr int64_t kMinLongRow = 1 << 14;
constexpr int kLongRowThreads = 1024;
// Between these estimated times, only measuring can tell whether a kernel is worth several threads.
constexpr double kMinSecondsForThreads = 0.5e-6;
constexpr double kMaxSecondsForOneThread = 20e-6;
// Above this estimated time, the number of threads is not tuned at all.
constexpr double kMaxSecondsToTuneThreads = 5 * kMaxSecondsForOneThread;

// How dots and convolutions are computed.
enum class Strategy : uint8_t {
  kLoops,      // Each element of the result has a loop of its own.
  kAlongSums,  // The same loops, with the vector lanes along each sum.
  kTiled,      // A matmul kernel (see cpu/tiling.h).
  kChannels,   // Loops over a convolution's window (see channel_convolutions.h).
};

// How many of a CPU's threads run each kernel.
enum class Threads : uint8_t { kByWork, kOne, kAll };

struct Settings {
  KernelOptions kernels;
  Strategy strategy = Strategy::kLoops;
  Threads threads = Threads::kByWork;
  std::vector<Value> stored;  // If there are any, the kernel is split at these values.
  HF_FIELDS_WITHOUT_EQUALITY(kernels, strategy, threads, stored)
};

Config MakeConfig(const Settings& settings, bool promising) {
  const auto& [lanes, block_threads, tiling] = settings.kernels;
  std::string name = Cat("lanes=", lanes);
  if (settings.strategy == Strategy::kTiled) {
    name = Cat("tile=", tiling.rows, "x", tiling.vectors,
               tiling.block > 0 ? Cat(",block=", tiling.block, ",depth=", tiling.depth) : ",unpacked");
  }
  if (settings.strategy == Strategy::kAlongSums) name += ",along-sums";
  if (settings.strategy == Strategy::kChannels) name += ",channels";
  if (block_threads != KernelOptions().block_threads) Append(name, ",block=", block_threads);
  if (settings.threads != Threads::kByWork)
    Append(name, ",threads=", settings.threads == Threads::kOne ? "one" : "all");
  return {.name = std::move(name), .promising = promising, .settings = Encode(settings)};
}

Config WithLanes(int lanes, bool promising) { return MakeConfig({.kernels = {.max_lanes = lanes}}, promising); }

// Puts configs for a computation of channel convolutions before the others, the first as the default.
void AddChannelConfigs(std::initializer_list<int> widths, std::vector<Config>& configs) {
  auto place = configs.begin();
  for (const int lanes : widths)
    place = configs.insert(place, MakeConfig({{.max_lanes = lanes}, Strategy::kChannels}, true)) + 1;
}

// Adds variants of the default config with fixed numbers of threads.
void AddThreadConfigs(const CompileUnit& unit, std::vector<Config>& configs) {
  const double seconds = compiler::CostModel(unit.target()).EstimateSeconds(unit.computation);
  if (seconds > kMaxSecondsToTuneThreads) return;
  auto settings = configs.front().SettingsAs<Settings>();
  for (const Threads threads : {Threads::kOne, Threads::kAll}) {
    settings.threads = threads;
    configs.push_back(MakeConfig(settings, seconds >= kMinSecondsForThreads && seconds <= kMaxSecondsForOneThread));
  }
}

// Adds variants of the default config that run a kernel as several.
void AddPlanConfigs(const CompileUnit& unit, std::vector<Config>& configs) {
  auto settings = configs.front().SettingsAs<Settings>();
  for (compiler::FusionPlan& plan : ListPlans(unit.computation, compiler::CostModel(unit.target()))) {
    settings.stored = std::move(plan.stored);
    Append(configs.emplace_back(MakeConfig(settings, plan.promising)).name, ",split=", plan.name);
  }
}

std::vector<Config> TiledConfigs(const CompileUnit& unit, int lanes) {
  std::vector<Config> configs;
  const auto add = [&](const Tiling& tiling, bool promising) {
    configs.push_back(MakeConfig({{.max_lanes = lanes, .tiling = tiling}, Strategy::kTiled}, promising));
  };
  const std::vector<Tiling> tilings = RankTilings(unit.computation, unit.target());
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

std::vector<Config> CpuConfigs(const CompileUnit& unit) {
  const int lanes = DefaultKernelOptions(unit.target()).max_lanes;
  const Instruction* contraction = FindContraction(unit.computation);
  const bool tiles = contraction && CanTile(unit.computation);
  std::vector<Config> configs =
      tiles ? TiledConfigs(unit, lanes)
            : std::vector{WithLanes(lanes, true), WithLanes(2 * lanes, true), WithLanes(lanes / 2, false)};
  const Config along_sums = MakeConfig({.kernels = {.max_lanes = lanes}, .strategy = Strategy::kAlongSums}, true);
  if (contraction && contraction->opcode == Opcode::kDot) {
    const Dims& dims = contraction->shape.dims;
    if (!tiles || std::min(dims[dims.size() - 2], dims.back()) <= kMaxRowsForLoops) {
      if (tiles) configs.push_back(WithLanes(lanes, false));
      configs.push_back(along_sums);
    }
  }
  // Several vectors give several sums, which hide the latency of each addition.
  if (contraction && HasOnlyChannelConvolutions(unit.computation)) AddChannelConfigs({2 * lanes, 4 * lanes}, configs);
  AddThreadConfigs(unit, configs);
  if (contraction && SuitsLanesAlongSums(unit.computation)) {
    std::erase(configs, along_sums);
    configs.insert(configs.begin(), along_sums);
  }
  return configs;
}

std::vector<Config> GpuConfigs(const CompileUnit& unit) {
  const KernelOptions usual = DefaultKernelOptions(unit.target());
  std::vector<Config> configs;
  if (FindContraction(unit.computation)) {
    // A dot as plain loops is hundreds of times slower than a library's.
    configs.push_back(WithLanes(usual.max_lanes, false));
    if (ChannelLoopsFillGpu(unit.computation)) AddChannelConfigs({1, usual.max_lanes / 2}, configs);
    return configs;
  }
  for (int lanes = usual.max_lanes; lanes >= 2; lanes /= 2) {
    for (const int threads : {usual.block_threads, 256, 512, 64}) {
      const bool promising = lanes == usual.max_lanes && (threads == usual.block_threads || threads == 256);
      configs.push_back(MakeConfig({.kernels = {.max_lanes = lanes, .block_threads = threads}}, promising));
    }
  }
  // With larger blocks, fewer long rows are under way at once, so each may stay in the cache for its next pass.
  if (const compiler::KernelShape shape = ShapeOfKernel(unit.computation);
      shape.rows > 0 && shape.count / shape.rows >= kMinLongRow)
    configs.push_back(MakeConfig({.kernels = {.max_lanes = usual.max_lanes, .block_threads = kLongRowThreads}}, true));
  return configs;
}

Computation FuseContractions(const CompileUnit& unit, const Settings& settings) {
  const Strategy strategy = settings.strategy;
  if (strategy == Strategy::kTiled) return FuseMatmuls(unit.computation, settings.kernels.tiling, unit.target());
  const compiler::CostModel costs(unit.target());
  if (strategy == Strategy::kChannels) return Fuse(ChannelConvolutionsToReductions(unit.computation), costs);
  return Fuse(DotsToReductions(ConvolutionsToDots(unit.computation), strategy == Strategy::kAlongSums), costs);
}

class Llvm final : public Backend {
 public:
  Llvm()
      : Backend({.name = "llvm",
                 .library_versions = {"LLVM " LLVM_VERSION_STRING},
                 .compiles_kernels = true,
                 .takes_everything = true}) {}

  bool Considers(const CompileUnit& unit) const override { return !FindAlgorithm(unit.computation); }
  std::optional<options::Refusal> Refuses(const CompileUnit& /*unit*/) const override { return std::nullopt; }

  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    if (IsFusedLoop(unit.computation)) return {{.name = "fused-loop"}};
    std::vector<Config> configs = unit.target().is_gpu() ? GpuConfigs(unit) : CpuConfigs(unit);
    if (!FindContraction(unit.computation)) AddPlanConfigs(unit, configs);
    return configs;
  }

  absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& config,
                                           BuildContext& context) const override {
    if (IsFusedLoop(unit.computation)) return BuildFusedLoop(unit.computation, unit.target(), context);
    const auto settings = config.SettingsAs<Settings>();
    const auto build = [&](const Computation& body) -> absl::StatusOr<BuiltComputation> {
      HF_ASSIGN_OR_RETURN(BuiltComputation built, BuildKernel(body, unit.target(), settings.kernels, context));
      if (settings.threads != Threads::kByWork) {
        auto& kernel = std::get<artifact::CpuKernel>(built.kernels[0]);
        kernel.grain = settings.threads == Threads::kOne ? kernel.work_items : 1;
      }
      return built;
    };
    if (!settings.stored.empty()) return BuildSplitKernel(unit, settings.stored, build);
    if (!FindContraction(unit.computation)) return build(unit.computation);
    return BuildCalls(FuseContractions(unit, settings), unit.target(),
                      [&](const Instruction& call) { return build(FlattenElementwise(*call.bodies[0])); });
  }
};

}  // namespace

const Backend& LlvmBackend() {
  static const Llvm backend;
  return backend;
}

KernelOptions DefaultKernelOptions(const options::Target& target) {
  if (target.is_gpu()) return {.max_lanes = 8};
  return {.max_lanes = CpuTraitsOf(target).vector_bytes / ByteWidth(Type::kF32)};
}

absl::StatusOr<BuiltComputation> BuildKernel(const Computation& body, const options::Target& target,
                                             KernelOptions options, BuildContext& context) {
  HF_CHECK(!FindContraction(body), "a back end left a dot or a convolution to a plain kernel");
  const bool is_matmul = IsMatmulKernel(body);
  // Other kernels ignore the tiling, so all tilings can share them in the cache.
  if (!is_matmul) options.tiling = {};
  const auto compile = [&]() -> absl::StatusOr<artifact::Kernel> {
    if (target.is_gpu()) return CompileGpuKernel(body, target, options);
    return is_matmul ? CompileCpuMatmul(body, target, options) : CompileCpuKernel(body, target, options);
  };
  HF_ASSIGN_OR_RETURN(artifact::Kernel kernel,
                      context.FindOrCompile(LlvmBackend().name(), target, Encode(options, body), compile));
  BuiltComputation built{.overwrites = is_matmul ? compiler::Overwrites{} : OverwritesOf(body)};
  AddLaunch(std::move(kernel), body.parameters.size() + body.results.size(), built);
  return built;
}

}  // namespace hlofarm::backends
