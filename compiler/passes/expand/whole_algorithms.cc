#include "compiler/passes/expand/whole_algorithms.h"

#include <algorithm>

#include "compiler/passes/expand/expansions.h"

namespace hlofarm::compiler {
namespace {

// The expansion of a line this short is one kernel, which fuses with its neighbours.
constexpr int64_t kMaxFusedRunningTotal = 16;

bool RunningTotalStaysWhole(const Instruction& op) {
  const Shape& shape = op.shapes()[0];
  const Type type = shape.type;
  if (op.operands.size() > 1 || shape.dims[op.attr<RunningTotalAttr>().dim] <= kMaxFusedRunningTotal) return false;
  if (IsComplex(type)) return CombinerOf(*op.bodies[0]) == Opcode::kAdd;
  return type == Type::kPred || BitWidth(type) >= (IsFloat(type) ? 16 : 8);
}

}  // namespace

bool StaysWhole(const Builder& builder, const Instruction& op, const PassOptions& options) {
  if (!HasExpansion(op.opcode)) return true;
  if (options.expands_algorithms) return false;
  std::vector<Shape> arrays(op.shapes().begin(), op.shapes().end());
  for (const Value operand : op.operands) arrays.push_back(builder.shape(operand));
  if (std::ranges::any_of(arrays, [](const Shape& array) { return array.Count() == 0; })) return false;
  if (!op.bodies.empty() && !expand::IsStraightLine(*op.bodies[0])) return false;
  if (op.opcode == Opcode::kRunningTotal) return RunningTotalStaysWhole(op);
  if (op.opcode == Opcode::kFft) return Product(op.attr<FftAttr>().lengths) > 1;
  return op.opcode != Opcode::kSort || std::ranges::none_of(arrays, IsComplex, &Shape::type);
}

}  // namespace hlofarm::compiler
