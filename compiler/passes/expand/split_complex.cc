// Every value becomes a list of parts: itself if it is real, and otherwise its real and imaginary parts. Lists of
// operands, parameters and results grow alike, so that ops with bodies keep their form.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "compiler/passes/expand/complex_dots.h"
#include "compiler/passes/expand/expansions.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {
namespace expand {
namespace {

using PartLists = std::vector<Exprs>;

bool GivesComplex(const Instruction& op) {
  return std::ranges::any_of(op.shapes(), [](const Shape& shape) { return IsComplex(shape.type); });
}

int PartCount(const Shape& shape) { return IsComplex(shape.type) ? 2 : 1; }
Shape PartShape(const Shape& shape) { return shape.WithType(RealType(shape.type)); }
// Returns the shape of the real array with the same bytes.
Shape PackedShape(const Shape& shape) {
  return IsComplex(shape.type) ? Shape{RealType(shape.type), Join(shape.dims, {2})} : shape;
}

Expr Packed(const Exprs& parts) {
  if (parts.size() == 1) return parts[0];
  return Concatenate(Each(parts, [](Expr x) { return Reshape(x, Join(x.dims(), {1})); }), parts[0].rank());
}

Exprs Unpacked(Expr packed, const Shape& shape) {
  if (!IsComplex(shape.type)) return {packed};
  const auto part = [&](int64_t number) { return Reshape(SliceInDim(packed, shape.rank(), number, 1), shape.dims); };
  return {part(0), part(1)};
}

Exprs Flattened(const PartLists& lists) { return std::accumulate(lists.begin(), lists.end(), Exprs(), Concat<Exprs>); }

Parts AsParts(const Exprs& parts) { return {parts.front(), parts.back()}; }
Exprs AsList(Parts z) { return {z.re, z.im}; }

// Adds the same op on other operands, to give one part of its result.
Expr PartOf(Graph& graph, Instruction op, const Exprs& operands) {
  op.shape = PartShape(op.shape);
  op.operands = graph.Use(operands);
  return graph.Wrap(graph.builder().Add(std::move(op)));
}

// Splits an op that treats the two parts alike and independently. Real operands, such as indices, serve both.
Exprs PartByPart(Graph& graph, const Instruction& op, const PartLists& in) {
  const auto re = ListOf<Exprs>(in, [](const Exprs& parts) { return parts.front(); });
  const auto im = ListOf<Exprs>(in, [](const Exprs& parts) { return parts.back(); });
  return {PartOf(graph, op, re), PartOf(graph, op, im)};
}

Exprs SplitConstant(Graph& graph, const Tensor& value) {
  Exprs parts;
  for (int number = 0; number < 2; ++number) {
    Tensor part(PartShape(value.shape()));
    const int width = ByteWidth(part.type());
    for (int64_t i = 0, count = part.shape().Count(); i < count; ++i)
      std::memcpy(part.data() + i * width, value.data() + (2 * i + number) * width, width);
    parts.push_back(graph.Constant(std::move(part)));
  }
  return parts;
}

Exprs SplitConvert(const Exprs& x, Type type) {
  const Expr re = Convert(x[0], RealType(type));
  if (!IsComplex(type)) return {re};
  return {re, x.size() == 2 ? Convert(x[1], RealType(type)) : Imag(re)};
}

Exprs SplitBitcast(const Exprs& x, const Shape& shape) {
  const Shape target = PackedShape(shape);
  Expr packed = Packed(x);
  const int64_t ratio = BitWidth(target.type) / BitWidth(packed.type());
  if (ratio > 1) packed = Reshape(packed, Join(target.dims, {ratio}));
  return Unpacked(Reshape(Bitcast(packed, target.type), target.dims), shape);
}

// Splits a dot or a convolution, of which either operand may be real.
Exprs SplitContraction(Graph& graph, const Instruction& op, PartLists in) {
  if (!IsComplex(op.type())) return {PartOf(graph, op, {in[0][0], in[1][0]})};
  if (op.opcode == Opcode::kDot && in[0].size() == 2 && in[1].size() == 2 && SuitsOneRealDot(op, in[0][0].dims()))
    return Unpacked(OneRealDot(op, Packed(in[0]), Packed(in[1])), op.shape);
  for (Exprs& parts : in) {
    if (parts.size() == 1) parts[0] = Convert(parts[0], RealType(op.type()));
  }
  const auto contract = [&](int left, int right) { return PartOf(graph, op, {in[0][left], in[1][right]}); };
  const Expr re = contract(0, 0);
  if (in[0].size() == 1) return {re, in[1].size() == 1 ? Imag(re) : contract(0, 1)};
  if (in[1].size() == 1) return {re, contract(1, 0)};
  return {re - contract(1, 1), contract(0, 1) + contract(1, 0)};
}

Exprs SplitArrayOp(Graph& graph, const Instruction& op, const PartLists& in) {
  using enum Opcode;
  if (Has(op.opcode, kMovesData) || op.opcode == kSelect) return PartByPart(graph, op, in);
  switch (op.opcode) {
    case kConstant: return SplitConstant(graph, op.attr<Tensor>());
    case kIota: return SplitConvert({PartOf(graph, op, {})}, op.type());
    case kBitcastConvert: return SplitBitcast(in[0], op.shape);
    case kConvolution:
    case kDot: return SplitContraction(graph, op, in);
    case kAbs: return {Magnitude(AsParts(in[0]))};
    case kConvert: return SplitConvert(in[0], op.type());
    case kImag: return {in[0][1]};
    case kReal: return {in[0][0]};
    case kComplex: return Flattened(in);
    case kCompare: return {Compare(op.attr<CompareAttr>().direction, AsParts(in[0]), AsParts(in[1]))};
    case kClamp: {
      const Parts raised = ComplexArithmetic(kMaximum, AsParts(in[1]), AsParts(in[0]));
      return AsList(ComplexArithmetic(kMinimum, raised, AsParts(in[2])));
    }
    default: return AsList(ComplexArithmetic(op.opcode, AsParts(in.front()), AsParts(in.back())));
  }
}

// The call's handler sees the same bytes: each complex array is passed as a real one with a last dimension of 2.
PartLists SplitOpaqueCall(Graph& graph, const Instruction& op, const PartLists& in) {
  const auto operands = ListOf<Values>(in, [&](const Exprs& parts) { return graph.Use(Packed(parts)); });
  const auto shapes = ListOf<std::vector<Shape>>(op.shapes(), PackedShape);
  PartLists results;
  for (const Value result : graph.builder().AddMulti(op.opcode, shapes, operands, *op.attributes)) {
    results.push_back(Unpacked(graph.Wrap(result), op.shapes()[results.size()]));
  }
  return results;
}

// A back end gets the algorithm's complex arrays as they lie in memory. See complex_views.h.
PartLists SplitAroundAlgorithm(Graph& graph, Instruction op, const PartLists& in) {
  op.operands = ListOf<Values>(in, [&](const Exprs& parts) {
    if (parts.size() == 1) return graph.Use(parts[0]);
    return graph.Use(Bitcast(Packed(parts), parts[0].type() == Type::kF32 ? Type::kC64 : Type::kC128));
  });
  return ListOf<PartLists>(graph.Wrap(graph.builder().ResultsOf(graph.builder().Add(std::move(op)))), [](Expr result) {
    return Unpacked(Bitcast(result, RealType(result.type())), result.shape());
  });
}

class Splitter {
 public:
  // Returns nothing if the computation has nothing complex. With `packed`, parameters and results keep their bytes.
  std::optional<Computation> Split(const Computation& computation, bool packed) {
    if (std::ranges::none_of(computation.instructions, [&](const Instruction& op) { return Changes(op); })) {
      return std::nullopt;
    }
    Builder builder;
    Graph graph(builder);
    std::vector<PartLists> values(computation.size());  // The parts of each result of each instruction.
    const auto parts_of = [&](std::span<const Value> numbers) {
      return ListOf<PartLists>(numbers, [&](Value number) { return values[number][0]; });
    };
    for (const Value parameter : computation.parameters) {
      const Shape& shape = computation.shape(parameter);
      builder.SetOrigin(computation[parameter].origin);
      Exprs& parts = values[parameter].emplace_back();
      for (int i = 0; i < (packed ? 1 : PartCount(shape)); ++i) {
        parts.push_back(graph.Parameter(packed ? PackedShape(shape) : PartShape(shape)));
      }
    }
    for (Value value = 0; value < computation.size(); ++value) {
      const Instruction& op = computation[value];
      builder.SetOrigin(op.origin);
      if (op.opcode == Opcode::kParameter) {
        if (packed) values[value] = {Unpacked(values[value][0][0], op.shape)};
      } else if (op.opcode == Opcode::kGetResult) {
        values[value] = {values[op.operands[0]][op.index()]};
      } else {
        values[value] = SplitOp(graph, op, parts_of(op.operands));
      }
    }
    const PartLists results = parts_of(computation.results);
    return builder.Finish(graph.Use(packed ? ListOf<Exprs>(results, Packed) : Flattened(results)));
  }

