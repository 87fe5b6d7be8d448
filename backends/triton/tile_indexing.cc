#include "backends/triton/tile_indexing.h"

#include <algorithm>

namespace hlofarm::backends::triton {

using enum Opcode;

bool IsView(Opcode opcode) {
  return opcode == kBroadcast || opcode == kReshape || opcode == kReverse || opcode == kSlice || opcode == kTranspose;
}

Index PositionInOperand(IndexAlgebra& algebra, const Computation& body, const Instruction& view,
                        const Index& position) {
  if (view.opcode == kReshape) return position;
  const Dims& sizes = body.shape(view.operands[0]).dims;
  const Coordinates at = algebra.Unflatten(position, view.shape.dims);
  Coordinates from(sizes.size());
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (view.opcode == kBroadcast) {
      from[dim] = at[view.dims()[dim]];
    } else if (view.opcode == kTranspose) {
      from[view.dims()[dim]] = at[dim];
    } else if (view.opcode == kReverse) {
      from[dim] = Contains(view.dims(), dim) ? sizes[dim] - 1 - at[dim] : at[dim];
    } else {
      from[dim] =
          at[dim] * view.attr<compiler::SliceAttr>().strides[dim] + view.attr<compiler::SliceAttr>().starts[dim];
    }
  }
  return IndexAlgebra::Flatten(from, sizes);
}

bool PreservesTiles(Opcode opcode) {
  return compiler::Has(opcode, compiler::kElementwise) || opcode == kBitcastConvert || opcode == kReshape ||
         opcode == kTranspose;
}

TileIndices FollowTile(IndexAlgebra& algebra, const Computation& body, const Values& sources, const Index& position) {
  TileIndices positions(body.size());
  for (const Value source : sources) positions[source] = position;
  for (Value value = 0; value < body.size(); ++value) {
    const Instruction& op = body[value];
    const auto* operand = std::ranges::find_if(op.operands, [&](Value other) { return positions[other].has_value(); });
    if (operand == op.operands.end() || positions[value] || !PreservesTiles(op.opcode)) continue;
    positions[value] = positions[*operand];
    if (op.opcode != kTranspose) continue;
    const Coordinates from = algebra.Unflatten(*positions[value], body.shape(*operand).dims);
    Coordinates to;
    for (const int64_t dim : op.dims()) to.push_back(from[dim]);
    positions[value] = IndexAlgebra::Flatten(to, op.shape.dims);
  }
  return positions;
}

}  // namespace hlofarm::backends::triton
