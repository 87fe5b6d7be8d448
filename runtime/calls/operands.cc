#include "runtime/calls/operands.h"

#include "artifact/sizes.h"

namespace hlofarm::runtime {

bool BroadcastOperand::Check(Type type, CallBounds& bounds) const {
  if (!artifact::AreSizesOfAtLeast({repeat}, 1)) return false;
  return place ? count > 0 && bounds.Use(*place, Shape{type, {count}}) : count == 0;
}

bool CheckEpilogue(const std::vector<EpilogueOp>& epilogue, Type type, CallBounds& bounds) {
  return std::ranges::all_of(
      epilogue, [&](const EpilogueOp& op) { return IsKnownLibraryOp(op.op) && op.operand.Check(type, bounds); });
}

}  // namespace hlofarm::runtime
