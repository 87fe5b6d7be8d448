// Test cases for Triton's support tables, one for each op on each type.
#pragma once

#include <vector>

#include "backends/ir.h"
#include "compiler/ir/builder.h"

namespace hlofarm::backends {

inline constexpr int64_t kCaseRows = 22;
inline constexpr int64_t kCaseColumns = 22;

struct OpCase {
  Opcode opcode;
  Type type;  // The type of the data operands.
  Type to;    // The result type of a convert or a bitcast. For other ops it equals `type`.
  int variant = 0;
};

// Lists the well-typed cases of element-wise ops, data movement, constants, iotas and reductions.
std::vector<OpCase> AllOpCases();

// Returns one computation with a result for each case. The cases must have the same `type`.
Computation Pack(std::span<const OpCase> op_cases);

}  // namespace hlofarm::backends
