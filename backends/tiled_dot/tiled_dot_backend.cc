#include "backends/tiled_dot/tiled_dot_backend.h"

#include <algorithm>
#include <functional>

#include "backends/llvm/llvm_backend.h"
#include "backends/tiled_dot/launch.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/library_fusion.h"
#include "compiler/fusion/partition.h"
#include "compiler/ir/contractions.h"

namespace hlofarm::backends {
namespace tiled_dot {
namespace {

using enum options::Refusal::Kind;

constexpr char kName[] = "tiled-dot";
constexpr int kHopper = 90;
// A smaller dot gains less in a run than its kernel takes to compile.
constexpr double kMinMultiplications = 1 << 30;
// These are shares of the library's estimated time. The default must be under the first, and `--tune fast` measures
// tilings that are under the second.
constexpr double kClearWin = 0.97;
constexpr double kPossibleWin = 0.98;

BackendInfo InfoOfBackend() { return {.name = kName, .device = options::DeviceKind::kCuda, .compiles_kernels = true}; }

bool HasOnlyWideHalfDots(const CompileUnit& unit) {
  const Computation& computation = unit.computation;
  const auto suits = [&](const Instruction& op) {
    if (!compiler::IsContraction(op.opcode)) return true;
    const Shape& lhs = computation.shape(op.operands[0]);
    return op.opcode == Opcode::kDot && IsHalf(lhs.type) &&
           std::min({lhs.dims.end()[-2], lhs.dims.back(), op.shape.dims.back()}) >= kSide;
  };
  return unit.target().sm == kHopper && compiler::FindContraction(computation) &&
         std::ranges::all_of(computation.instructions, suits);
}

// A config names the tiling of the longest call. Any other call takes its own best.
const TiledCall& MainCall(const std::vector<TiledCall>& calls) {
  return *std::ranges::max_element(
      calls, {}, [](const TiledCall& call) { return static_cast<double>(call.matmul.Count()) * call.matmul.Steps(); });
}

double ShareOfLibraryTime(const std::vector<TiledCall>& calls, const Tiling& tiling) {
  double own = 0;
  double library = 0;
  for (const TiledCall& call : calls) {
    own += EstimateSeconds(call, &call == &MainCall(calls) ? tiling : RankTilings(call)[0]);
    library += EstimateLibrarySeconds(call);
  }
  return own / library;
}

bool IsLarge(const Computation& computation) {
  return compiler::CountWork(computation).multiply_adds >= kMinMultiplications;
}

bool OutrunsLibrary(const Computation& computation) {
  if (!IsLarge(computation) || CheckDots(computation)) return false;
  const std::vector<TiledCall> calls = OutlineTiledCalls(computation).calls;
  return ShareOfLibraryTime(calls, RankTilings(MainCall(calls))[0]) < kClearWin;
}

// At most two are promising. They differ in width, since the size of a cluster alone changes little.
std::vector<Config> ConfigsOf(const TiledCall& call, const std::function<bool(const Tiling&)>& may_win) {
  constexpr double kMaxSlowdown = 1.05;
  const std::vector<Tiling> tilings = RankTilings(call);
  const auto other =
      std::ranges::find_if(tilings, [&](const Tiling& tiling) { return tiling.columns != tilings[0].columns; });
  std::vector<Config> configs;
  for (const Tiling& tiling : tilings) {
    const bool is_close = other != tilings.end() && tiling == *other &&
                          EstimateSeconds(call, tiling) < kMaxSlowdown * EstimateSeconds(call, tilings[0]);
    configs.push_back({.name = tiling.Name(),
                       .promising = (configs.empty() || is_close) && may_win(tiling),
                       .settings = Encode(tiling)});
  }
  return configs;
}

// Lets the results of a lone launch overwrite each operand that is just one input of its epilogue, and is read in step.
compiler::Overwrites OverwritesOfLaunch(const artifact::LaunchStep& launch, const Epilogue& epilogue, int operands) {
  compiler::Overwrites overwrites;
  for (size_t slot = 0; slot < epilogue.inputs.size() + epilogue.outputs.size(); ++slot) {
    const int buffer = launch.arguments[slot].buffer;
    if (slot >= epilogue.inputs.size()) {
      overwrites.results.push_back(buffer - operands);
    } else if (epilogue.inputs[slot].is_read_in_step &&
               std::ranges::count(launch.arguments, buffer, &artifact::Place::buffer) == 1) {
      overwrites.operands.push_back(buffer);
    }
  }
  std::ranges::sort(overwrites.operands);
  std::ranges::sort(overwrites.results);
  return overwrites;
}

class TiledDot final : public Backend {
 public:
  explicit TiledDot(bool is_first_choice) : Backend(InfoOfBackend()), is_first_choice_(is_first_choice) {}

