// Maps the elements of a tile between the arrays of a fusion. A position is a row-major linear index.
#pragma once

#include <optional>
#include <vector>

#include "backends/ir.h"

namespace hlofarm::backends::triton {

bool IsView(Opcode opcode);

// Returns the position in a view's operand of the view's element at `position`.
Index PositionInOperand(IndexAlgebra& algebra, const Computation& body, const Instruction& view, const Index& position);

// Whether the op maps each element of an operand to one element of its result, so that a tile stays a tile.
bool PreservesTiles(Opcode opcode);

using TileIndices = std::vector<std::optional<Index>>;

// Follows the elements of `sources` at `position` through such ops, and returns their position in each value reached.
TileIndices FollowTile(IndexAlgebra& algebra, const Computation& body, const Values& sources, const Index& position);

inline bool AreEqual(const IndexAlgebra& algebra, const Index& a, const Index& b) {
  return a == b || algebra.Unassumed(a) == algebra.Unassumed(b);
}

}  // namespace hlofarm::backends::triton