 private:
  bool Changes(const Instruction& op) {
    return GivesComplex(op) ||
           std::ranges::any_of(op.bodies, [&](const Body& body) { return SplitBody(body) != body; });
  }

  Body SplitBody(const Body& body) {
    if (const auto done = bodies_.find(body); done != bodies_.end()) return done->second;
    std::optional<Computation> split = Split(*body, /*packed=*/false);
    if (!split) return bodies_[body] = body;
    return bodies_[body] = MakeBody(*std::move(split));
  }

  PartLists SplitOp(Graph& graph, Instruction op, const PartLists& in) {
    if (op.opcode == Opcode::kOpaqueCall) return SplitOpaqueCall(graph, op, in);
    if (Has(op.opcode, kAlgorithm) && op.bodies.empty()) return SplitAroundAlgorithm(graph, std::move(op), in);
    const Exprs operands = Flattened(in);
    const bool is_complex = GivesComplex(op) || operands.size() > in.size();
    if (is_complex && op.bodies.empty() && op.opcode != Opcode::kOptimizationBarrier)
      return {SplitArrayOp(graph, op, in)};
    // Two plain sums are faster than one with a body of its own.
    const bool combines =
        op.opcode == Opcode::kReduce || op.opcode == Opcode::kScatter || op.opcode == Opcode::kRunningTotal;
    if (is_complex && combines && CombinerOf(*op.bodies[0]) == Opcode::kAdd) {
      op.bodies = {BinaryBody(Opcode::kAdd, RealType(op.type()))};
      return {PartByPart(graph, op, in)};
    }

    const std::vector<Shape> shapes(op.shapes().begin(), op.shapes().end());
    std::vector<Shape> part_shapes;
    for (const Shape& shape : shapes) part_shapes.insert(part_shapes.end(), PartCount(shape), PartShape(shape));
    op.SetShapes(std::move(part_shapes));
    op.operands = graph.Use(operands);
    for (Body& body : op.bodies) body = SplitBody(body);
    const Exprs parts = graph.Wrap(graph.builder().ResultsOf(graph.builder().Add(std::move(op))));
    PartLists results;
    for (auto next = parts.begin(); const Shape& shape : shapes) {
      results.emplace_back(next, next + PartCount(shape));
      next += PartCount(shape);
    }
    return results;
  }

  absl::flat_hash_map<Body, Body> bodies_;
};

}  // namespace
}  // namespace expand

Computation SplitComplex(const Computation& computation) {
  return expand::Splitter().Split(computation, /*packed=*/true).value_or(computation);
}

}  // namespace hlofarm::compiler
