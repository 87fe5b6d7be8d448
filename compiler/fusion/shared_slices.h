// Lets calls that differ only in where their slices start share one computation, as the steps of an unrolled loop do.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/ir/computation.h"
#include "options/target.h"

namespace hlofarm::compiler {

// Says what a call passes for one parameter of a shared body.
struct OperandPart {
  int operand = 0;               // Its index among the call's own operands.
  std::optional<int64_t> start;  // If this is set, the parameter is only the run of elements that starts here.
};

// A body that no longer depends on where its slices start.
struct SharedBody {
  Computation body;
  std::vector<OperandPart> parts;  // One for each parameter.
};

// Moves the starts of slices out of the bodies, and into the addresses that their calls pass. With x of type f32[8,32]:
//   before:  x[3:4, :]    after:  p = f32[32], from element 96   reshape(p)[0:1, :]
//   before:  x[:, 8:16]   after:  p = f32[232], from element 8   reshape(pad(p))[:, 0:8]
// The padding completes the last row, and is never read. All indices stay static, so the code is as fast as before.
// Returns nothing for a body unless that makes it equal to another, apart from their scalar constants. A GPU's code
// relies on aligned addresses, so there only slices that are equally aligned share a body.
std::vector<std::optional<SharedBody>> ShareSlices(std::span<const Body> bodies, options::DeviceKind device);

// Returns the value of a partitioned program whose buffer an operand lies in.
inline Value BufferOf(const Computation& program, Value operand) {
  return program[operand].opcode == Opcode::kSlice ? program[operand].operands[0] : operand;
}

// Encodes all of a body but the values of its constants.
std::string KeyWithoutScalars(const Computation& body);

}  // namespace hlofarm::compiler
