// scan(inputs..., initial carries...) gives (outputs..., last carries...). Its body takes a slice of each input and the
// carries, and gives a slice of each output and the next carries. A running total becomes a reduce-window, and any
// other scan a counted loop.
#include "compiler/import/lowering/lowering.h"
#include "compiler/ir/reductions.h"
#include "compiler/ir/shape_rules.h"
#include "compiler/passes/expand/expansions.h"
#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler::text {
namespace {

using expand::Each;
using expand::Expr;
using expand::Exprs;

struct Scan {
  Body body;
  Exprs inputs;
  Exprs carries;
  Exprs captures;
  std::vector<Shape> outputs;
  int64_t dim = 0;
  int64_t length = 0;
  bool reverse = false;
  bool associative = false;
};

int64_t CountCarries(Op& op) {
  if (const auto written = op.attributes.Find({"inits"})) return std::ssize(written->Elements());
  if (!op.is_mlir()) return op.attributes.Get({"num_carries"}).Integer();
  const Dims segments = op.attributes.Get({"operandSegmentSizes"}).Integers();
  if (segments.size() != 2 || segments[1] < 0 || segments[0] != std::ssize(op.operands) - segments[1]) {
    Fail("operandSegmentSizes should count the inputs and the initial values");
  }
  op.attributes.Ignore({"resultSegmentSizes"});
  return segments[1];
}

Shape SliceOf(const Scan& scan, const Shape& whole) {
  FailIfError(CheckDims("the dimension to scan", {scan.dim}, whole.rank()));
  if (whole.dims[scan.dim] != scan.length) {
    Fail("the scan has ", scan.length, " steps, which ", whole.ToString(), " lacks in dimension ", scan.dim);
  }
  return {whole.type, Pick(whole.dims, OtherDims(whole.rank(), {scan.dim}))};
}

std::vector<Shape> StepResults(const Scan& scan) {
  std::vector<Shape> results;
  for (const Shape& output : scan.outputs) results.push_back(SliceOf(scan, output));
  for (const Expr carry : scan.carries) results.push_back(carry.shape());
  return results;
}

Scan ReadScan(Op& op, expand::Graph& graph) {
  const int64_t carries = CountCarries(op);
  const Dims dim = op.attributes.Get({"dimensions", "dimension"}).Integers();
  if (op.statement.regions.size() != 1 || dim.size() != 1) Fail(op.statement.name, " needs one body and one dimension");
  if (carries < 0 || carries > std::ssize(op.operands) || carries > std::ssize(op.shapes)) {
    Fail(op.statement.name, " needs an operand and a result for each of its ", carries, " carries");
  }
  const std::span<const Value> operands = op.operands;
  Scan scan{.body = op.statement.regions[0].body,
            .inputs = graph.Wrap(operands.first(operands.size() - carries)),
            .carries = graph.Wrap(operands.last(carries)),
            .captures = graph.Wrap(op.statement.regions[0].captures),
            .outputs = {op.shapes.begin(), op.shapes.end() - carries},
            .dim = dim[0],
            .reverse = op.attributes.BoolOr({"is_reverse"}, false),
            .associative = op.attributes.BoolOr({"is_associative"}, false)};
  if (scan.inputs.empty() && scan.outputs.empty()) Fail(op.statement.name, " needs an input or an output");
  const Shape& first = scan.inputs.empty() ? scan.outputs[0] : scan.inputs[0].shape();
  FailIfError(CheckDims("the dimension to scan", dim, first.rank()));
  scan.length = op.attributes.IntegerOr({"scan_dim_size"}, first.dims[scan.dim]);

  std::vector<Shape> parameters;
  for (const Expr input : scan.inputs) parameters.push_back(SliceOf(scan, input.shape()));
  for (const Expr whole : Concat(scan.carries, scan.captures)) parameters.push_back(whole.shape());
  const Instruction step{.opcode = Opcode::kCall, .bodies = {scan.body}};
  FailIfError(OpView{step, {}}.BodyIs(0, parameters, StepResults(scan)));
  return scan;
}

Exprs AsLoop(const Scan& scan, expand::Graph& graph) {
  Exprs start;
  for (const Shape& output : scan.outputs) start.push_back(graph.Splat(output.type, output.dims, 0));
  return graph.Loop(scan.length, Concat(start, scan.carries), [&](Expr trip, const Exprs& state) {
    const Expr place = scan.reverse ? (scan.length - 1) - trip : trip;
    Exprs arguments = Each(scan.inputs, [&](Expr x) {
      return Reshape(DynamicSliceInDim(x, scan.dim, place, 1), SliceOf(scan, x.shape()).dims);
    });
    arguments.insert(arguments.end(), state.begin() + std::ssize(scan.outputs), state.end());
    const Values operands = graph.Use(Concat(arguments, scan.captures));
    Exprs next = graph.Wrap(graph.builder().AddMulti(Opcode::kCall, StepResults(scan), operands, {}, {scan.body}));
    for (size_t k = 0; k < scan.outputs.size(); ++k) {
      next[k] = UpdateInDim(state[k], scan.dim, place, Reshape(next[k], WithDim(state[k].dims(), scan.dim, 1)));
    }
    return next;
  });
}

// Whether the outputs are the carries, and these are of the same shapes as the inputs' slices.
bool GivesItsCarries(const Scan& scan) {
  const size_t count = scan.carries.size();
  if (count == 0 || scan.inputs.size() != count || scan.outputs.size() != count || !scan.captures.empty()) return false;
  for (size_t k = 0; k < count; ++k) {
    const Shape& input = scan.inputs[k].shape();
    if (input != scan.outputs[k] || input.dims != scan.inputs[0].dims()) return false;
    if (scan.body->results[k] != scan.body->results[count + k]) return false;
  }
  return true;
}

// Rewrites the body of a running total for scalars, with the elements that come first along the dimension as its first
// operands. Returns null unless the body treats each element of a slice independently.
Body ScalarCombiner(const Scan& scan) {
  const Computation& body = *scan.body;
  const auto count = std::ssize(scan.carries);
  Builder scalar;
  for (const Expr x : Concat(scan.carries, scan.carries)) scalar.Parameter({x.type(), {}});
  std::vector<Value> copies;
  for (Instruction op : body.instructions) {
    for (Value& operand : op.operands) operand = copies[operand];
    if (op.opcode == Opcode::kParameter) {
      copies.push_back(static_cast<Value>(scan.reverse ? op.index() : (op.index() + count) % (2 * count)));
    } else if (Has(op.opcode, kElementwise) || (op.opcode == Opcode::kConstant && op.shape.rank() == 0)) {
      op.shape.dims.clear();
      copies.push_back(scalar.Add(std::move(op)));
    } else if (op.opcode == Opcode::kBroadcast && op.dims().empty()) {
      copies.push_back(op.operands[0]);
    } else {
      return nullptr;
    }
  }
  Values results;
  for (const Value result : std::span(body.results).first(count)) results.push_back(copies[result]);
  return MakeBody(scalar.Finish(results));
}

Exprs AsRunningTotal(const Scan& scan, const Body& combiner, expand::Graph& graph) {
  const Dims& dims = scan.inputs[0].dims();
  Exprs inputs = scan.inputs;
  Exprs initial;
  Body body = combiner;
  // Some 8-bit floats lack the infinity that is the identity of a maximum.
  const Type type = inputs[0].type();
  const bool has_identities = !IsComplex(type) && !(IsFloat(type) && BitWidth(type) < 16);
  const std::optional<Opcode> opcode = CombinerOf(*combiner);
  // Adding zero again changes nothing, so such a carry can be the initial value of every window.
  const Tensor* start = SplatOf(graph.builder(), graph.Use(scan.carries[0]));
  const bool counts_from_zero = opcode == Opcode::kAdd && start != nullptr && *start == Tensor(start->shape());
  if (counts_from_zero) {
    initial = {graph.Constant(*start)};
  } else if (opcode && has_identities) {
    initial = {graph.Constant(IdentityOf(*opcode, type))};
  } else {
    body = WithPresenceFlag(*combiner);
    inputs.push_back(graph.Splat(Type::kPred, dims, 1));
    initial = Each(inputs, [&](Expr x) { return graph.Scalar(x.type(), 0); });
  }
  std::vector<WindowDim> window(dims.size());
  window[scan.dim].size = scan.length;
  (scan.reverse ? window[scan.dim].pad_high : window[scan.dim].pad_low) = scan.length - 1;
  std::vector<Shape> shapes;
  for (const Expr x : inputs) shapes.push_back(x.shape());
  Exprs totals = graph.Wrap(graph.builder().AddMulti(Opcode::kReduceWindow, shapes, graph.Use(Concat(inputs, initial)),
                                                     WindowAttr{window}, {std::move(body)}));
  totals.resize(scan.inputs.size());

  const Exprs carries =
      Each(scan.carries, [&](Expr x) { return Broadcast(x, dims, OtherDims(x.rank() + 1, {scan.dim})); });
  if (!counts_from_zero) totals = Map(*combiner, scan.reverse ? Concat(totals, carries) : Concat(carries, totals));
  const int64_t last = scan.reverse ? 0 : scan.length - 1;
  return Concat(
      totals, Each(totals, [&](Expr x) { return Reshape(SliceInDim(x, scan.dim, last, 1), scan.carries[0].dims()); }));
}

}  // namespace

Values LowerScan(Op& op) {
  expand::Graph graph(op.out);
  const Scan scan = ReadScan(op, graph);
  const bool may_regroup = scan.associative && scan.length > 0 && GivesItsCarries(scan);
  const Body combiner = may_regroup ? ScalarCombiner(scan) : nullptr;
  // A body that is copied counts again, so that nested scans cannot grow without bound.
  op.out.context().CountInstructions(combiner ? 2 * int64_t{combiner->size()} : 0, 0, nullptr);
  return graph.Use(combiner ? AsRunningTotal(scan, combiner, graph) : AsLoop(scan, graph));
}

}  // namespace hlofarm::compiler::text
