// Applies scalar bodies to arrays. Nearly all bodies are element-wise code, which runs on whole arrays as it is. The
// rest hold loops or arrays of their own, and are called for one element at a time.
#include <algorithm>

#include "compiler/passes/expand/expansions.h"

namespace hlofarm::compiler::expand {
namespace {

using enum Opcode;

bool ActsOnElements(const Instruction& op) { return Has(op.opcode, kElementwise) || op.opcode == kBitcastConvert; }

// Runs the body on arrays of `dims` in place of its single elements. Returns nothing if that cannot be done.
std::optional<Exprs> Vectorized(Graph& graph, const Computation& body, const Exprs& arguments, const Dims& dims);

std::optional<Exprs> AllBranchesSelected(Graph& graph, const Instruction& op, const Exprs& in, const Dims& dims) {
  const Exprs arguments(in.begin() + 1, in.end());
  std::optional<Exprs> results = Vectorized(graph, *op.bodies.back(), arguments, dims);
  for (int branch = 0; results && branch + 1 < op.bodies.size(); ++branch) {
    const std::optional<Exprs> own = Vectorized(graph, *op.bodies[branch], arguments, dims);
    if (!own) return std::nullopt;
    for (size_t i = 0; i < own->size(); ++i) (*results)[i] = Select(Eq(in[0], branch), (*own)[i], (*results)[i]);
  }
  return results;
}

std::optional<Exprs> VectorizedOp(Graph& graph, const Instruction& op, const Exprs& in, const Dims& dims) {
  if (std::ranges::any_of(op.shapes(), [](const Shape& shape) { return shape.Count() != 1; })) return std::nullopt;
  if (ActsOnElements(op)) {
    Instruction copy = op;
    copy.shape.dims = dims;
    copy.operands = graph.Use(in);
    return Exprs{graph.Wrap(graph.builder().Add(std::move(copy)))};
  }
  switch (op.opcode) {
    case kConstant: return Exprs{Broadcast(graph.Constant(op.attr<Tensor>().Reinterpret({op.type(), {}})), dims)};
    case kBroadcast:
    case kReshape:
    case kReverse:
    case kSlice:
    case kTranspose:
    case kOptimizationBarrier: return in;
    case kConditional: return AllBranchesSelected(graph, op, in, dims);
    default: return std::nullopt;
  }
}

std::optional<Exprs> Vectorized(Graph& graph, const Computation& body, const Exprs& arguments, const Dims& dims) {
  std::vector<Exprs> values;
  const auto values_of = [&](std::span<const Value> numbers) {
    return ListOf<Exprs>(numbers, [&](Value number) { return values[number][0]; });
  };
  for (const Instruction& op : body.instructions) {
    if (op.opcode == kParameter) {
      values.push_back({arguments[op.index()]});
    } else if (op.opcode == kGetResult) {
      values.push_back({values[op.operands[0]][op.index()]});
    } else if (std::optional<Exprs> results = VectorizedOp(graph, op, values_of(op.operands), dims)) {
      values.push_back(*std::move(results));
    } else {
      return std::nullopt;
    }
  }
  return values_of(body.results);
}

Exprs Inlined(const Computation& body, const Exprs& scalars) {
  Graph& graph = scalars[0].graph();
  return graph.Wrap(graph.builder().Inline(body, graph.Use(scalars)));
}

Expr Flat(Expr x) { return Reshape(x, {x.shape().Count()}); }

Expr ElementAt(Expr flat, Expr index) { return Reshape(DynamicSliceInDim(flat, 0, index, 1), {}); }

// Returns for each update its row-major place in the operand, or -1 if its window is out of bounds.
Expr ScatterTargets(IndexingAttr attr, const Dims& operand_dims, Expr indices, const Dims& update_dims) {
  Graph& graph = indices.graph();
  const Dims spanned = OtherDims(std::ssize(operand_dims), Join(attr.collapsed_dims, attr.operand_batching_dims));
  Dims window_sizes(operand_dims.size(), 1);
  for (size_t i = 0; i < spanned.size(); ++i) window_sizes[spanned[i]] = update_dims[attr.window_dims[i]];
  const int last = indices.rank() - 1;
  const Dims batch_dims = Pick(indices.dims(), Sequence(last));
  Expr inside = graph.Splat(Type::kPred, batch_dims, 1);
  for (int64_t i = 0; i < indices.dim(last); ++i) {
    const Expr start = Convert(Reshape(SliceInDim(indices, last, i, 1), batch_dims), Type::kS64);
    inside = inside & (start >= 0) & (start <= operand_dims[attr.index_map[i]] - window_sizes[attr.index_map[i]]);
  }
  inside = Broadcast(inside, update_dims, OtherDims(std::ssize(update_dims), attr.window_dims));
  const Expr places = Reshape(graph.Iota(Type::kS64, {Product(operand_dims)}, 0), operand_dims);
  attr.unique_indices = false;
  const Value targets =
      graph.builder().Add(kGather, {Type::kS64, update_dims}, graph.Use(Exprs{places, indices}), attr);
  return Select(inside, graph.Wrap(targets), -1);
}

}  // namespace

bool IsStraightLine(const Computation& body) {
  return std::ranges::all_of(body.instructions, [](const Instruction& op) {
    return op.shape.rank() == 0 && (ActsOnElements(op) || op.opcode == kParameter || op.opcode == kConstant);
  });
}

Body Straightened(const Body& body) {
  if (IsStraightLine(*body)) return body;
  Builder builder;
  Graph graph(builder);
  const auto parameters = ListOf<Exprs>(body->parameters, [&](Value x) { return graph.Parameter(body->shape(x)); });
  const std::optional<Exprs> results = Vectorized(graph, *body, parameters, {});
  return results ? MakeBody(builder.Finish(graph.Use(*results))) : nullptr;
}

Exprs Map(const Computation& body, const Exprs& arguments) {
  Graph& graph = arguments[0].graph();
  const Shape& shape = arguments[0].shape();
  if (IsStraightLine(body)) return *Vectorized(graph, body, arguments, shape.dims);
  const Exprs flat = Each(arguments, Flat);
  auto results = ListOf<Exprs>(body.results, [&](Value x) { return graph.Splat(body[x].type(), {shape.Count()}, 0); });
  results = graph.Loop(shape.Count(), results, [&](Expr i, Exprs state) {
    const Exprs elements = Inlined(body, Each(flat, [&](Expr x) { return ElementAt(x, i); }));
    for (size_t k = 0; k < state.size(); ++k) state[k] = UpdateInDim(state[k], 0, i, Flat(elements[k]));
    return state;
  });
  return Each(results, [&](Expr x) { return Reshape(x, shape.dims); });
}

Exprs ReduceInLoop(const Instruction& op, const Exprs& operands) {
  const size_t count = operands.size() / 2;
  const Dims& kept = op.shapes()[0].dims;
  const int64_t length = Product(Pick(operands[0].dims(), op.dims()));
  const Exprs rows = Each(std::span(operands).first(count), [&](Expr x) {
    return Reshape(Transpose(x, Join(op.dims(), OtherDims(x.rank(), op.dims()))), Join({length}, kept));
  });
  const Exprs initial = Each(std::span(operands).subspan(count), [&](Expr x) { return Broadcast(x, kept); });
  return operands[0].graph().Loop(length, initial, [&](Expr i, const Exprs& state) {
    const Exprs row = Each(rows, [&](Expr x) { return Reshape(DynamicSliceInDim(x, 0, i, 1), kept); });
    return Map(*op.bodies[0], Concat(state, row));
  });
}

Exprs ScatterInLoop(const Instruction& op, const Exprs& operands) {
  const size_t count = operands.size() / 2;
  const Dims& dims = operands[0].dims();
  Exprs results(operands.begin(), operands.begin() + count);
  if (Product(dims) == 0) return results;
  const Expr targets = Flat(ScatterTargets(op.attr<IndexingAttr>(), dims, operands[count], operands.back().dims()));
  const Exprs updates = Each(std::span(operands).subspan(count + 1), Flat);
  results = targets.graph().Loop(targets.dim(0), Each(results, Flat), [&](Expr i, Exprs state) {
    const Expr target = ElementAt(targets, i);
    const Exprs old = Each(state, [&](Expr x) { return ElementAt(x, target); });
    const Exprs combined = Inlined(*op.bodies[0], Concat(old, Each(updates, [&](Expr x) { return ElementAt(x, i); })));
    for (size_t k = 0; k < count; ++k) {
      state[k] = UpdateInDim(state[k], 0, target, Flat(Select(target >= 0, combined[k], old[k])));
    }
    return state;
  });
  return Each(results, [&](Expr x) { return Reshape(x, dims); });
}

}  // namespace hlofarm::compiler::expand
