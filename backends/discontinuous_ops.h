#pragma once

#include <algorithm>

#include "compiler/ir/opcode.h"

namespace hlofarm::backends {

// Whether the op is discontinuous, so that excess precision in an operand could change its result by a whole step.
inline bool IsDiscontinuous(compiler::Opcode opcode) {
  using enum compiler::Opcode;
  constexpr compiler::Opcode kOps[] = {kCeil,      kCompare,   kFloor,     kIsFinite, kReducePrecision,
                                       kRemainder, kRoundAway, kRoundEven, kSign};
  return std::ranges::count(kOps, opcode) > 0;
}

}  // namespace hlofarm::backends
