#include "compiler/ir/loops.h"

#include <algorithm>

namespace hlofarm::compiler {
namespace {

// Returns a scalar integer constant, if it is small enough that no sum of a few of them overflows.
std::optional<int64_t> SmallConstant(const Computation& computation, Value value) {
  const Instruction& constant = computation[value];
  if (constant.opcode != Opcode::kConstant || constant.shape.rank() != 0 || !IsInteger(constant.type()))
    return std::nullopt;
  const auto& literal = constant.attr<Tensor>();
  if (std::abs(literal.GetDouble(0)) > 0x1p60) return std::nullopt;
  return literal.GetInteger(0);
}

std::optional<int64_t> StepOf(const Computation& body, int64_t slot) {
  const Instruction& next = body[body.results[slot]];
  if (next.opcode != Opcode::kAdd && next.opcode != Opcode::kSubtract) return std::nullopt;
  const bool counter_first = next.operands[0] == body.parameters[slot];
  if (!counter_first && (next.opcode != Opcode::kAdd || next.operands[1] != body.parameters[slot])) return std::nullopt;
  const std::optional<int64_t> step = SmallConstant(body, next.operands[counter_first ? 1 : 0]);
  return step && next.opcode == Opcode::kSubtract ? -*step : step;
}

}  // namespace

std::optional<int64_t> TripCount(const Computation& computation, const Instruction& loop) {
  // A counted loop never runs its condition, so that must have no effects. One with an attribute has none left.
  if (loop.opcode != Opcode::kWhile || loop.attributes || HasEffects(*loop.bodies[0])) return std::nullopt;
  const Computation& condition = *loop.bodies[0];
  const Instruction& compare = condition[condition.results[0]];
  if (compare.opcode != Opcode::kCompare) return std::nullopt;
  const Instruction& counter = condition[compare.operands[0]];
  if (counter.opcode != Opcode::kParameter) return std::nullopt;
  const std::optional<int64_t> first = SmallConstant(computation, loop.operands[counter.index()]);
  const std::optional<int64_t> bound = SmallConstant(condition, compare.operands[1]);
  const std::optional<int64_t> step = StepOf(*loop.bodies[1], counter.index());
  if (!first || !bound || !step) return std::nullopt;

  const Direction direction = compare.attr<CompareAttr>().direction;
  const bool rises = (direction == Direction::kLt || direction == Direction::kLe) && *step > 0;
  const bool falls = (direction == Direction::kGt || direction == Direction::kGe) && *step < 0;
  if (!rises && !falls) return std::nullopt;
  const bool inclusive = direction == Direction::kLe || direction == Direction::kGe;
  const int64_t distance = (rises ? *bound - *first : *first - *bound) + (inclusive ? 1 : 0);
  const int64_t trips = CeilDiv(std::max<int64_t>(distance, 0), std::abs(*step));
  const int64_t last = *first + trips * *step;
  Tensor stored(counter.shape);
  stored.SetInteger(0, last);
  if (stored.GetInteger(0) != last || (last < 0 && IsUnsigned(counter.type()))) return std::nullopt;
  return trips;
}

}  // namespace hlofarm::compiler
