#include "compiler/passes/attention/recognize.h"

#include <algorithm>

#include "compiler/ir/loop_rewrite.h"
#include "compiler/passes/attention/loop_masks.h"
#include "compiler/passes/attention/replace.h"
#include "compiler/passes/attention/scans.h"
#include "compiler/passes/loops/loop_passes.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// A loop whose arrays are all this small may run as one kernel, which an attention op would prevent.
constexpr int64_t kMaxElementsOfFusedLoop = 4096;

bool IsSmallLoop(const Instruction& loop) {
  const auto is_large_dot = [](const Computation& owner, const Instruction& op) {
    const auto is_large = [&](Value operand) { return owner.shape(operand).Count() > kMaxElementsOfFusedLoop; };
    return op.opcode == kDot && std::ranges::any_of(op.operands, is_large);
  };
  return loop.opcode == kWhile && !AnyInstruction(*loop.bodies[kLoopBody], is_large_dot);
}

bool MayHoldAttention(const Computation& computation) {
  const auto enters = [](const Instruction& op) {
    return Has(op.opcode, kControlFlow) && !IsSmallLoop(op) &&
           std::ranges::any_of(op.bodies, [](const Body& body) { return MayHoldAttention(*body); });
  };
  const bool has_softmax = computation.Count(kExp) > 0 && computation.Count(kDot) > 0 &&
                           !attention::FindProducts(attention::Graph(computation), /*sm=*/0).empty();
  return has_softmax || std::ranges::any_of(computation.instructions, enters);
}

// Works from the outside in, since a body needs what the code around it knows. Returns nothing if it finds no
// attention.
std::optional<Computation> Recognize(const Computation& computation, const PassOptions& options) {
  if (!MayHoldAttention(computation)) return std::nullopt;
  bool has_changed = false;
  Computation result = attention::SinkMasks(computation);
  const auto take = [&](std::optional<Computation> changed) {
    has_changed |= changed.has_value();
    if (changed) result = *std::move(changed);
  };
  for (Instruction& op : result.instructions) {
    if (!Has(op.opcode, kControlFlow) || IsSmallLoop(op)) continue;
    for (Body& body : op.bodies) {
      std::optional<Computation> changed = Recognize(*body, options);
      has_changed |= changed.has_value();
      if (changed) body = MakeBody(*std::move(changed));
    }
  }
  const auto keeps_scores = [](const Instruction& loop) {
    return !IsSmallLoop(loop) && MayHoldAttention(*loop.bodies[kLoopBody]);
  };
  take(attention::RewriteScans(result, keeps_scores, [&](const attention::JointTrip& trip) {
    const std::optional<Computation> changed = Recognize(trip.computation(), options);
    return changed ? std::optional(trip.Split(*changed)) : std::nullopt;
  }));
  take(attention::ReplaceAttention(result, options));
  return has_changed ? std::optional(RemoveDeadCode(result)) : std::nullopt;
}

}  // namespace

Computation RecognizeAttention(const Computation& computation, const PassOptions& options) {
  const std::optional<Computation> result = options.expands_algorithms ? std::nullopt : Recognize(computation, options);
  return result ? PruneLoopState(Simplify(*result)) : computation;
}

}  // namespace hlofarm::compiler
