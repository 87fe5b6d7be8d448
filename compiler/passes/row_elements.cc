#include "compiler/passes/row_elements.h"

#include <algorithm>

#include "compiler/ir/reductions.h"
#include "compiler/ir/scatters.h"
#include "compiler/passes/reshaped_dims.h"
#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

constexpr int kMaxPassedOps = 16;
constexpr int kMaxOpsAroundIota = 6;

// One element of each line of an array along `dim`. The lines are in row-major order.
struct RowElements {
  int64_t dim = 0;
  Value columns = kNoValue;  // Each line's index along `dim`, in any shape.
};

// Describes an array whose element i is i / stride % size.
struct Counter {
  int64_t stride = 1;
  int64_t size = 1;
  friend bool operator==(const Counter&, const Counter&) = default;
};

// JAX adds the size to a negative index: select(x < 0, x + size, x).
bool WrapsNegatives(const Builder& builder, const Instruction& select) {
  const Instruction& test = builder[select.operands[0]];
  if (test.opcode != kCompare || test.attr<CompareAttr>().direction != Direction::kLt) return false;
  const Tensor* bound = SplatOf(builder, test.operands[1]);
  return test.operands[0] == select.operands[2] && bound != nullptr && bound->GetInteger(0) == 0;
}

std::optional<Counter> CounterOf(const Builder& builder, Value value, int depth = 0) {
  const Instruction& op = builder[value];
  if (depth > kMaxOpsAroundIota || BitWidth(op.type()) < 32 || op.shape.Count() > INT32_MAX) return std::nullopt;
  if (op.opcode == kIota) return Counter{Strides(op.shape.dims)[op.index()], op.shape.dims[op.index()]};
  if (op.opcode == kReshape) return CounterOf(builder, op.operands[0], depth + 1);
  if (op.opcode == kSelect && WrapsNegatives(builder, op)) return CounterOf(builder, op.operands[2], depth + 1);
  if (op.opcode != kBroadcast || op.dims().size() != 1) return std::nullopt;
  const int64_t size = builder.shape(op.operands[0]).Count();
  if (CounterOf(builder, op.operands[0], depth + 1) != Counter{1, size}) return std::nullopt;
  return Counter{Strides(op.shape.dims)[op.dims()[0]], size};
}

// Matches x[arange(n), columns].
std::optional<RowElements> MatchCountedRows(const Builder& builder, const Instruction& op) {
  const Dims& sizes = builder.dims(op.operands[0]);
  const Instruction& indices = builder[op.operands[1]];
  const int64_t last = std::ssize(sizes) - 1;
  if (op.attr<IndexingAttr>().index_map != Sequence(last + 1) || indices.opcode != kConcatenate ||
      indices.index() != indices.shape.rank() - 1 || indices.operands.size() != sizes.size()) {
    return std::nullopt;
  }
  const Dims strides = Strides(WithDim(sizes, last, 1));
  for (int64_t dim = 0; dim < last; ++dim) {
    if (CounterOf(builder, indices.operands[dim]) != Counter{strides[dim], sizes[dim]}) return std::nullopt;
  }
  return RowElements{last, indices.operands.back()};
}

// Matches take_along_axis. A dimension of size 1 needs no index.
std::optional<RowElements> MatchBatchedRows(const Builder& builder, const Instruction& op) {
  const auto& attr = op.attr<IndexingAttr>();
  const Dims& sizes = builder.dims(op.operands[0]);
  if (attr.index_map.size() != 1 || !std::ranges::is_sorted(attr.operand_batching_dims) ||
      !std::ranges::is_sorted(attr.indices_batching_dims) ||
      Product(Pick(sizes, attr.operand_batching_dims)) * sizes[attr.index_map[0]] != Product(sizes)) {
    return std::nullopt;
  }
  return RowElements{attr.index_map[0], op.operands[1]};
}

// `elements` is the size of a gather's result, or of a scatter's updates.
std::optional<RowElements> MatchRowElements(const Builder& builder, const Instruction& op, int64_t elements) {
  const Shape& array = builder.shape(op.operands[0]);
  if (array.rank() < 2) return std::nullopt;
  std::optional<RowElements> found = MatchBatchedRows(builder, op);
  if (!found) found = MatchCountedRows(builder, op);
  if (!found) return std::nullopt;
  const int64_t length = array.dims[found->dim];
  const bool fits = length >= kMinRowLength && length <= INT32_MAX && elements * length == array.Count() &&
                    builder.shape(found->columns).Count() == elements;
  return fits ? found : std::nullopt;
}

