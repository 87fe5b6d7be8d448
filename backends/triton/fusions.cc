#include "backends/triton/fusions.h"

#include <algorithm>

#include "backends/triton/kernels.h"
#include "backends/triton/support.h"
#include "backends/triton/tile_indexing.h"
#include "compiler/ir/builder.h"
#include "compiler/passes/passes.h"

namespace hlofarm::backends::triton {
namespace {

// Each dot of a fusion has its own tile of sums in registers.
constexpr size_t kMaxDotsTogether = 2;

struct Fusion {
  Values outputs;
  Values inputs;
  Computation body;
};

// Chooses what a kernel that ends in `dots` stores. That is the computation's results if the kernel can compute all
// that depends on the dots. Otherwise it is the last of the narrowest values through which all later ops depend on
// them, or nothing if there is no such value.
Values OutputsAfter(const Computation& computation, const Values& dots, int sm) {
  std::vector<Value> last_use(computation.size());
  for (Value value = 0; value < computation.size(); ++value) {
    for (const Value operand : computation[value].operands) last_use[operand] = value;
  }
  for (const Value result : computation.results) last_use[result] = computation.size();
  std::vector<bool> follows(computation.size());
  Value needed_until = 0;
  Value cut = compiler::kNoValue;
  for (Value value = 0; value < computation.size(); ++value) {
    const Instruction& op = computation[value];
    const bool reads_them = std::ranges::any_of(op.operands, [&](Value operand) { return follows[operand]; });
    if (!reads_them && std::ranges::count(dots, value) == 0) continue;
    if (reads_them && (!PreservesTiles(op.opcode) || CheckInstruction(computation, value, sm)))
      return cut == compiler::kNoValue ? Values{} : Values{cut};
    follows[value] = true;
    const bool is_narrow = cut == compiler::kNoValue || BitWidth(op.type()) <= BitWidth(computation[cut].type());
    if (value >= dots.back() && needed_until <= value && is_narrow) cut = value;
    needed_until = std::max(needed_until, last_use[value]);
  }
  Values outputs;
  for (Value value = 0; value < computation.size(); ++value) {
    if (follows[value] && last_use[value] == computation.size()) outputs.push_back(value);
  }
  return outputs;
}

// Copies out a fusion. `core` lists its dots and reductions; any others, and unsupported ops, become inputs.
Fusion Extract(const Computation& computation, const Values& outputs, const Values& core, int sm) {
  std::vector<bool> is_needed(computation.size());
  std::vector<bool> is_inside(computation.size());
  for (const Value output : outputs) is_needed[output] = true;
  for (Value value = computation.size() - 1; value >= 0; --value) {
    const Opcode opcode = computation[value].opcode;
    if (!is_needed[value] || opcode == Opcode::kParameter) continue;
    is_inside[value] = opcode == Opcode::kDot || opcode == Opcode::kReduce ? std::ranges::count(core, value) > 0
                                                                           : !CheckInstruction(computation, value, sm);
    for (const Value operand : computation[value].operands) is_needed[operand] = is_needed[operand] || is_inside[value];
  }
  Fusion fusion{outputs};
  compiler::Builder builder;
  std::vector<Value> copies(computation.size());
  for (Value value = 0; value < computation.size(); ++value) {
    if (is_inside[value]) {
      Instruction copy = computation[value];
      for (Value& operand : copy.operands) operand = copies[operand];
      copies[value] = builder.Add(std::move(copy));
    } else if (is_needed[value]) {
      copies[value] = builder.Parameter(computation.shape(value));
      fusion.inputs.push_back(value);
    }
  }
  Values results;
  for (const Value output : outputs) results.push_back(copies[output]);
  fusion.body = builder.Finish(results);
  return fusion;
}

// Returns the largest fusion that one kernel can tile.
absl::StatusOr<Fusion> ChooseFusion(const Computation& computation, const Values& dots, int sm) {
  std::vector<std::pair<Values, Values>> choices;  // Each pair holds the outputs and the core.
  if (const std::optional<Attention> found = FindAttention(computation)) {
    choices.emplace_back(OutputsAfter(computation, {found->second_dot}, sm),
                         Values{found->first_dot, found->maximum, found->sum, found->second_dot});
  }
  if (dots.size() > 1 && dots.size() <= kMaxDotsTogether)
    choices.emplace_back(OutputsAfter(computation, dots, sm), dots);
  choices.emplace_back(OutputsAfter(computation, {dots[0]}, sm), Values{dots[0]});
  choices.emplace_back(Values{dots[0]}, Values{dots[0]});
  std::string reason;
  for (const auto& [outputs, core] : choices) {
    if (outputs.empty()) continue;
    Fusion fusion = Extract(computation, outputs, core, sm);
    const std::optional<options::Refusal> refusal = CheckFusion(fusion.body, sm);
    if (!refusal && !DotsOf(fusion.body).empty()) return fusion;
    if (refusal) reason = refusal->reason;
  }
  return Unsupported(reason);
}

// Replaces the fusion by a call. The call goes at the last output, where all its inputs are available.
Computation Replace(const Computation& computation, Fusion fusion) {
  compiler::Builder builder;
  std::vector<Value> copies(computation.size());
  for (const Value parameter : computation.parameters)
    copies[parameter] = builder.Parameter(computation.shape(parameter));
  for (Value value = 0; value < computation.size(); ++value) {
    if (computation[value].opcode == Opcode::kParameter) continue;
    Instruction copy = computation[value];
    for (Value& operand : copy.operands) operand = copies[operand];
    copies[value] = builder.Add(std::move(copy));
    if (value != fusion.outputs.back()) continue;
    for (Value& input : fusion.inputs) input = copies[input];
    const Values results = builder.AddMulti(Opcode::kCall, computation.ShapesOf(fusion.outputs), fusion.inputs,
                                            compiler::IndexAttr{}, {compiler::MakeBody(fusion.body)});
    for (size_t i = 0; i < results.size(); ++i) copies[fusion.outputs[i]] = results[i];
  }
  Values results;
  for (const Value result : computation.results) results.push_back(copies[result]);
  return compiler::RemoveDeadCode(builder.Finish(results));
}

}  // namespace

absl::StatusOr<Computation> ExtractFusions(Computation computation, int sm) {
  for (Values dots = DotsOf(computation); !dots.empty(); dots = DotsOf(computation)) {
    HF_ASSIGN_OR_RETURN(Fusion fusion, ChooseFusion(computation, dots, sm));
    computation = Replace(computation, std::move(fusion));
  }
  return computation;
}

}  // namespace hlofarm::backends::triton
