#include "compiler/passes/expand/whole_algorithms.h"

#include <algorithm>

#include "compiler/passes/expand/expansions.h"

namespace hlofarm::compiler {

bool StaysWhole(const Builder& builder, const Instruction& op, const PassOptions& options) {
  if (!HasExpansion(op.opcode)) return true;
  if (options.expands_algorithms) return false;
  std::vector<Shape> arrays(op.shapes().begin(), op.shapes().end());
  for (const Value operand : op.operands) arrays.push_back(builder.shape(operand));
  if (std::ranges::any_of(arrays, [](const Shape& array) { return array.Count() == 0; })) return false;
  if (!op.bodies.empty() && !expand::IsStraightLine(*op.bodies[0])) return false;
  return op.opcode != Opcode::kSort || std::ranges::none_of(arrays, IsComplex, &Shape::type);
}

}  // namespace hlofarm::compiler
