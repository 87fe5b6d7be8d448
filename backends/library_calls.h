// Turns the ops in the body of a library call into the parts of steps. Shared by the libraries' back ends.
#pragma once

#include <functional>
#include <span>

#include "artifact/artifact.h"
#include "compiler/fusion/matrix_views.h"
#include "runtime/calls/gemm.h"

namespace hlofarm {

// Where a value that is no view lies.
using PlaceOf = std::function<Place(Value)>;

// For a body of which only the parameters and the result are in memory.
PlaceOf PlacesOfInterface(const Computation& body);

MatmulStep DescribeMatmul(const Computation& computation, const ViewedDot& viewed, const PlaceOf& place_of);
// A dot of a region as a library would get it if it wrote a dense result, with no addresses.
Gemm GemmOf(const Computation& region, Value dot);

Spread DescribeSpread(const Computation& body, Value operand, const PlaceOf& place_of);

// A row of a library's table of element-wise ops.
struct MappedOp {
  Opcode opcode;
  LibraryOp op;
};
std::optional<LibraryOp> Lookup(std::span<const MappedOp> table, Opcode opcode);

// The value of a scalar constant, also under reshapes and broadcasts.
std::optional<double> ConstantUnder(const Computation& computation, Value value);

inline Value ValueOf(const Computation& computation, const Instruction& op) {
  return static_cast<Value>(&op - computation.instructions.data());
}

}  // namespace hlofarm
