// A grouped dot as a loop over tiles of rows, each of which lies in one group. Only the last tile of a group is partly
// idle, so the work is at most one and a half times that of a plain dot.
#include <algorithm>

#include "compiler/passes/expand/expansions.h"

namespace hlofarm::compiler::expand {
namespace {

// A shorter tile would not pay for reading its group's matrix.
constexpr int64_t kMinRowsInTile = 8;

// Says for each tile which group it serves, and its range of rows. The range of a spare tile is empty.
struct Tiles {
  Expr groups;
  Expr begins;
  Expr ends;
};

Tiles CutIntoTiles(Expr ends, int64_t rows_in_tile, int64_t count) {
  Graph& graph = ends.graph();
  const int64_t groups = ends.dim(0);
  const Expr begins = PadInDim(ends, 0, 0, 1, -1);
  const Expr tiles_in_group = (ends - begins + (rows_in_tile - 1)) / rows_in_tile;
  const Expr tiles_up_to = RunningTotals(*BinaryBody(Opcode::kAdd, Type::kS32), {tiles_in_group}, 0, false)[0];
  const Expr tile = graph.Iota(Type::kS32, {count}, 0);
  const Expr is_past = Reshape(tile, {count, 1}) >= Reshape(tiles_up_to, {1, groups});
  const Expr group = Min(Reduce(Opcode::kAdd, Convert(is_past, Type::kS32), 0, {1}), groups - 1);
  const auto of_group = [&](Expr x) { return Take(x, 0, group, {0}); };
  const Expr tile_in_group = Min(tile - of_group(tiles_up_to - tiles_in_group), of_group(tiles_in_group));
  return {group, of_group(begins) + tile_in_group * rows_in_tile, of_group(ends)};
}

}  // namespace

Expr GroupedDot(const Instruction& op, Expr lhs, Expr rhs, Expr ends) {
  Graph& graph = lhs.graph();
  const auto& [kind, precision] = op.attr<GroupedDotAttr>();
  const bool sums_rows = kind == GroupedDotKind::kTerms;
  const Type sum_type = IsNarrowFloat(op.type()) ? Type::kF32 : op.type();
  const Expr zeros = graph.Splat(sums_rows ? sum_type : op.type(), op.shape.dims, 0);
  if (lhs.shape().Count() == 0 || rhs.shape().Count() == 0 || ends.dim(0) == 0) return zeros;

  const int64_t rows = lhs.dim(0);
  const int64_t rows_in_tile = std::min(rows, RoundUp(CeilDiv(rows, 2 * ends.dim(0)), kMinRowsInTile));
  const int64_t count = (rows + std::min(ends.dim(0), rows) * (rows_in_tile - 1)) / rows_in_tile;
  const Tiles tiles = CutIntoTiles(ends, rows_in_tile, count);
  const auto multiply = [&, precision = precision](Expr a, int64_t a_dim, Expr b, int64_t b_dim) {
    const Value right = graph.Use(b);
    return Build(&Builder::Dot, a, right, DotAttr{{}, {}, {a_dim}, {b_dim}, precision}, zeros.type());
  };
  return graph.Loop(count, {zeros}, [&, kind = kind](Expr trip, const Exprs& state) -> Exprs {
    const auto of_tile = [&](Expr x) { return Reshape(DynamicSliceInDim(x, 0, trip, 1), {}); };
    const Expr group = of_tile(tiles.groups);
    const Expr first = Min(of_tile(tiles.begins), rows - rows_in_tile);
    const Expr row = graph.Iota(Type::kS32, {rows_in_tile, 1}, 0) + first;
    const Expr is_own = (row >= of_tile(tiles.begins)) & (row < of_tile(tiles.ends));
    const auto rows_of = [&](Expr x) { return DynamicSliceInDim(x, 0, first, rows_in_tile); };
    if (sums_rows) {
      const Expr before = DynamicSliceInDim(state[0], 0, group, 1);
      const Expr terms = multiply(Select(is_own, rows_of(lhs), 0), 0, Select(is_own, rows_of(rhs), 0), 0);
      return {UpdateInDim(state[0], 0, group, before + Reshape(terms, before.dims()))};
    }
    const Expr matrix = Reshape(DynamicSliceInDim(rhs, 0, group, 1), {rhs.dim(1), rhs.dim(2)});
    const Expr product = multiply(rows_of(lhs), 1, matrix, kind == GroupedDotKind::kRows ? 0 : 1);
    return {UpdateInDim(state[0], 0, first, Select(is_own, product, rows_of(state[0])))};
  })[0];
}

}  // namespace hlofarm::compiler::expand
