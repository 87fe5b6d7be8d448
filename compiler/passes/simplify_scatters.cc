#include "compiler/passes/simplify_scatters.h"

#include <algorithm>

#include "compiler/ir/scatters.h"
#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

constexpr int kMaxDepth = 3;

Dims First(const Dims& dims, size_t count) { return {dims.begin(), dims.begin() + count}; }

// Whether the indices pick places in the leading dimensions of `array`, and each window of `rows` is all that is there.
bool MovesWholeRows(const IndexingAttr& attr, const Dims& array, const Dims& rows) {
  const int64_t places = std::ssize(attr.collapsed_dims);
  const int64_t window_rank = std::ssize(attr.window_dims);
  return places > 0 && attr.operand_batching_dims.empty() && attr.collapsed_dims == Sequence(places) &&
         std::ranges::is_permutation(attr.index_map, attr.collapsed_dims) &&
         attr.window_dims == Sequence(window_rank, std::ssize(rows) - window_rank) &&
         std::ranges::equal(std::span(array).last(window_rank), std::span(rows).last(window_rank));
}

// Returns the value without its last `dropped` dimensions, if it is evidently the same all along them.
std::optional<Value> DropLast(Builder& builder, Value value, size_t dropped, int depth = 0) {
  const Instruction& op = builder[value];
  if (dropped == 0) return value;
  const Shape shape{op.type(), First(op.shape.dims, op.shape.rank() - dropped)};
  if (op.opcode == kBroadcast && (op.dims().empty() || op.dims().back() < shape.rank()))
    return builder.Broadcast(op.operands[0], shape.dims, op.dims());
  if (op.opcode == kIota && op.index() < shape.rank()) return builder.Iota(shape, op.index());
  if (!Has(op.opcode, kElementwise) || depth == kMaxDepth) return std::nullopt;
  Instruction narrow = op;
  narrow.shape = shape;
  for (Value& operand : narrow.operands) {
    const std::optional<Value> part = DropLast(builder, operand, dropped, depth + 1);
    if (!part) return std::nullopt;
    operand = *part;
  }
  return builder.Add(std::move(narrow));
}

// Rewrites a gather or an overwrite whose array and updates are the same all along each row.
std::optional<Value> MoveSingleElements(Builder& builder, Instruction op) {
  IndexingAttr attr = op.attr<IndexingAttr>();
  const size_t dropped = std::exchange(attr.window_dims, {}).size();
  if (dropped == 0) return std::nullopt;
  for (size_t slot = 0; slot < op.operands.size(); slot += 2) {
    const std::optional<Value> narrow = DropLast(builder, op.operands[slot], dropped);
    if (!narrow) return std::nullopt;
    op.operands[slot] = *narrow;
  }
  const Dims whole = op.shape.dims;
  op.shape.dims = First(whole, whole.size() - dropped);
  op.SetAttributes(std::move(attr));
  return builder.Broadcast(builder.Add(std::move(op)), whole, Sequence(std::ssize(whole) - dropped));
}

// Whether the value numbers its elements, from any start.
bool HasDistinctElements(const Builder& builder, Value value) {
  const Instruction& op = builder[value];
  if (!IsInteger(op.type()) || BitWidth(op.type()) < 32 || op.shape.Count() > INT32_MAX) return false;
  if (op.opcode == kIota) return op.shape.dims[op.index()] == op.shape.Count();
  if (op.opcode == kReshape) return HasDistinctElements(builder, op.operands[0]);
  return op.opcode == kAdd && SplatOf(builder, op.operands[1]) && HasDistinctElements(builder, op.operands[0]);
}

// Whether the mask holds for at most one of the updates that have equal indices.
bool PicksOneUpdate(const Builder& builder, Value mask, Value indices) {
  const Instruction& op = builder[mask];
  if (op.opcode != kCompare || op.attr<CompareAttr>().direction != Direction::kEq) return false;
  const auto picks = [&](Value numbers, const Instruction& gather) {
    return gather.opcode == kGather && gather.operands[1] == indices &&
           gather.attr<IndexingAttr>().window_dims.empty() &&
           gather.attr<IndexingAttr>().operand_batching_dims.empty() && HasDistinctElements(builder, numbers);
  };
  return picks(op.operands[0], builder[op.operands[1]]) || picks(op.operands[1], builder[op.operands[0]]);
}

std::optional<Value> DropMaskedUpdates(Builder& builder, Instruction scatter) {
  IndexingAttr attr = scatter.attr<IndexingAttr>();
  const Value indices = scatter.operands[1];
  const Instruction& updates = builder[scatter.operands[2]];
  if (updates.opcode != kSelect || !IsSigned(builder.type(indices))) return std::nullopt;
  const Tensor* otherwise = SplatOf(builder, updates.operands[2]);
  if (!otherwise || otherwise->GetDouble(0) != 0) return std::nullopt;
  const std::optional<Value> mask = DropLast(builder, updates.operands[0], attr.window_dims.size());
  if (!mask || !PicksOneUpdate(builder, *mask, indices)) return std::nullopt;
  const Value kept = builder.Broadcast(*mask, builder.dims(indices), Sequence(builder.shape(*mask).rank()));
  scatter.operands[1] = builder.Select(kept, indices, builder.Scalar(builder.type(indices), -1));
  scatter.operands[2] = updates.operands[1];
  attr.unique_indices = true;
  scatter.SetAttributes(std::move(attr));
  return builder.Add(std::move(scatter));
}

std::optional<Value> Simplified(Builder& builder, const Instruction& op) {
  if ((op.opcode != kGather && op.opcode != kScatter) || !op.is_array()) return std::nullopt;
  const Dims& rows = op.opcode == kGather ? op.shape.dims : builder.dims(op.operands[2]);
  if (!MovesWholeRows(op.attr<IndexingAttr>(), builder.dims(op.operands[0]), rows)) return std::nullopt;
  if (op.opcode == kGather || ReturnsUpdates(*op.bodies[0])) return MoveSingleElements(builder, op);
  return CombinerOf(*op.bodies[0]) == kAdd ? DropMaskedUpdates(builder, op) : std::nullopt;
}

}  // namespace

Computation SimplifyScatters(const Computation& computation) {
  return RewriteAndSimplify(computation, [](Builder& builder, const Instruction& op) -> std::optional<Values> {
    const std::optional<Value> simpler = Simplified(builder, op);
    return simpler ? std::optional(Values{*simpler}) : std::nullopt;
  });
}

}  // namespace hlofarm::compiler
