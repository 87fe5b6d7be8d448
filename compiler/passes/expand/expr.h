// Array expressions that read as formulas and append their instructions to a Builder.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "compiler/ir/builder.h"

namespace hlofarm::compiler::expand {

class Graph;

// A value of a Graph. One made inside a loop's body is valid only there.
class Expr {
 public:
  Expr() = default;

  Graph& graph() const { return *graph_; }
  const Instruction& instruction() const { return (*builder_)[value_]; }
  const Shape& shape() const { return instruction().shape; }
  const Dims& dims() const { return shape().dims; }
  int64_t dim(int64_t number) const { return dims()[number]; }
  int rank() const { return shape().rank(); }
  Type type() const { return shape().type; }

 private:
  friend class Graph;
  Expr(Graph* graph, const Builder* builder, Value value) : graph_(graph), builder_(builder), value_(value) {}

  Graph* graph_ = nullptr;
  const Builder* builder_ = nullptr;
  Value value_ = kNoValue;
};

using Exprs = std::vector<Expr>;

// Sends instructions to a builder or, while a loop's body is being made, to that body.
class Graph {
 public:
  explicit Graph(Builder& builder) : scopes_{{&builder}} {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  Builder& builder() { return *scopes_.back().builder; }
  Expr Wrap(Value value) { return {this, &builder(), value}; }
  Exprs Wrap(std::span<const Value> values) {
    return ListOf<Exprs>(values, [&](Value x) { return Wrap(x); });
  }
  // The expression as a value of builder(). One from outside a loop joins the loop's state.
  Value Use(Expr x);
  Values Use(std::span<const Expr> xs) {
    return ListOf<Values>(xs, [&](Expr x) { return Use(x); });
  }

  Expr Parameter(Shape shape) { return Wrap(builder().Parameter(std::move(shape))); }
  Expr Constant(Tensor value) { return Wrap(builder().Constant(std::move(value))); }
  Expr Splat(Type type, const Dims& dims, double value) { return Wrap(builder().Splat({type, dims}, value)); }
  Expr Scalar(Type type, double value) { return Splat(type, {}, value); }
  // Returns a scalar with this bit pattern.
  Expr Bits(Type type, uint64_t bits);
  Expr Iota(Type type, const Dims& dims, int64_t dim) { return Wrap(builder().Iota({type, dims}, dim)); }

  // Adds a counted loop. `step` receives the s32 number of the trip and the state, and returns the next state.
  Exprs Loop(int64_t trips, const Exprs& state, const std::function<Exprs(Expr, const Exprs&)>& step);

 private:
  struct Scope {
    Builder* builder;
    Exprs captured;
    Values captured_as;
  };

  std::deque<Scope> scopes_;
};

// Returns a body whose parameters are scalars of these types.
Body ScalarBody(const std::vector<Type>& types, const std::function<Exprs(const Exprs&)>& results);

// An operand of an element-wise op: an expression, or a number that takes the type of the other operand.
struct Term {
  Term(Expr value) : expr(value) {}
  Term(double value) : number(value) {}
  Expr Beside(const Term& other) const { return expr ? *expr : other.expr->graph().Scalar(other.expr->type(), number); }

