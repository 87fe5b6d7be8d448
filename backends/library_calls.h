// Describes the ops in the body of a library call as attributes of external calls. The libraries' back ends share this.
#pragma once

#include <functional>
#include <span>

#include "artifact/artifact.h"
#include "backends/ir.h"
#include "compiler/fusion/matrix_views.h"
#include "runtime/calls/gemm.h"

namespace hlofarm::backends {

// Returns the place in memory of a value that is not a view.
using PlaceOf = std::function<artifact::Place(Value)>;

// Returns the places for a body in which only the parameters and the result are in memory.
PlaceOf PlacesOfInterface(const Computation& body);
// The scratch buffer follows the body's operands and its one result.
inline artifact::Place ScratchPlace(const Computation& body) {
  return {.buffer = static_cast<int>(body.parameters.size()) + 1};
}

runtime::MatmulAttributes DescribeMatmul(const Computation& computation, const compiler::ViewedDot& viewed,
                                         const PlaceOf& place_of);
// Describes a dot as a library would get it if the result were dense. The addresses are null.
runtime::Gemm GemmOf(const Computation& computation, Value dot);

runtime::BroadcastOperand DescribeBroadcast(const Computation& body, Value operand, const PlaceOf& place_of);

// A row of a library's table of element-wise ops.
struct MappedOp {
  Opcode opcode;
  runtime::LibraryOp op;
};
std::optional<runtime::LibraryOp> Lookup(std::span<const MappedOp> table, Opcode opcode);
// Describes the ops of `table` in the body of a library call, where they form a chain after the contraction.
std::vector<runtime::EpilogueOp> DescribeEpilogue(const Computation& body, std::span<const MappedOp> table);

// Returns the value of a scalar constant, looking through reshapes and broadcasts.
std::optional<double> ConstantUnder(const Computation& computation, Value value);

inline Value ValueOf(const Computation& computation, const Instruction& op) {
  return static_cast<Value>(&op - computation.instructions.data());
}

}  // namespace hlofarm::backends
