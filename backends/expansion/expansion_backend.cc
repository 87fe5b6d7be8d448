#include "backends/expansion/expansion_backend.h"

#include "compiler/cost/cost_model.h"
#include "compiler/fusion/attention_problem.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/partition.h"
#include "compiler/ir/builder.h"
#include "compiler/pass_options.h"
#include "compiler/passes/expand/whole_algorithms.h"
#include "compiler/pipeline.h"

namespace hlofarm::backends {
namespace {

// An expansion does many times the work of a special back end, so it can only win where starting a call costs more than
// the work. This is the most work for which that happens.
constexpr double kMaxPromisingOperations = 4096;
// With this few keys, most of a fused attention's tile is idle, and the scores are no larger than the queries.
constexpr int64_t kMaxPromisingKeys = 32;

// A computation has no buffer for constants, so each becomes a call of a kernel that holds it and writes it out.
Computation WithConstantsAsCalls(Computation fused) {
  for (Instruction& op : fused.instructions) {
    if (op.opcode == Opcode::kWhile) op.bodies[1] = MakeBody(WithConstantsAsCalls(*op.bodies[1]));
    if (op.opcode != Opcode::kConstant) continue;
    compiler::Builder body;
    op = {.opcode = Opcode::kCall, .shape = op.shape, .bodies = {MakeBody(body.Finish(body.Add(op)))}};
  }
  return fused;
}

}  // namespace

bool ExpansionBackend::Considers(const CompileUnit& unit) const { return FindAlgorithm(unit.computation) != nullptr; }

std::optional<options::Refusal> ExpansionBackend::Refuses(const CompileUnit& unit) const {
  const Opcode opcode = FindAlgorithm(unit.computation)->opcode;
  if (HasExpansion(opcode)) return std::nullopt;
  return MakeRefusal(options::Refusal::Kind::kRefusedOp, Name(opcode), " has no expansion");
}

std::vector<Config> ExpansionBackend::ListConfigs(const CompileUnit& unit) const {
  if (const std::optional<compiler::AttentionProblem> attention = DescribeAttention(unit.computation)) {
    return {{.name = "expanded", .promising = attention->sizes.keys <= kMaxPromisingKeys}};
  }
  return {{.name = "expanded", .promising = CountWork(unit.computation).operations <= kMaxPromisingOperations}};
}

absl::StatusOr<BuiltComputation> ExpansionBackend::Compile(const CompileUnit& unit, const Config& /*config*/,
                                                           BuildContext& context) const {
  compiler::PassOptions options = compiler::PassOptionsFor(unit.options);
  // Only these ops say what precision their products may have.
  const Opcode opcode = FindAlgorithm(unit.computation)->opcode;
  options.highest_precision |= !IsAttention(opcode) && opcode != Opcode::kGroupedDot;
  options.expands_algorithms = true;
  HF_ASSIGN_OR_RETURN(const Computation expanded, Optimize(unit.computation, options, {}));
  return BuildCalls(WithConstantsAsCalls(Fuse(expanded, compiler::CostModel(unit.target()))), unit.target(),
                    [&](const Instruction& call) -> absl::StatusOr<BuiltComputation> {
                      if (call.is_array() && call.shape.Count() == 0) return BuiltComputation{};
                      return build_piece_({FlattenElementwise(*call.bodies[0]), unit.options}, context);
                    });
}

}  // namespace hlofarm::backends