  std::optional<Expr> expr;
  double number = 0;
};

// Calls a method of Builder whose first argument is x.
template <typename Method, typename... Arguments>
Expr Build(Method method, Expr x, const Arguments&... arguments) {
  Graph& graph = x.graph();
  return graph.Wrap((graph.builder().*method)(graph.Use(x), arguments...));
}

// These add element-wise ops. Scalars are broadcast, and among operands of one rank, dimensions of size 1 expand.
inline Expr Unary(Opcode opcode, Expr x) { return x.graph().Wrap(x.graph().builder().Unary(opcode, x.graph().Use(x))); }
Expr Binary(Opcode opcode, const Term& a, const Term& b);
Expr Compare(Direction direction, const Term& a, const Term& b);
Expr Select(Expr condition, const Term& if_true, const Term& if_false);
inline Expr Convert(Expr x, Type type) { return Build(&Builder::Convert, x, type); }
inline Expr Bitcast(Expr x, Type type) { return Build(&Builder::BitcastConvert, x, type); }

inline Expr operator-(Expr x) { return Unary(Opcode::kNegate, x); }
inline Expr operator~(Expr x) { return Unary(Opcode::kNot, x); }
inline Expr operator+(const Term& a, const Term& b) { return Binary(Opcode::kAdd, a, b); }
inline Expr operator-(const Term& a, const Term& b) { return Binary(Opcode::kSubtract, a, b); }
inline Expr operator*(const Term& a, const Term& b) { return Binary(Opcode::kMultiply, a, b); }
inline Expr operator/(const Term& a, const Term& b) { return Binary(Opcode::kDivide, a, b); }
inline Expr operator%(const Term& a, const Term& b) { return Binary(Opcode::kRemainder, a, b); }
inline Expr operator&(const Term& a, const Term& b) { return Binary(Opcode::kAnd, a, b); }
inline Expr operator|(const Term& a, const Term& b) { return Binary(Opcode::kOr, a, b); }
inline Expr operator^(const Term& a, const Term& b) { return Binary(Opcode::kXor, a, b); }
inline Expr operator<<(const Term& a, const Term& b) { return Binary(Opcode::kShiftLeft, a, b); }
inline Expr operator>>(const Term& a, const Term& b) { return Binary(Opcode::kShiftRightLogical, a, b); }
inline Expr operator<(const Term& a, const Term& b) { return Compare(Direction::kLt, a, b); }
inline Expr operator<=(const Term& a, const Term& b) { return Compare(Direction::kLe, a, b); }
inline Expr operator>(const Term& a, const Term& b) { return Compare(Direction::kGt, a, b); }
inline Expr operator>=(const Term& a, const Term& b) { return Compare(Direction::kGe, a, b); }
inline Expr Eq(const Term& a, const Term& b) { return Compare(Direction::kEq, a, b); }
inline Expr Ne(const Term& a, const Term& b) { return Compare(Direction::kNe, a, b); }
inline Expr Max(const Term& a, const Term& b) { return Binary(Opcode::kMaximum, a, b); }
inline Expr Min(const Term& a, const Term& b) { return Binary(Opcode::kMinimum, a, b); }
inline Expr Abs(Expr x) { return Unary(Opcode::kAbs, x); }
inline Expr Cos(Expr x) { return Unary(Opcode::kCos, x); }
inline Expr Exp(Expr x) { return Unary(Opcode::kExp, x); }
inline Expr Log(Expr x) { return Unary(Opcode::kLog, x); }
inline Expr Log1p(Expr x) { return Unary(Opcode::kLog1p, x); }
inline Expr Sin(Expr x) { return Unary(Opcode::kSin, x); }
inline Expr Sqrt(Expr x) { return Unary(Opcode::kSqrt, x); }
inline Expr IsNan(Expr x) { return Ne(x, x); }

// This requires f32 or f64, and a magnitude that is not negative.
Expr CopySign(Expr magnitude, Expr sign);
// Converts a narrow float to f32, and leaves any other type as it is.
inline Expr Widened(Expr x) { return IsNarrowFloat(x.type()) ? Convert(x, Type::kF32) : x; }
inline Expr FullLike(Expr x, double value) { return x.graph().Splat(x.type(), x.dims(), value); }
// These three take real operands too.
inline Expr Real(Expr x) { return IsComplex(x.type()) ? Unary(Opcode::kReal, x) : x; }
inline Expr Imag(Expr x) { return IsComplex(x.type()) ? Unary(Opcode::kImag, x) : FullLike(x, 0); }
inline Expr Conjugate(Expr x) { return IsComplex(x.type()) ? Binary(Opcode::kComplex, Real(x), -Imag(x)) : x; }

inline Expr Broadcast(Expr x, const Dims& dims, const Dims& placement = {}) {
  return Build(&Builder::Broadcast, x, dims, placement);
}
inline Expr Reshape(Expr x, const Dims& dims) { return Build(&Builder::Reshape, x, dims); }
inline Expr Transpose(Expr x, const Dims& permutation) { return Build(&Builder::Transpose, x, permutation); }
inline Expr Reverse(Expr x, const Dims& dims) { return Build(&Builder::Reverse, x, dims); }
inline Expr Slice(Expr x, const Dims& starts, const Dims& sizes, const Dims& strides = {}) {
  return Build(&Builder::Slice, x, starts, sizes, strides);
}
inline Expr SliceInDim(Expr x, int64_t dim, int64_t start, int64_t size) {
  return Build(&Builder::SliceInDim, x, dim, start, size);
}
// Padding that adds no element becomes a slice.
Expr Pad(Expr x, const Term& fill, PadAttr padding);
Expr PadInDim(Expr x, const Term& fill, int64_t dim, int64_t low, int64_t high);
Expr Concatenate(const Exprs& pieces, int64_t dim);
Expr Windows(Expr x, const Term& fill, const std::vector<WindowDim>& window);
Expr DynamicSliceInDim(Expr x, int64_t dim, Expr start, int64_t size);
Expr UpdateInDim(Expr x, int64_t dim, Expr start, Expr update);
// Gathers x[..., i, ...] along `dim` for each i of `indices`. Their dimensions are those of x at `placement`, which
// includes `dim`. The same indices serve along the other dimensions.
Expr Take(Expr x, int64_t dim, Expr indices, const Dims& placement);

// Adds a dot at full precision.
Expr Dot(Expr lhs, Expr rhs, DotAttr attr, Type type);
Exprs Reduce(const Body& body, const Exprs& inputs, const Exprs& initial, const Dims& dims);
Expr Reduce(Opcode combiner, Expr x, const Term& initial, const Dims& dims);
// Keeps the reduced dimension, with size 1.
Expr ReduceInDim(Opcode combiner, Expr x, const Term& initial, int64_t dim);

// Returns the narrower of s32 and s64 that can count to `count`.
inline Type IndexType(int64_t count) { return count < (int64_t{1} << 31) ? Type::kS32 : Type::kS64; }

template <typename Function>
Exprs Each(std::span<const Expr> xs, Function function) {
  return ListOf<Exprs>(xs, function);
}

}  // namespace hlofarm::compiler::expand
