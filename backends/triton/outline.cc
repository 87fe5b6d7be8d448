#include "backends/triton/outline.h"

#include <algorithm>

#include "backends/triton/kernels.h"
#include "backends/triton/positions.h"
#include "backends/triton/support.h"
#include "compiler/ir/builder.h"
#include "compiler/passes/passes.h"

namespace hlofarm::triton {
namespace {

// Each has its own tile of sums in registers.
constexpr size_t kMaxDotsTogether = 2;

struct Fusion {
  Values outputs;
  Values inputs;
  Computation body;
};

// What a kernel that ends in `dots` should store: the region's results, if it can compute all that depend on the dots,
// or else the last of the narrowest values that everything after depends on. Empty if there is none.
Values OutputsAfter(const Computation& region, const Values& dots, int sm) {
  std::vector<Value> last_use(region.size());
  for (Value value = 0; value < region.size(); ++value) {
    for (const Value operand : region[value].operands) last_use[operand] = value;
  }
  for (const Value result : region.results) last_use[result] = region.size();
  std::vector<bool> follows(region.size());
  Value needed_until = 0;
  Value cut = kNoValue;
  for (Value value = 0; value < region.size(); ++value) {
    const Instruction& op = region[value];
    const bool reads_them = std::ranges::any_of(op.operands, [&](Value operand) { return follows[operand]; });
    if (!reads_them && std::ranges::count(dots, value) == 0) continue;
    if (reads_them && (!CarriesTiles(op.opcode) || CheckInstruction(region, value, sm)))
      return cut == kNoValue ? Values{} : Values{cut};
    follows[value] = true;
    const bool is_narrow = cut == kNoValue || BitWidth(op.type()) <= BitWidth(region[cut].type());
    if (value >= dots.back() && needed_until <= value && is_narrow) cut = value;
    needed_until = std::max(needed_until, last_use[value]);
  }
  Values outputs;
  for (Value value = 0; value < region.size(); ++value) {
    if (follows[value] && last_use[value] == region.size()) outputs.push_back(value);
  }
  return outputs;
}

// `core` are the dots and reductions that belong inside. Any other is an input, as is what Triton does not support.
Fusion Extract(const Computation& region, const Values& outputs, const Values& core, int sm) {
  std::vector<bool> is_needed(region.size());
  std::vector<bool> is_inside(region.size());
  for (const Value output : outputs) is_needed[output] = true;
  for (Value value = region.size() - 1; value >= 0; --value) {
    const Opcode opcode = region[value].opcode;
    if (!is_needed[value] || opcode == Opcode::kParameter) continue;
    is_inside[value] = opcode == Opcode::kDot || opcode == Opcode::kReduce ? std::ranges::count(core, value) > 0
                                                                           : !CheckInstruction(region, value, sm);
    for (const Value operand : region[value].operands) is_needed[operand] = is_needed[operand] || is_inside[value];
  }
  Fusion fusion{outputs};
  Builder builder;
  std::vector<Value> copies(region.size());
  for (Value value = 0; value < region.size(); ++value) {
    if (is_inside[value]) {
      Instruction copy = region[value];
      for (Value& operand : copy.operands) operand = copies[operand];
      copies[value] = builder.Add(std::move(copy));
    } else if (is_needed[value]) {
      copies[value] = builder.Parameter(region.shape(value));
      fusion.inputs.push_back(value);
    }
  }
  Values results;
  for (const Value output : outputs) results.push_back(copies[output]);
  fusion.body = builder.Finish(results);
  return fusion;
}

// The largest fusion that one kernel can tile.
absl::StatusOr<Fusion> ChooseFusion(const Computation& region, const Values& dots, int sm) {
  std::vector<std::pair<Values, Values>> choices;  // Outputs, and the core.
  if (const std::optional<Attention> found = FindAttention(region)) {
    choices.emplace_back(OutputsAfter(region, {found->second_dot}, sm),
                         Values{found->first_dot, found->maximum, found->sum, found->second_dot});
  }
  if (dots.size() > 1 && dots.size() <= kMaxDotsTogether) choices.emplace_back(OutputsAfter(region, dots, sm), dots);
  choices.emplace_back(OutputsAfter(region, {dots[0]}, sm), Values{dots[0]});
  choices.emplace_back(Values{dots[0]}, Values{dots[0]});
  std::string reason;
  for (const auto& [outputs, core] : choices) {
    if (outputs.empty()) continue;
    Fusion fusion = Extract(region, outputs, core, sm);
    const std::optional<Objection> refusal = CheckFusion(fusion.body, sm);
    if (!refusal && !DotsOf(fusion.body).empty()) return fusion;
    if (refusal) reason = refusal->reason;
  }
  return Unsupported(reason);
}

// The call stands at the last output, by when all its inputs are there.
Computation Replace(const Computation& region, Fusion fusion) {
  Builder builder;
  std::vector<Value> copies(region.size());
  for (const Value parameter : region.parameters) copies[parameter] = builder.Parameter(region.shape(parameter));
  for (Value value = 0; value < region.size(); ++value) {
    if (region[value].opcode == Opcode::kParameter) continue;
    Instruction copy = region[value];
    for (Value& operand : copy.operands) operand = copies[operand];
    copies[value] = builder.Add(std::move(copy));
    if (value != fusion.outputs.back()) continue;
    for (Value& input : fusion.inputs) input = copies[input];
    const Values results = builder.AddMulti(Opcode::kCall, region.ShapesOf(fusion.outputs), fusion.inputs, IndexAttr{},
                                            {MakeBody(fusion.body)});
    for (size_t i = 0; i < results.size(); ++i) copies[fusion.outputs[i]] = results[i];
  }
  Values results;
  for (const Value result : region.results) results.push_back(copies[result]);
  return RemoveDeadCode(builder.Finish(results));
}

}  // namespace

absl::StatusOr<Computation> OutlineFusions(Computation region, int sm) {
  for (Values dots = DotsOf(region); !dots.empty(); dots = DotsOf(region)) {
    HF_ASSIGN_OR_RETURN(Fusion fusion, ChooseFusion(region, dots, sm));
    region = Replace(region, std::move(fusion));
  }
  return region;
}

}  // namespace hlofarm::triton
