#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/matrix_views.h"
#include "compiler/fusion/widenings.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/excess_precision.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {
namespace {

// A wide copy of fewer elements stays in a near cache.
constexpr int64_t kMinRepeatedCount = 1 << 14;

// If the operand is a view of a large widening that others read too, returns the ops of both in their order.
Values FindSharedWidening(const Computation& computation, const std::vector<Value>& only_user, Value operand) {
  Values chain{operand};
  while (MayBeView(computation[chain.back()])) chain.push_back(computation[chain.back()].operands[0]);
  const bool is_shared = std::ranges::any_of(chain, [&](Value value) { return only_user[value] == kManyUsers; });
  if (!is_shared || computation.shape(chain.back()).Count() < kMinRepeatedCount) return {};
  const std::optional<Widening> widening = FindWidening(computation, chain.back());
  if (!widening) return {};
  chain.pop_back();
  Values ops = Concat(chain, widening->members);
  std::ranges::sort(ops);
  return ops;
}

Computation RepeatInBody(const Computation& computation) {
  const std::vector<Value> only_user = FindOnlyUsers(computation);
  absl::flat_hash_map<Value, Values> repeats;  // The ops that each dot gets its own copies of.
  std::vector<bool> is_repeated(computation.size());
  for (Value value = 0; value < computation.size(); ++value) {
    if (computation[value].opcode != Opcode::kDot) continue;
    Values ops = FindSharedWidening(computation, only_user, computation[value].operands[1]);
    for (const Value op : ops) is_repeated[op] = true;
    if (!ops.empty()) repeats[value] = std::move(ops);
  }
  if (repeats.empty()) return computation;

  Builder builder;
  Values copies(computation.size(), kNoValue);
  for (const Value parameter : computation.parameters) {
    builder.SetOrigin(computation[parameter].origin);
    copies[parameter] = builder.Parameter(computation.shape(parameter));
  }
  for (Value value = 0; value < computation.size(); ++value) {
    if (computation[value].opcode == Opcode::kParameter) continue;
    absl::flat_hash_map<Value, Value> own;
    const auto add = [&](Value original) {
      Instruction op = computation[original];
      builder.SetOrigin(op.origin);
      for (Value& operand : op.operands) operand = own.contains(operand) ? own[operand] : copies[operand];
      return is_repeated[original] ? AddRounded(builder, std::move(op)) : builder.Add(std::move(op));
    };
    if (repeats.contains(value)) {
      for (const Value original : repeats[value]) own.emplace(original, add(original));
    }
    copies[value] = add(value);
  }
  return RemoveDeadCode(
      builder.Finish(ListOf<Values>(computation.results, [&](Value result) { return copies[result]; })));
}

}  // namespace

Computation RepeatWidenings(const Computation& computation) {
  return ApplyEverywhere(computation, /*control_flow_only=*/true, RepeatInBody);
}

}  // namespace hlofarm::compiler
