#include "compiler/passes/attention/scans.h"

#include <deque>

#include "compiler/ir/loop_rewrite.h"
#include "compiler/passes/attention/copier.h"

namespace hlofarm::compiler::attention {
namespace {

// A pair of loops with their new bodies.
struct RewrittenScan {
  ScanPair pair;
  SplitTrip split;
  Values stacks;  // These are the results of the new forward loop.
};

// Adds a loop like `old`, whose state begins as that one's does.
Value AddLongerLoop(Builder& builder, const Instruction& old, const Values& state, const Computation& body) {
  Instruction loop = old;
  loop.operands = state;
  loop.SetShapes(body.ShapesOf(body.parameters));
  Builder condition;
  const auto parameters = ListOf<Values>(loop.shapes(), [&](const Shape& shape) { return condition.Parameter(shape); });
  loop.bodies = {MakeBody(condition.Finish(condition.Inline(*old.bodies[kLoopCondition], parameters))), MakeBody(body)};
  return builder.Add(std::move(loop));
}

}  // namespace

std::optional<Computation> RewriteScans(const Computation& computation,
                                        const std::function<bool(const Instruction&)>& wanted,
                                        const TripRewrite& rewrite) {
  if (computation.Count(Opcode::kWhile) < 2) return std::nullopt;
  const Graph graph(computation);
  std::deque<RewrittenScan> scans;
  std::map<Value, RewrittenScan*> owners;
  for (Value value = 0; value < computation.size(); ++value) {
    if (computation[value].opcode != Opcode::kWhile || owners.contains(value) || !wanted(computation[value])) continue;
    const std::optional<ScanPair> pair = FindScanPair(graph, value);
    if (!pair || owners.contains(pair->backward)) continue;
    if (std::optional<SplitTrip> split = rewrite(JointTrip(computation, *pair))) {
      owners[value] = owners[pair->backward] = &scans.emplace_back(RewrittenScan{*pair, *std::move(split)});
    }
  }
  if (scans.empty()) return std::nullopt;

  Builder builder;
  Copier copier(computation, builder);
  copier.CopyParameters();
  for (Value value = 0; value < computation.size(); ++value) {
    builder.SetOrigin(computation[value].origin);
    if (!owners.contains(value)) {
      copier.Copy(value);
      continue;
    }
    auto& [pair, split, stacks] = *owners[value];
    const bool is_forward = value == pair.forward;
    const LoopPart& part = is_forward ? split.forward : split.backward;
    Values state = Concat(copier.Of(computation[value].operands), copier.Of(part.invariants));
    if (is_forward) {
      stacks = ListOf<Values>(split.stacks, [&](const Shape& shape) { return builder.Zeros(shape); });
    } else {
      for (const auto& [slot, source] : pair.stacks) state[slot] = builder.Zeros(builder.shape(state[slot]));
    }
    copier[value] = AddLongerLoop(builder, computation[value], Concat(state, stacks), part.body);
    for (size_t i = 0; i < stacks.size() && is_forward; ++i) {
      stacks[i] = builder.Add(Opcode::kGetResult, split.stacks[i], {copier[value]},
                              IndexAttr{std::ssize(state) + static_cast<int64_t>(i)});
    }
  }
  return builder.Finish(copier.Of(computation.results));
}

}  // namespace hlofarm::compiler::attention
