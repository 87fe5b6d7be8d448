#include "compiler/passes/sorted_sums.h"

#include <algorithm>

#include "base/summation.h"
#include "compiler/ir/comparators.h"
#include "compiler/ir/reductions.h"
#include "compiler/ir/scatters.h"
#include "compiler/passes/expand/expr.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;
using expand::Expr;

// A row shares at most two blocks with other rows, which are its first and its last.
constexpr int64_t kBlock = kMaxRunningSum / 2;

// The sizes of a scatter of rows, whose operand and updates are taken as matrices.
struct RowSizes {
  RowSizes(const Builder& builder, const Instruction& scatter) {
    const auto& attr = scatter.attr<IndexingAttr>();
    const Dims indexed = Join(attr.operand_batching_dims, attr.index_map);
    rows = Product(Pick(scatter.shape.dims, indexed));
    columns = scatter.shape.Count() / rows;
    updates = builder.shape(scatter.operands[2]).Count() / columns;
    blocks = CeilDiv(updates, kBlock);
  }

  int64_t rows;
  int64_t columns;
  int64_t updates;
  int64_t blocks;
};

// Returns the number of the row that each update goes to, or the number of rows for one that is out of bounds.
Expr RowNumbers(Expr indices, const Instruction& scatter, const RowSizes& sizes) {
  const auto& attr = scatter.attr<IndexingAttr>();
  expand::Graph& graph = indices.graph();
  const Dims& target = scatter.shape.dims;
  const Dims strides = Strides(target);
  const Dims batch(indices.dims().begin(), indices.dims().end() - 1);
  Expr row = graph.Splat(Type::kS32, batch, 0);
  Expr is_inside = graph.Splat(Type::kPred, batch, 1);
  const auto advance = [&](int64_t dim, Expr index) {
    const int64_t stride = strides[dim] / sizes.columns;
    row = row + index * static_cast<double>(stride);
  };
  for (size_t place = 0; place < attr.operand_batching_dims.size(); ++place)
    advance(attr.operand_batching_dims[place], graph.Iota(Type::kS32, batch, attr.indices_batching_dims[place]));
  for (int64_t place = 0; place < std::ssize(attr.index_map); ++place) {
    const int64_t dim = attr.index_map[place];
    const Expr index = Convert(Reshape(SliceInDim(indices, indices.rank() - 1, place, 1), batch), Type::kS64);
    is_inside = is_inside & (index >= 0) & (index < static_cast<double>(target[dim]));
    advance(dim, Convert(index, Type::kS32));
  }
  return Reshape(Select(is_inside, row, static_cast<double>(sizes.rows)), {sizes.updates});
}

Expr AddRows(Expr totals, Expr rows, Expr updates, bool unique_rows = false) {
  expand::Graph& graph = totals.graph();
  const IndexingAttr attr{.window_dims = {1}, .collapsed_dims = {0}, .index_map = {0}, .unique_indices = unique_rows};
  const expand::Exprs operands{totals, Reshape(rows, {updates.dim(0), 1}), Convert(updates, totals.type())};
  return graph.Wrap(
      graph.builder().Add(kScatter, totals.shape(), graph.Use(operands), attr, {BinaryBody(kAdd, totals.type())}));
}

Expr AddInBlocks(Expr operand, Expr sorted_rows, Expr updates, const RowSizes& sizes) {
  expand::Graph& graph = operand.graph();
  const auto no_row = static_cast<double>(sizes.rows);
  const Expr blocks = Reshape(sorted_rows, {sizes.blocks, kBlock});
  const Expr first = SliceInDim(blocks, 1, 0, 1);
  const Expr filled_by = Select(Eq(first, SliceInDim(blocks, 1, kBlock - 1, 1)), first, no_row);
  const Expr is_filled = Ne(filled_by, no_row);
  // The blocks that one row fills all use the totals of the first of them.
  const Expr is_first = Ne(filled_by, PadInDim(filled_by, no_row, 0, 1, -1));
  const Expr starts = Select(is_first, graph.Iota(Type::kS32, first.dims(), 0), 0);
  const Expr slots = graph.Wrap(graph.builder().AddMulti(kRunningTotal, {starts.shape()}, {graph.Use(starts)},
                                                         RunningTotalAttr{}, {BinaryBody(kMaximum, Type::kS32)})[0]);

  const Expr zeros = Broadcast(graph.Constant(IdentityOf(kAdd, Type::kF64)), {sizes.blocks, sizes.columns});
  const Expr many = AddRows(zeros, Broadcast(Select(is_filled, slots, -1), blocks.dims(), {0, 1}), updates);
  const Expr few = AddRows(operand, Select(is_filled, no_row, blocks), updates);
  return AddRows(few, Select(is_first, filled_by, no_row), many, /*unique_rows=*/true);
}

// Whether the value is a stored array of at least `count` elements, or is computed from one within `depth` ops.
bool ComesFromMemory(const Builder& builder, Value value, int64_t count, int depth) {
  const Instruction& op = builder[value];
  if (op.shape.Count() < count) return false;
  if (!Has(op.opcode, kElementwise) && !Has(op.opcode, kMovesData)) return op.opcode != kIota;
  return depth > 0 && std::ranges::any_of(op.operands, [&](Value operand) {
           return ComesFromMemory(builder, operand, count, depth - 1);
         });
}

}  // namespace

