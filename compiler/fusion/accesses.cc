// Follows a kernel's reads through each kind of op.
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/sweep.h"

namespace hlofarm::compiler {

Access AccessToOperand(const Sweep& sweep, Value value, size_t slot, Access access) {
  using enum Opcode;
  const Instruction& op = sweep.computation[value];
  const int64_t operand_count = sweep.CountOf(op.operands[slot]);
  if (KeepsPositions(op.opcode) || ReducesRows(sweep.computation, op) || op.opcode == kDynamicUpdateSlice)
    return access;
  switch (op.opcode) {
    case kBroadcast: {
      const Dims leading(op.shape.dims.begin(), op.shape.dims.begin() + (op.dims().empty() ? 0 : op.dims().back() + 1));
      return access.path == 0 && Product(leading) == operand_count ? access : access.Through(value, true);
    }
    case kReduce: ++access.loops; return access.Through(value, false);
    case kScatter: return access.Through(value, operand_count < sweep.CountOf(op.operands.back()) / 2);
    case kGather:
      if (slot == 0) return access.Through(value, !GathersRows(op) || sweep.CountOf(value) >= 2 * operand_count);
      return access.Through(value, sweep.CountOf(value) > operand_count);
    case kTranspose: access.is_strided |= op.dims().back() != op.shape.rank() - 1; return access.Through(value, false);
    case kPad: return access.Through(sweep.facts[value].first_equal_pad, sweep.CountOf(value) > 2 * operand_count);
    case kConcatenate:
      // Interleaved pieces are all read at one position, so they share their values, in straight-line code.
      if (Interleaves(op)) {
        ++access.loops;
        return access.Through(value, false);
      }
      // Otherwise each piece is computed for every element of the whole.
      return access.Through(value + static_cast<Value>(slot << 24), sweep.CountOf(value) > 3 * operand_count);
    default: return access.Through(value, sweep.CountOf(value) > 2 * operand_count);
  }
}

}  // namespace hlofarm::compiler
