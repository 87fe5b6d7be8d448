#include "compiler/passes/attention/recognize.h"

#include <algorithm>

#include "compiler/ir/loop_rewrite.h"
#include "compiler/passes/attention/loop_masks.h"
#include "compiler/passes/attention/replace.h"
#include "compiler/passes/loops/loop_passes.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// A loop whose arrays are all this small may run as one kernel, which an attention op would prevent.
constexpr int64_t kMaxElementsOfFusedLoop = 4096;

bool Holds(const Computation& computation, Opcode opcode) {
  return AnyInstruction(computation, [&](const Computation&, const Instruction& op) { return op.opcode == opcode; });
}

bool IsSmallLoop(const Instruction& loop) {
  const auto is_large_dot = [](const Computation& owner, const Instruction& op) {
    const auto is_large = [&](Value operand) { return owner.shape(operand).Count() > kMaxElementsOfFusedLoop; };
    return op.opcode == kDot && std::ranges::any_of(op.operands, is_large);
  };
  return loop.opcode == kWhile && !AnyInstruction(*loop.bodies[kLoopBody], is_large_dot);
}

// Works from the outside in, since a body needs what the code around it knows. Returns nothing if it finds no
// attention.
std::optional<Computation> Recognize(const Computation& computation, const PassOptions& options) {
  if (!Holds(computation, kExp) || !Holds(computation, kDot)) return std::nullopt;
  Computation result = attention::SinkMasks(computation);
  bool has_changed = false;
  for (Value value = 0; value < result.size(); ++value) {
    Instruction& op = result.instructions[value];
    if (!Has(op.opcode, kControlFlow)) continue;
    bool has_attention = false;
    for (Body& body : op.bodies) {
      std::optional<Computation> changed = IsSmallLoop(op) ? std::nullopt : Recognize(*body, options);
      if (changed) body = MakeBody(*std::move(changed));
      has_attention |= changed.has_value();
    }
    if (!has_attention) op = computation[value];
    has_changed |= has_attention;
  }
  std::optional<Computation> replaced = attention::ReplaceAttention(RemoveDeadCode(result), options);
  return replaced || !has_changed ? replaced : result;
}

}  // namespace

Computation RecognizeAttention(const Computation& computation, const PassOptions& options) {
  const std::optional<Computation> result = options.expands_algorithms ? std::nullopt : Recognize(computation, options);
  return result ? PruneLoopState(Simplify(*result)) : computation;
}

}  // namespace hlofarm::compiler