bool ScattersRows(const Builder& builder, const Instruction& scatter) {
  const auto& attr = scatter.attr<IndexingAttr>();
  const Dims& target = scatter.shape.dims;
  const Dims& updates = builder.dims(scatter.operands[2]);
  const Dims indexed = Join(attr.operand_batching_dims, attr.index_map);
  const int64_t window_rank = std::ssize(attr.window_dims);
  if (attr.index_map.empty() || std::ranges::max(indexed) >= std::ssize(indexed) ||
      attr.window_dims != Sequence(window_rank, std::ssize(updates) - window_rank)) {
    return false;
  }
  Dims window(target.size(), 1);
  const Dims windowed = WindowedDims(attr, scatter.shape.rank());
  for (size_t place = 0; place < windowed.size(); ++place) window[windowed[place]] = updates[attr.window_dims[place]];
  return std::ranges::all_of(Sequence(std::ssize(target)),
                             [&](int64_t dim) { return window[dim] == (Contains(indexed, dim) ? 1 : target[dim]); });
}

bool IsWorthSorting(const Builder& builder, const Instruction& scatter, const PassOptions& options) {
  constexpr int64_t kMinUpdates = 32 * kBlock;
  const RowSizes sizes(builder, scatter);
  if (options.expands_algorithms || sizes.updates < kMinUpdates ||
      std::max(sizes.rows, sizes.updates) > kMaxPlainSortLength - kBlock) {
    return false;
  }
  // Sorting an index takes as long as widening this many elements, and as much memory as this many bytes.
  const int64_t elements_per_index = options.massively_parallel ? 16 : 64;
  constexpr int64_t kBytesPerIndex = 24;
  const int64_t totals = scatter.shape.Count();
  if (!options.massively_parallel) return totals >= elements_per_index * sizes.updates;
  // A GPU also saves most of its atomic additions, but it has a dozen more kernels to start.
  constexpr int64_t kElementsToStart = 1 << 24;
  const int64_t terms = sizes.updates * sizes.columns;
  // The sort must take no more memory than it saves, unless the updates take far more.
  constexpr int kMaxDepth = 6;
  const bool has_room = kBytesPerIndex * sizes.updates <= ByteWidth(Type::kF64) * totals ||
                        ComesFromMemory(builder, scatter.operands[2], terms, kMaxDepth);
  return has_room && totals + terms / 2 >= kElementsToStart + elements_per_index * sizes.updates;
}

Value AddSortedRows(Builder& builder, const Instruction& scatter) {
  expand::Graph graph(builder);
  const RowSizes sizes(builder, scatter);
  const Expr numbers = RowNumbers(graph.Wrap(scatter.operands[1]), scatter, sizes);
  // A radix sort takes a pass for each byte of its keys.
  const Expr keys =
      Convert(PadInDim(numbers, static_cast<double>(sizes.rows), 0, 0, sizes.blocks * kBlock - sizes.updates),
              sizes.rows <= UINT16_MAX ? Type::kU16 : Type::kS32);
  const expand::Exprs sorted =
      graph.Wrap(builder.AddMulti(kSort, {keys.shape(), keys.shape().WithType(Type::kS32)}, {graph.Use(keys)},
                                  SortAttr{}, {ComparatorOf({keys.type()}, {})}));
  const Expr updates =
      Take(Reshape(graph.Wrap(scatter.operands[2]), {sizes.updates, sizes.columns}), 0, sorted[1], {0});
  const Expr operand = Reshape(graph.Wrap(scatter.operands[0]), {sizes.rows, sizes.columns});
  // With few rows, totals of f64 for all of them are hardly larger than those of the blocks.
  const Expr sums = sizes.rows <= 2 * sizes.blocks
                        ? Convert(AddRows(Convert(operand, Type::kF64), sorted[0], updates), Type::kF32)
                        : AddInBlocks(operand, sorted[0], updates, sizes);
  return graph.Use(Reshape(sums, scatter.shape.dims));
}

bool TouchesFewRows(const Builder& builder, const Instruction& scatter) {
  constexpr int64_t kMinSavedElements = 1 << 22;
  const RowSizes sizes(builder, scatter);
  return sizes.columns >= kMinRowLength && sizes.rows < INT32_MAX && 2 * sizes.rows >= 3 * sizes.updates &&
         (sizes.rows - sizes.updates) * sizes.columns >= kMinSavedElements;
}

Value AddTouchedRows(Builder& builder, const Instruction& scatter) {
  expand::Graph graph(builder);
  const RowSizes sizes(builder, scatter);
  const Expr numbers = RowNumbers(graph.Wrap(scatter.operands[1]), scatter, sizes);
  // The table has one more entry, for the updates that are out of bounds.
  const auto untouched = static_cast<double>(sizes.updates);
  const expand::Exprs operands{graph.Splat(Type::kS32, {sizes.rows + 1}, untouched),
                               Reshape(numbers, {sizes.updates, 1}), graph.Iota(Type::kS32, {sizes.updates}, 0)};
  const Expr table = graph.Wrap(builder.Add(kScatter, operands[0].shape(), graph.Use(operands),
                                            IndexingAttr{.collapsed_dims = {0}, .index_map = {0}},
                                            {BinaryBody(kMinimum, Type::kS32)}));
  const Expr updates = Reshape(graph.Wrap(scatter.operands[2]), {sizes.updates, sizes.columns});
  const Expr zeros = Broadcast(graph.Constant(IdentityOf(kAdd, scatter.type())), updates.dims());
  const Expr totals = AddRows(zeros, Take(table, 0, numbers, {0}), updates);

  const Expr places = SliceInDim(table, 0, 0, sizes.rows);
  const Expr operand = Reshape(graph.Wrap(scatter.operands[0]), {sizes.rows, sizes.columns});
  const Expr is_touched = Ne(Broadcast(places, operand.dims(), {0}), untouched);
  return graph.Use(Reshape(Select(is_touched, operand + Take(totals, 0, places, {0}), operand), scatter.shape.dims));
}

}  // namespace hlofarm::compiler
