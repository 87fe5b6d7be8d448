#include "compiler/passes/expand/expr.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/rewrite.h"

namespace hlofarm::compiler::expand {
namespace {

Values BroadcastTogether(const Exprs& operands) {
  Dims dims;
  for (const Expr operand : operands) {
    dims.resize(std::max<size_t>(dims.size(), operand.rank()), 1);
    for (int dim = 0; dim < operand.rank(); ++dim) {
      if (operand.dim(dim) != 1) dims[dim] = operand.dim(dim);
    }
  }
  return operands[0].graph().Use(Each(operands, [&](Expr x) { return Broadcast(x, dims, Sequence(x.rank())); }));
}

Values StartsInDim(Expr x, int64_t dim, Expr start) {
  Values starts(x.rank(), x.graph().Use(x.graph().Scalar(start.type(), 0)));
  starts[dim] = x.graph().Use(start);
  return starts;
}

Body CountsTo(int64_t trips, const std::vector<Shape>& state) {
  Builder condition;
  for (const Shape& shape : state) condition.Parameter(shape);
  const Value limit = condition.Scalar(state[0].type, static_cast<double>(trips));
  return MakeBody(condition.Finish(condition.Compare(Direction::kLt, 0, limit)));
}

}  // namespace

Value Graph::Use(Expr x) {
  Scope& scope = scopes_.back();
  if (x.builder_ == scope.builder) return x.value_;
  if (x.instruction().opcode == Opcode::kConstant && x.rank() == 0) return scope.builder->Add(x.instruction());
  for (size_t i = 0; i < scope.captured.size(); ++i) {
    if (scope.captured[i].builder_ == x.builder_ && scope.captured[i].value_ == x.value_) return scope.captured_as[i];
  }
  scope.captured.push_back(x);
  return scope.captured_as.emplace_back(scope.builder->Parameter(x.shape()));
}

Expr Graph::Bits(Type type, uint64_t bits) {
  Tensor scalar(Shape{type, {}});
  scalar.SetBits(0, bits);
  return Constant(std::move(scalar));
}

Exprs Graph::Loop(int64_t trips, const Exprs& state, const std::function<Exprs(Expr, const Exprs&)>& step) {
  if (trips == 0) return state;
  const Expr zero = Scalar(IndexType(trips), 0);
  if (trips == 1) return step(zero, state);

  Builder body;
  scopes_.push_back({&body});
  const Expr counter = Parameter(zero.shape());
  const Exprs next = step(counter, Each(state, [&](Expr x) { return Parameter(x.shape()); }));
  const Values results = Use(Concat({counter + 1}, next));
  const Scope scope = std::move(scopes_.back());
  scopes_.pop_back();

  const Exprs operands = Concat(Concat({zero}, state), scope.captured);
  const auto shapes = ListOf<std::vector<Shape>>(operands, [](Expr x) { return x.shape(); });
  // The copy moves the captured parameters to the front.
  std::vector<Body> bodies{CountsTo(trips, shapes),
                           MakeBody(Rewrite(body.Finish(Concat(results, scope.captured_as)), nullptr))};
  const Values last = builder().AddMulti(Opcode::kWhile, shapes, Use(operands), {}, std::move(bodies));
  return Wrap(std::span(last).subspan(1, state.size()));
}

Body ScalarBody(const std::vector<Type>& types, const std::function<Exprs(const Exprs&)>& results) {
  Builder body;
  Graph graph(body);
  const auto parameters = ListOf<Exprs>(types, [&](Type type) { return graph.Parameter({type, {}}); });
  return MakeBody(body.Finish(graph.Use(results(parameters))));
}

Expr Binary(Opcode opcode, const Term& a, const Term& b) {
  const Expr left = a.Beside(b);
  const Values in = BroadcastTogether({left, b.Beside(a)});
  return left.graph().Wrap(left.graph().builder().Binary(opcode, in[0], in[1]));
}

Expr Compare(Direction direction, const Term& a, const Term& b) {
  const Expr left = a.Beside(b);
  const Values in = BroadcastTogether({left, b.Beside(a)});
  return left.graph().Wrap(left.graph().builder().Compare(direction, in[0], in[1]));
}

Expr Select(Expr condition, const Term& if_true, const Term& if_false) {
  const Values in = BroadcastTogether({condition, if_true.Beside(if_false), if_false.Beside(if_true)});
  return condition.graph().Wrap(condition.graph().builder().Select(in[0], in[1], in[2]));
}

Expr CopySign(Expr magnitude, Expr sign) {
  return Select(Bitcast(sign, IntegerType(BitWidth(sign.type()), true)) < 0, -magnitude, magnitude);
}

Expr Pad(Expr x, const Term& fill, PadAttr padding) {
  padding.interior.resize(x.rank(), 0);
  Dims sizes;
  for (int dim = 0; dim < x.rank(); ++dim) {
    if (padding.low[dim] > 0 || padding.high[dim] > 0 || padding.interior[dim] > 0) {
      return Build(&Builder::Pad, x, x.graph().Use(fill.Beside(x)), padding);
    }
    sizes.push_back(x.dim(dim) + padding.low[dim] + padding.high[dim]);
  }
  return Slice(x, ListOf<Dims>(padding.low, std::negate()), sizes);
}

Expr PadInDim(Expr x, const Term& fill, int64_t dim, int64_t low, int64_t high) {
  const Dims none(x.rank(), 0);
  return Pad(x, fill, {WithDim(none, dim, low), WithDim(none, dim, high), none});
}

Expr Concatenate(const Exprs& pieces, int64_t dim) {
  Graph& graph = pieces[0].graph();
  return graph.Wrap(graph.builder().Concatenate(graph.Use(pieces), dim));
}

Expr Windows(Expr x, const Term& fill, const std::vector<WindowDim>& window) {
  return Build(&Builder::Windows, x, x.graph().Use(fill.Beside(x)), window);
}

Expr DynamicSliceInDim(Expr x, int64_t dim, Expr start, int64_t size) {
  if (size == x.dim(dim)) return x;
  return Build(&Builder::DynamicSlice, x, StartsInDim(x, dim, start), WithDim(x.dims(), dim, size));
}

Expr UpdateInDim(Expr x, int64_t dim, Expr start, Expr update) {
  if (update.dims() == x.dims()) return update;
  const Value new_part = x.graph().Use(update);
  return Build(&Builder::DynamicUpdateSlice, x, new_part, StartsInDim(x, dim, start));
}

Expr Take(Expr x, int64_t dim, Expr indices, const Dims& placement) {
  IndexingAttr attr{.window_dims = OtherDims(x.rank(), placement), .collapsed_dims = {dim}, .index_map = {dim}};
  Shape result = x.shape();
  for (int i = 0; i < indices.rank(); ++i) {
    result.dims[placement[i]] = indices.dim(i);
    if (placement[i] == dim) continue;
    attr.operand_batching_dims.push_back(placement[i]);
    attr.indices_batching_dims.push_back(i);
  }
  Graph& graph = x.graph();
  const Values operands = graph.Use(Exprs{x, Reshape(indices, Join(indices.dims(), {1}))});
  return graph.Wrap(graph.builder().Add(Opcode::kGather, result, operands, std::move(attr)));
}

Expr Dot(Expr lhs, Expr rhs, DotAttr attr, Type type) {
  attr.precision = Precision::kHighest;
  return Build(&Builder::Dot, lhs, lhs.graph().Use(rhs), attr, type);
}

Exprs Reduce(const Body& body, const Exprs& inputs, const Exprs& initial, const Dims& dims) {
  Graph& graph = inputs[0].graph();
  const Values operands = graph.Use(inputs);
  return graph.Wrap(graph.builder().Reduce(body, operands, graph.Use(initial), dims));
}

Expr Reduce(Opcode combiner, Expr x, const Term& initial, const Dims& dims) {
  return Reduce(BinaryBody(combiner, x.type()), {x}, {initial.Beside(x)}, dims)[0];
}

Expr ReduceInDim(Opcode combiner, Expr x, const Term& initial, int64_t dim) {
  return Reshape(Reduce(combiner, x, initial, {dim}), WithDim(x.dims(), dim, 1));
}

}  // namespace hlofarm::compiler::expand
