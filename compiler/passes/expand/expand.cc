#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/expand/matrices.h"
#include "compiler/passes/expand/whole_algorithms.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {
namespace expand {
namespace {

// Reshapes the operands to [batch, rows, columns], where a vector is one row.
Exprs AsMatrices(const Exprs& operands) {
  const int batch_rank = std::max(operands.front().rank(), operands.back().rank()) - 2;
  return Each(operands, [&](Expr x) {
    const int64_t rows = x.rank() == batch_rank + 2 ? x.dim(batch_rank) : 1;
    return Reshape(Widened(x), {Product(std::span(x.dims()).first(batch_rank)), rows, x.dims().back()});
  });
}

Exprs LinearAlgebra(const Instruction& op, const Exprs& in) {
  using enum Opcode;
  switch (op.opcode) {
    case kApplyReflectors: return {ApplyReflectors(op.attr<ReflectorsAttr>(), in[0], in[1], in[2])};
    case kCholesky: return {Cholesky(op.attr<CholeskyAttr>(), in[0])};
    case kEigh: return Eigh(op.attr<TriangleAttr>(), in[0]);
    case kHessenberg: return Hessenberg(in[0]);
    case kHouseholderProduct: return {HouseholderProduct(in[0], in[1])};
    case kLu: return Lu(in[0]);
    case kPivotedQr: return PivotedQr(in[0], in[1]);
    case kQr: return Qr(in[0]);
    case kSvd: return Svd(op.attr<SvdAttr>(), in[0]);
    case kTriangularSolve: return {TriangularSolve(op.attr<TriangularSolveAttr>(), in[0], in[1])};
    case kTridiagonal: return Tridiagonal(op.attr<TriangleAttr>(), in[0]);
    case kTridiagonalSolve: return {TridiagonalSolve(in[0], in[1], in[2], in[3])};
    default: HF_FATAL(Name(op.opcode), " has no expansion");
  }
}

// Unlike any other running total, a plain sum counts from +0, and so never gives -0.
Exprs RunningTotal(const Computation& body, const Exprs& inputs, const RunningTotalAttr& attr) {
  const std::optional<Opcode> combiner = CombinerOf(body);
  if (!combiner) return RunningTotals(body, inputs, attr.dim, attr.backward);
  const Expr x = Widened(inputs[0]);
  const Expr totals = RunningTotals(*BinaryBody(*combiner, x.type()), {x}, attr.dim, attr.backward)[0];
  return {combiner == Opcode::kAdd ? totals + 0 : totals};
}

// The results may still need rounding to their types and reshaping.
Exprs Expansion(const Instruction& op, const Exprs& in) {
  static_assert(CountOps(kComposite) == 37, "add a case for the new op");
  using enum Opcode;
  switch (op.opcode) {
    case kBesselI1e: return {BesselI1e(Widened(in[0]))};
    case kDigamma: return {Digamma(Widened(in[0]))};
    case kErfInv: return {ErfInv(Widened(in[0]))};
    case kImag: return {Imag(in[0])};
    case kReal: return {Real(in[0])};
    case kComplex: return {Binary(kComplex, in[0], in[1])};
    case kNextAfter: return {NextAfter(in[0], in[1])};
    case kPolygamma:
    case kZeta: {
      const Exprs wide = Each(in, Widened);
      return {op.opcode == kZeta ? Zeta(wide[0], wide[1]) : Polygamma(wide[0], wide[1])};
    }
    case kMap: return Map(*op.bodies[0], in);
    case kReduceWindow: {
      const auto middle = in.begin() + std::ssize(in) / 2;
      return ReduceWindow(op.bodies[0], {in.begin(), middle}, {middle, in.end()}, op.attr<WindowAttr>().window);
    }
    case kRunningTotal: return RunningTotal(*op.bodies[0], in, op.attr<RunningTotalAttr>());
    case kSelectAndScatter: return {SelectAndScatter(op, in[0], in[1], in[2])};
    case kSort: {
      const int64_t dim = op.attr<SortAttr>().dim;
      const Exprs sorted = Sort(*op.bodies[0], in, dim);
      return Each(std::span(sorted).first(op.shapes().size()),
                  [&](Expr x) { return SliceInDim(x, dim, 0, op.shapes()[0].dims[dim]); });
    }
    case kTopK: return TopK(in[0], op.shapes()[0].dims.back(), op.attr<TopKAttr>().largest);
    case kBatchNormGrad: return BatchNormGrad(op.attr<BatchNormAttr>(), Each(in, Widened));
    case kBatchNormInference: return {BatchNormInference(op.attr<BatchNormAttr>(), Each(in, Widened))};
    case kBatchNormTraining: return BatchNormTraining(op.attr<BatchNormAttr>(), Each(in, Widened));
    case kFft:
      if (in[0].shape().Count() == 0) return {in[0].graph().Splat(op.type(), op.shape.dims, 0)};
      return {Fft(op.attr<FftAttr>(), in[0])};
    case kAttention:
    case kAttentionGradient: return Attention(op, in);
    case kGroupedDot: return {GroupedDot(op, in[0], in[1], in[2])};
    case kRngBitGenerator: return RandomBits(op.attr<RngAttr>().algorithm, in[0], op.shapes()[1]);
    default: return LinearAlgebra(op, AsMatrices(in));
  }
}

bool IsComposite(const Instruction& op) { return Has(op.opcode, kComposite); }

// Adds an algorithm as it is, except that a transform or a factorization computes narrow floats in f32.
Exprs KeptWhole(Instruction op, Exprs in) {
  Graph& graph = in[0].graph();
  if (Info(op.opcode).kinds == kOnInexact) {
    in = Each(in, Widened);
    op.SetShapes(ListOf<std::vector<Shape>>(op.shapes(), [](const Shape& shape) {
      return IsNarrowFloat(shape.type) ? shape.WithType(Type::kF32) : shape;
    }));
  }
  op.operands = graph.Use(in);
  return graph.Wrap(graph.builder().ResultsOf(graph.builder().Add(std::move(op))));
}

// The products within an algorithm take the request's precision, as a dot does.
template <typename Attribute>
void RaisePrecision(Instruction& op) {
  if (const auto* attr = std::get_if<Attribute>(op.attributes.get())) {
    Attribute raised = *attr;
    raised.precision = Precision::kHighest;
    op.SetAttributes(raised);
  }
}

// Sets `has_expanded` if it adds an expansion that may hold further composite ops.
std::optional<Values> ExpandComposite(Builder& builder, const Instruction& op, const PassOptions& options,
                                      bool& has_expanded) {
  if (!IsComposite(op)) return std::nullopt;
  Graph graph(builder);
  if (std::ranges::all_of(op.shapes(), [](const Shape& shape) { return shape.Count() == 0; })) {
    return ListOf<Values>(op.shapes(), [&](const Shape& shape) { return builder.Splat(shape, 0); });
  }
  Instruction straightened = op;
  for (Body& body : straightened.bodies) {
    if (Body straight = Straightened(body)) body = std::move(straight);
  }
  if (options.highest_precision) {
    RaisePrecision<AttentionAttr>(straightened);
    RaisePrecision<GroupedDotAttr>(straightened);
  }
  const bool stays_whole = Has(op.opcode, kAlgorithm) && StaysWhole(builder, straightened, options);
  has_expanded |= !stays_whole && !Has(op.opcode, kElementwise);
  const Exprs operands = graph.Wrap(op.operands);
  Exprs results = stays_whole ? KeptWhole(straightened, operands) : Expansion(straightened, operands);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = Reshape(Convert(results[i], op.shapes()[i].type), op.shapes()[i].dims);
  }
  return graph.Use(results);
}

bool NeedsStraightening(const Instruction& op) {
  return (op.opcode == Opcode::kReduce || op.opcode == Opcode::kScatter) && !IsStraightLine(*op.bodies[0]);
}

std::optional<Values> StraightenBody(Builder& builder, const Instruction& op) {
  if (!NeedsStraightening(op)) return std::nullopt;
  if (Body straight = Straightened(op.bodies[0])) {
    Instruction straightened = op;
    straightened.bodies[0] = std::move(straight);
    return builder.ResultsOf(builder.Add(std::move(straightened)));
  }
  Graph graph(builder);
  const Exprs operands = graph.Wrap(op.operands);
  return graph.Use(op.opcode == Opcode::kReduce ? ReduceInLoop(op, operands) : ScatterInLoop(op, operands));
}

Computation ExpandOneLevel(const Computation& computation, const PassOptions& options, bool& has_expanded) {
  const Rule rule = [&](Builder& builder, const Instruction& op) {
    return ExpandComposite(builder, op, options, has_expanded);
  };
  Computation expanded =
      std::ranges::any_of(computation.instructions, IsComposite) ? Rewrite(computation, rule) : computation;
  // This comes second, because expansions make reductions with the bodies that they were given.
  if (std::ranges::any_of(expanded.instructions, NeedsStraightening)) return Rewrite(expanded, StraightenBody);
  return expanded;
}

// A scalar body runs inside a kernel, where no back end can take an algorithm.
Computation WithScalarBodiesExpanded(Computation computation, absl::flat_hash_map<Body, Body>& done) {
  for (Instruction& op : computation.instructions) {
    if (Has(op.opcode, kControlFlow)) continue;
    for (Body& body : op.bodies) {
      const auto [entry, is_new] = done.try_emplace(body);
      if (is_new) entry->second = MakeBody(ExpandComposites(*body, {.expands_algorithms = true}));
      body = entry->second;
    }
  }
  return computation;
}

}  // namespace
}  // namespace expand

Computation ExpandComposites(const Computation& computation, const PassOptions& options) {
  absl::flat_hash_map<Body, Body> scalar_bodies;
  bool has_expanded = false;
  Computation expanded = ApplyEverywhere(computation, /*control_flow_only=*/true, [&](const Computation& part) {
    return expand::ExpandOneLevel(expand::WithScalarBodiesExpanded(part, scalar_bodies), options, has_expanded);
  });
  // An expansion may use other composite ops, as that of an svd uses a qr.
  return has_expanded ? ExpandComposites(expanded, options) : expanded;
}

}  // namespace hlofarm::compiler