// Whether a gather should move ahead of the op. It passes a function of one array and of broadcasts, so it keeps no
// further array in memory. Narrow floats stay where they are, since their readers must agree on how they are rounded.
bool MayPass(const Builder& builder, const Instruction& op) {
  const auto is_array = [&](Value operand) { return builder[operand].opcode != kBroadcast; };
  return Has(op.opcode, kElementwise) && !IsNarrowFloat(op.type()) && std::ranges::count_if(op.operands, is_array) == 1;
}

// Computes the chosen elements of arrays, each as a vector.
class Picker {
 public:
  Picker(Builder& builder, Value columns) : builder_(builder), columns_(columns) {}

  Value ElementsOf(Value value, int64_t dim) {
    const Instruction& op = builder_[value];
    const Dims others = OtherDims(op.shape.rank(), {dim});
    const Dims rows = Pick(op.shape.dims, others);
    const Dims flat{Product(rows)};
    if (op.opcode == kBroadcast && !Contains(op.dims(), dim)) {
      const auto places = ListOf<Dims>(op.dims(), [&](int64_t place) { return place > dim ? place - 1 : place; });
      return builder_.Reshape(builder_.Broadcast(op.operands[0], rows, places), flat);
    }
    if (MayPass(builder_, op) && ++passed_ <= kMaxPassedOps) {
      Instruction picked = op;
      picked.shape.dims = flat;
      for (Value& operand : picked.operands) operand = ElementsOf(operand, dim);
      return builder_.Add(std::move(picked));
    }
    if (op.opcode == kReshape && MayPass(builder_, builder_[op.operands[0]])) {
      if (const auto before = DimAfterReshape(op.shape.dims, dim, builder_.dims(op.operands[0])))
        return ElementsOf(op.operands[0], *before);
    }
    const IndexingAttr attr{.collapsed_dims = {dim},
                            .index_map = {dim},
                            .operand_batching_dims = others,
                            .indices_batching_dims = Sequence(std::ssize(rows))};
    const Value indices = builder_.Reshape(columns_, Join(rows, {1}));
    return builder_.Reshape(builder_.Add(kGather, {op.type(), rows}, {value, indices}, attr), flat);
  }

 private:
  Builder& builder_;
  const Value columns_;
  int passed_ = 0;
};

std::optional<Values> GatherEarlier(Builder& builder, const Instruction& gather) {
  const Instruction& source = builder[gather.operands[0]];
  if (!MayPass(builder, source.opcode == kReshape ? builder[source.operands[0]] : source)) return std::nullopt;
  const std::optional<RowElements> found = MatchRowElements(builder, gather, gather.shape.Count());
  if (!found) return std::nullopt;
  return Values{
      builder.Reshape(Picker(builder, found->columns).ElementsOf(gather.operands[0], found->dim), gather.shape.dims)};
}

// An index that is out of bounds equals no column, so its update is skipped, as in the scatter.
std::optional<Values> ScatterAsSelect(Builder& builder, const Instruction& scatter) {
  const Instruction& start = builder[scatter.operands[0]];
  if (!scatter.is_array() || start.opcode != kBroadcast || !start.dims().empty()) return std::nullopt;
  const std::optional<Opcode> combiner = CombinerOf(*scatter.bodies[0]);
  const auto found = MatchRowElements(builder, scatter, builder.shape(scatter.operands[2]).Count());
  if (!found || (!combiner && !ReturnsUpdates(*scatter.bodies[0]))) return std::nullopt;
  const Dims& sizes = scatter.shape.dims;
  const Dims others = OtherDims(scatter.shape.rank(), {found->dim});
  const auto along_rows = [&](Value x) {
    return builder.Broadcast(builder.Reshape(x, Pick(sizes, others)), sizes, others);
  };
  const Type index_type = BitWidth(builder.type(found->columns)) < 32 ? Type::kS32 : builder.type(found->columns);
  const Value columns = along_rows(builder.Convert(found->columns, index_type));
  const Value is_chosen = builder.Compare(Direction::kEq, builder.Iota({index_type, sizes}, found->dim), columns);
  const Value updates = scatter.operands[2];
  const Value updated = along_rows(combiner ? builder.Binary(*combiner, start.operands[0], updates) : updates);
  return Values{builder.Select(is_chosen, updated, scatter.operands[0])};
}

}  // namespace

Computation FuseRowElements(const Computation& computation) {
  return RewriteAndSimplify(computation, [](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode == kGather) return GatherEarlier(builder, op);
    return op.opcode == kScatter ? ScatterAsSelect(builder, op) : std::nullopt;
  });
}

}  // namespace hlofarm::compiler