  bool Considers(const CompileUnit& unit) const override {
    return HasOnlyWideHalfDots(unit) && OutrunsLibrary(unit.computation) == is_first_choice_;
  }

  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    return CheckDots(unit.computation);
  }

  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    const std::vector<TiledCall> calls = OutlineTiledCalls(unit.computation).calls;
    const bool is_large = IsLarge(unit.computation);
    return ConfigsOf(MainCall(calls), [&](const Tiling& tiling) {
      return is_large && ShareOfLibraryTime(calls, tiling) < kPossibleWin;
    });
  }

  absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& config,
                                           BuildContext& context) const override {
    const options::Target& target = unit.target();
    const TiledComputation tiled = OutlineTiledCalls(unit.computation);
    const auto build_call = [&](const Instruction& op) -> absl::StatusOr<BuiltComputation> {
      if (!compiler::IsLibraryCall(op))
        return BuildKernel(FlattenElementwise(*op.bodies[0]), target, DefaultKernelOptions(target), context);
      const TiledCall& call = tiled.calls[op.index()];
      const Tiling tiling = &call == &MainCall(tiled.calls) ? config.SettingsAs<Tiling>() : RankTilings(call)[0];
      BuiltComputation part;
      HF_RETURN_IF_ERROR(AddCudaLaunch(kName, LaunchOfCall(call, static_cast<int>(op.operands.size()), tiling), target,
                                       context, part));
      return part;
    };
    HF_ASSIGN_OR_RETURN(BuiltComputation built,
                        BuildCalls(Fuse(tiled.computation, compiler::CostModel(target)), target, build_call));
    if (built.compiled.steps.size() == 1) {
      built.overwrites =
          OverwritesOfLaunch(std::get<artifact::LaunchStep>(built.compiled.steps[0]), tiled.calls[0].epilogue,
                             static_cast<int>(unit.computation.parameters.size()));
    }
    return built;
  }

 private:
  const bool is_first_choice_;
};

class TiledGroupedDot final : public Backend {
 public:
  TiledGroupedDot() : Backend(InfoOfBackend()) {}

  bool Considers(const CompileUnit& unit) const override {
    return unit.target().is_gpu() && unit.computation.Count(Opcode::kGroupedDot) > 0;
  }

  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    if (unit.target().sm != kHopper)
      return MakeRefusal(kRefusedTarget, "it runs only on sm_", kHopper, "; the target is ", unit.target().name);
    return CheckMatmul(DescribeGroupedDot(unit.computation, *FindAlgorithm(unit.computation)));
  }

  // The sizes of the groups are not known, so they are taken to be about equal. Half a tile is then wasted on each.
  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    const Instruction& dot = *FindAlgorithm(unit.computation);
    Matmul typical = DescribeGroupedDot(unit.computation, dot);
    int64_t& divided = KindOf(dot) == compiler::GroupedDotKind::kTerms ? typical.addends[0].terms : typical.m;
    divided = CeilDiv(divided, typical.batch) + kSide / 2;
    return ConfigsOf({typical, {.tile_widths = TileWidthsOf(typical)}}, [](const Tiling&) { return true; });
  }

  absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& config,
                                           BuildContext& context) const override {
    const Instruction& dot = *FindAlgorithm(unit.computation);
    const CudaLaunch launch =
        LaunchOfGroupedDot(DescribeGroupedDot(unit.computation, dot), KindOf(dot), config.SettingsAs<Tiling>());
    BuiltComputation built;
    HF_RETURN_IF_ERROR(AddCudaLaunch(kName, launch, unit.target(), context, built));
    return built;
  }

 private:
  static compiler::GroupedDotKind KindOf(const Instruction& dot) { return dot.attr<compiler::GroupedDotAttr>().kind; }
};

}  // namespace
}  // namespace tiled_dot

const Backend& TiledDotBackend() {
  static const tiled_dot::TiledDot backend(/*is_first_choice=*/true);
  return backend;
}

const Backend& TiledDotSecondChoiceBackend() {
  static const tiled_dot::TiledDot backend(/*is_first_choice=*/false);
  return backend;
}

const Backend& TiledGroupedDotBackend() {
  static const tiled_dot::TiledGroupedDot backend;
  return backend;
}

bool TiledDotCompetes(const CompileUnit& unit) {
  return tiled_dot::HasOnlyWideHalfDots(unit) && tiled_dot::IsLarge(unit.computation) &&
         !tiled_dot::CheckDots(unit.computation);
}

}  // namespace hlofarm::backends
