#include "backends/cudnn/graphs.h"

#include <algorithm>
#include <climits>

#include "backends/cudnn/matcher.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/dot_algorithm.h"

namespace hlofarm::backends::cudnn {

using enum options::Refusal::Kind;

bool MayUseTf32(Type operands, compiler::Precision precision, int sm) {
  return compiler::UsesTf32(compiler::ImpliedAlgorithm(operands, precision, sm));
}

std::optional<options::Refusal> CheckArrays(const CompileUnit& unit, const Instruction& op) {
  const Type type = unit.computation[op.operands[0]].type();
  if (!IsFloat(type) || type == Type::kF64)
    return MakeRefusal(kRefusedType, "it is given no ", Name(op.opcode), " of ", Name(type));
  if (unit.target().sm < 80 && (type == Type::kBF16 || op.opcode == Opcode::kDot)) {
    return MakeRefusal(kRefusedTarget, "it is given a ", Name(op.opcode), " of ", Name(type),
                       " only from sm_80; the target is ", unit.target().name);
  }
  const auto is_huge = [&](Value operand) { return unit.computation.shape(operand).Count() > INT_MAX; };
  if (op.shape.Count() > INT_MAX || std::ranges::any_of(op.operands, is_huge))
    return MakeRefusal(kRefusedShape, "an array has 2^31 elements or more");
  return std::nullopt;
}

void AddPlanConfigs(const Settings& settings, int ranks, int promising, std::vector<Config>& configs) {
  for (int rank = 0; rank < ranks; ++rank) {
    configs.push_back({.name = Cat("plan=", rank, ",workspace=", settings.workspace_mebibytes, "MiB"),
                       .promising = rank < promising,
                       .algorithm_rank = rank,
                       .settings = Encode(settings)});
  }
}

void AddFusionConfigs(const Computation& computation, std::vector<Config>& configs) {
  constexpr int kRanks = 3;
  const std::vector<compiler::LibraryFusion> fusions = FindCudnnFusions(computation);
  if (fusions.empty()) return;
  AddPlanConfigs({.fuses_epilogue = true}, kRanks, /*promising=*/0, configs);
  for (Config& config : std::span(configs).last(kRanks)) {
    Append(config.name, ",", compiler::NameOf(computation, fusions, CudnnMatcher()));
  }
}

Computation FuseGraphs(const Computation& computation, const Config& config) {
  if (!config.SettingsAs<Settings>().fuses_epilogue) return compiler::ClaimContractions(compiler::Fuse(computation));
  return compiler::ClaimContractions(
      compiler::Fuse(compiler::OutlineLibraryFusions(computation, FindCudnnFusions(computation), CudnnMatcher())));
}

artifact::CompiledComputation CallGraph(runtime::CudnnGraph graph, const Computation& body, const Config& config) {
  const int64_t workspace_bytes = config.SettingsAs<Settings>().workspace_bytes();
  graph.epilogue = CudnnEpilogueOf(body);
  graph.workspace = runtime::Workspace::At(ScratchPlace(body), workspace_bytes);
  artifact::ExternalCall call = runtime::MakeExternalCall(std::move(graph));
  call.algorithm_rank = config.algorithm_rank.value_or(0);
  return {.steps = {std::move(call)}, .scratch_bytes = workspace_bytes};
}

}  // namespace hlofarm::backends::cudnn
