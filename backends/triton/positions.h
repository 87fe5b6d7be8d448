// Where each element of a tile lies in the arrays of a fusion, as row-major positions.
#pragma once

#include <optional>
#include <vector>

#include "compiler/indexing/index.h"
#include "compiler/ir/computation.h"

namespace hlofarm::triton {

bool IsView(Opcode opcode);

// The position in a view's operand of the view's element at `position`.
Index PositionInOperand(IndexAlgebra& algebra, const Computation& body, const Instruction& view, const Index& position);

// Whether the op moves each element of an operand to one place of its result, so that a tile stays a tile.
bool CarriesTiles(Opcode opcode);

using Positions = std::vector<std::optional<Index>>;

// Where the elements of `sources` at `position` end up in each value that such ops make of them.
Positions FollowTile(IndexAlgebra& algebra, const Computation& body, const Values& sources, const Index& position);

inline bool AreEqual(const IndexAlgebra& algebra, const Index& a, const Index& b) {
  return a == b || algebra.Unassumed(a) == algebra.Unassumed(b);
}

}  // namespace hlofarm::triton
