#include "backends/cudnn/plans.h"

#include <algorithm>
#include <climits>

#include "backends/cudnn/matcher.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/dot_algorithm.h"

namespace hlofarm::cudnn {

using enum Verdict::Kind;

bool MayUseTf32(Type operands, Precision precision, int sm) {
  return UsesTf32(ImpliedAlgorithm(operands, precision, sm));
}

std::optional<Objection> RefuseArrays(const Subject& subject, const Instruction& op) {
  const Type type = subject.region[op.operands[0]].type();
  if (!IsFloat(type) || type == Type::kF64)
    return Objection{kRefusedType, Cat("we give it no ", Name(op.opcode), " of ", Name(type))};
  if (subject.target.sm < 80 && (type == Type::kBF16 || op.opcode == Opcode::kDot)) {
    return Objection{kRefusedTarget, Cat("we give it a ", Name(op.opcode), " of ", Name(type),
                                         " from sm_80; the target is ", subject.target.name)};
  }
  const auto is_huge = [&](Value operand) { return subject.region.shape(operand).Count() > INT_MAX; };
  if (op.shape.Count() > INT_MAX || std::ranges::any_of(op.operands, is_huge))
    return Objection{kRefusedShape, "an array has 2^31 elements or more"};
  return std::nullopt;
}

void AddRanks(const Subject& subject, Config config, int64_t mebibytes, int ranks, int promising,
              std::vector<Config>& configs) {
  config.kernels = DefaultKernelOptions(subject.target);
  config.workspace_bytes = mebibytes << 20;
  for (int rank = 0; rank < ranks; ++rank) {
    Config& added = configs.emplace_back(config);
    added.name = Cat("plan=", rank, ",workspace=", mebibytes, "MiB", config.name);
    added.promising = rank < promising;
    added.rank = rank;
  }
}

void AddFusions(const Subject& subject, const Computation& region, int64_t mebibytes, std::vector<Config>& configs) {
  constexpr int kFusedRanks = 3;
  const std::vector<LibraryFusion> fusions = FindCudnnFusions(region);
  if (fusions.empty()) return;
  AddRanks(subject, {.name = Cat(",", NameOf(region, fusions, CudnnMatcher())), .method = Method::kLibraryFusion},
           mebibytes, kFusedRanks, 0, configs);
}

Computation Outline(const Computation& region, const Config& config) {
  const bool fuses = config.method == Method::kLibraryFusion;
  return ClaimContractions(
      Fuse(fuses ? OutlineLibraryFusions(region, FindCudnnFusions(region), CudnnMatcher()) : region));
}

LibraryCall Finish(GraphStep step, const Computation& body, const Config& config) {
  step.tail = CudnnTailOf(body);
  step.workspace = {static_cast<int>(body.parameters.size()) + 1, 0};
  step.workspace_bytes = config.workspace_bytes;
  step.rank = config.rank.value_or(0);
  return {{std::move(step)}, config.workspace_bytes};
}

}  // namespace hlofarm::cudnn
