// Finds the rule of each op. The rules of ops with bodies, and of those that need only a line or two, are here.
#include "compiler/ir/shape_rules.h"

#include <algorithm>
#include <functional>

#include "absl/strings/str_join.h"
#include "compiler/ir/attention.h"

namespace hlofarm::compiler {
namespace {

// Long lists are told apart by their first difference.
absl::Status CheckSameShapes(std::string_view what, std::span<const Shape> actual, std::span<const Shape> expected) {
  if (std::ranges::equal(actual, expected)) return absl::OkStatus();
  HF_REQUIRE(std::max(actual.size(), expected.size()) > 4, what, " should be ", ToString(expected), ", not ",
             ToString(actual));
  HF_REQUIRE(actual.size() == expected.size(), what, " should have ", expected.size(), " arrays, not ", actual.size());
  const auto [found, wanted] = std::ranges::mismatch(actual, expected);
  return Invalid(what, " should have ", wanted->ToString(), " as array ", found - actual.begin(), ", not ",
                 found->ToString());
}

bool DilationFits(int64_t size, int64_t dilation) { return size <= 1 || dilation <= kMaxElements / (size - 1); }

std::vector<Shape> PredResult() { return {Shape{Type::kPred, {}}}; }

// Returns one scalar shape for each of the first `count` operands, which must have equal dimensions.
absl::StatusOr<std::vector<Shape>> ElementsOf(const OpView& op, size_t count) {
  HF_REQUIRE(count > 0, "there are no operands");
  std::vector<Shape> scalars;
  for (size_t i = 0; i < count; ++i) {
    HF_REQUIRE(op[i].dims == op[0].dims, op[0].ToString(), " and ", op[i].ToString(), " differ in their dimensions");
    scalars.push_back({op[i].type, {}});
  }
  return scalars;
}

absl::StatusOr<Dims> PlainWindowPositions(const OpView& op) {
  const std::vector<WindowDim>& window = op.instruction.attr<WindowAttr>().window;
  for (const WindowDim& dim : window)
    HF_REQUIRE(dim.size > 0 && !dim.reversed, "the window cannot be empty or reversed");
  HF_ASSIGN_OR_RETURN(Dims positions, WindowPositions(window, op[0].dims));
  Dims padded;
  for (size_t dim = 0; dim < window.size(); ++dim) {
    WindowDim each_element = window[dim];
    each_element.size = each_element.stride = 1;
    padded.push_back(each_element.Positions(op[0].dims[dim]));
  }
  // Either bound keeps the expansion within kMaxViewElements.
  HF_REQUIRE(IsWithinLimit(padded) || IsWithinLimit(Join(WindowSizes(window), positions)),
             "with its padding and dilation, ", op[0].ToString(), " is past the limit of ", kMaxElements, " elements");
  return positions;
}

absl::Status CheckConditional(const OpView& op) {
  HF_REQUIRE(op.size() > 0 && op[0].type == Type::kS32 && op[0].rank() == 0, "the branch index must be an s32 scalar");
  const std::vector<Shape> arguments = op.OperandShapes(1);
  for (size_t branch = 0; branch < op.instruction.bodies.size(); ++branch) {
    HF_RETURN_IF_ERROR(op.BodyIs(branch, arguments, op.instruction.shapes()));
  }
  return absl::OkStatus();
}

absl::Status CheckMap(const OpView& op) {
  HF_ASSIGN_OR_RETURN(const std::vector<Shape> scalars, ElementsOf(op, op.size()));
  HF_RETURN_IF_ERROR(op.BodyIs(0, scalars, std::vector{Shape{op.result().type, {}}}));
  return op.Gives(op[0].WithType(op.result().type));
}

absl::Status CheckReduction(const OpView& op) {
  HF_REQUIRE(op.size() % 2 == 0, "it takes one initial value for each input");
  const size_t count = op.size() / 2;
  HF_ASSIGN_OR_RETURN(const std::vector<Shape> scalars, ElementsOf(op, count));
  Dims dims;
  if (op.instruction.opcode == Opcode::kReduce) {
    HF_RETURN_IF_ERROR(CheckIncreasingDims("the dimensions", op.instruction.dims(), op[0].rank()));
    dims = Pick(op[0].dims, OtherDims(op[0].rank(), op.instruction.dims()));
  } else {
    HF_ASSIGN_OR_RETURN(dims, PlainWindowPositions(op));
  }
  std::vector<Shape> results;
  for (size_t i = 0; i < count; ++i) {
    HF_REQUIRE(op[count + i] == scalars[i], "the initial value should be ", scalars[i].ToString(), ", not ",
               op[count + i].ToString());
    results.push_back({scalars[i].type, dims});
  }
  HF_RETURN_IF_ERROR(op.BodyIs(0, Concat(scalars, scalars), scalars));
  return op.Gives(results);
}

absl::Status CheckRunningTotal(const OpView& op) {
  HF_ASSIGN_OR_RETURN(const std::vector<Shape> scalars, ElementsOf(op, op.size()));
  HF_RETURN_IF_ERROR(CheckDims("the dimension", {op.instruction.attr<RunningTotalAttr>().dim}, op[0].rank()));
  HF_RETURN_IF_ERROR(op.BodyIs(0, Concat(scalars, scalars), scalars));
  return op.Gives(op.OperandShapes());
}

absl::Status CheckSelectAndScatter(const OpView& op) {
  const Shape scalar{op[0].type, {}};
  HF_ASSIGN_OR_RETURN(const Dims positions, PlainWindowPositions(op));
  for (const WindowDim& dim : op.instruction.attr<WindowAttr>().window) {
    HF_REQUIRE(dim.base_dilation == 1 && dim.window_dilation == 1, "the window cannot be dilated");
  }
  const Shape source{scalar.type, positions};
  HF_REQUIRE(op[1] == source, "the source should be ", source.ToString(), ", not ", op[1].ToString());
  HF_REQUIRE(op[2] == scalar, "the initial value should be ", scalar.ToString(), ", not ", op[2].ToString());
  const std::vector<Shape> pair = {scalar, scalar};
  HF_RETURN_IF_ERROR(op.BodyIs(0, pair, PredResult()));
  HF_RETURN_IF_ERROR(op.BodyIs(1, pair, std::span(&scalar, 1)));
  return op.Gives(op[0]);
}

absl::Status CheckSort(const OpView& op) {
  HF_ASSIGN_OR_RETURN(const std::vector<Shape> scalars, ElementsOf(op, op.size()));
  const int64_t dim = op.instruction.attr<SortAttr>().dim;
  HF_RETURN_IF_ERROR(CheckDims("the dimension", {dim}, op[0].rank()));
  std::vector<Shape> parameters;
  for (const Shape& scalar : scalars) parameters.insert(parameters.end(), 2, scalar);
  HF_RETURN_IF_ERROR(op.BodyIs(0, parameters, PredResult()));
  // The results may be shorter than the operands, and may be followed by the places. See comparators.h.
  std::vector<Shape> results = op.OperandShapes();
  const std::span<const Shape> given = op.instruction.shapes();
  if (given.size() > results.size()) results.push_back(op[0].WithType(Type::kS32));
  if (!given.empty() && given[0].rank() == op[0].rank()) {
    for (Shape& result : results) result.dims[dim] = std::min(result.dims[dim], given[0].dims[dim]);
  }
  return op.Gives(results);
}

absl::Status CheckWhile(const OpView& op) {
  const std::vector<Shape> state = op.OperandShapes();
  HF_RETURN_IF_ERROR(op.BodyIs(0, state, PredResult()));
  HF_RETURN_IF_ERROR(op.BodyIs(1, state, state));
  return op.Gives(state);
}

absl::Status CheckNothing(const OpView&) { return absl::OkStatus(); }
absl::Status CheckConstant(const OpView& op) { return op.Gives(op.instruction.attr<Tensor>().shape()); }
absl::Status CheckBarrier(const OpView& op) { return op.Gives(op.OperandShapes()); }
absl::Status CheckCall(const OpView& op) { return op.BodyIs(0, op.OperandShapes(), op.instruction.shapes()); }
absl::Status CheckOpaqueCall(const OpView& op) {
  HF_REQUIRE(!op.instruction.attr<OpaqueCallAttr>().target.empty(), "it has no target");
  return absl::OkStatus();
}
absl::Status CheckIota(const OpView& op) {
  return CheckDims("the dimension", {op.instruction.index()}, op.result().rank());
}

absl::Status CheckGetResult(const OpView& op) {
  const std::span<const Shape> results = op.operands[0]->shapes();
  const int64_t index = op.instruction.index();
  HF_REQUIRE(index >= 0 && index < std::ssize(results), "there is no result ", index);
  return op.Gives(results[index]);
}

// The form that an op must have, and the function that checks its shapes.
struct OpRule {
  absl::Status (*check)(const OpView&);
  bool (*has_attribute)(const Attributes&);
  int bodies;
  bool many_results;
};

template <typename Attribute = std::monostate>
OpRule RuleWith(absl::Status (*check)(const OpView&), int bodies = 0, bool many_results = false) {
  const auto has_attribute = [](const Attributes& held) { return std::holds_alternative<Attribute>(held); };
  return {check, has_attribute, bodies, many_results};
}

OpRule RuleFor(Opcode opcode) {
  using enum Opcode;
  constexpr bool kMany = true;
  switch (opcode) {
    case kAbs ... kSelect:
      if (opcode == kCompare) return RuleWith<CompareAttr>(CheckElementwise);
      return opcode == kReducePrecision ? RuleWith<ReducePrecisionAttr>(CheckElementwise) : RuleWith(CheckElementwise);
    case kParameter: return RuleWith<IndexAttr>(CheckNothing);
    case kConstant: return RuleWith<Tensor>(CheckConstant);
    case kIota: return RuleWith<IndexAttr>(CheckIota);
    case kGetResult: return RuleWith<IndexAttr>(CheckGetResult);
    case kBitcastConvert: return RuleWith(CheckBitcastConvert);
    case kBroadcast: return RuleWith<DimsAttr>(CheckBroadcast);
    case kConcatenate: return RuleWith<IndexAttr>(CheckConcatenate);
    case kDynamicSlice: return RuleWith(CheckDynamicSlice);
    case kDynamicUpdateSlice: return RuleWith(CheckDynamicUpdateSlice);
    case kGather: return RuleWith<IndexingAttr>(CheckGather);
    case kPad: return RuleWith<PadAttr>(CheckPad);
    case kReshape: return RuleWith(CheckReshape);
    case kReverse: return RuleWith<DimsAttr>(CheckReverse);
    case kSlice: return RuleWith<SliceAttr>(CheckSlice);
    case kTranspose: return RuleWith<DimsAttr>(CheckTranspose);
    case kWindows: return RuleWith<WindowAttr>(CheckWindows);
    case kConvolution: return RuleWith<ConvolutionAttr>(CheckConvolution);
    case kDot: return RuleWith<DotAttr>(CheckDot);
    case kMap: return RuleWith(CheckMap, 1);
    case kReduce: return RuleWith<DimsAttr>(CheckReduction, 1, kMany);
    case kReduceWindow: return RuleWith<WindowAttr>(CheckReduction, 1, kMany);
    case kRunningTotal: return RuleWith<RunningTotalAttr>(CheckRunningTotal, 1, kMany);
    case kScatter: return RuleWith<IndexingAttr>(CheckScatter, 1, kMany);
    case kSelectAndScatter: return RuleWith<WindowAttr>(CheckSelectAndScatter, 2);
    case kSort: return RuleWith<SortAttr>(CheckSort, 1, kMany);
    case kBatchNormGrad:
    case kBatchNormInference:
    case kBatchNormTraining: return RuleWith<BatchNormAttr>(CheckBatchNorm, 0, kMany);
    case kCholesky: return RuleWith<CholeskyAttr>(CheckDecomposition);
    case kFft: return RuleWith<FftAttr>(CheckFft);
    case kHouseholderProduct: return RuleWith(CheckHouseholderProduct);
    case kHessenberg:
    case kLu:
    case kPivotedQr:
    case kQr: return RuleWith(CheckDecomposition, 0, kMany);
    case kEigh:
    case kTridiagonal: return RuleWith<TriangleAttr>(CheckDecomposition, 0, kMany);
    case kEig:
    case kSchur: return RuleWith<EigenvectorsAttr>(CheckDecomposition, 0, kMany);
    case kSvd: return RuleWith<SvdAttr>(CheckDecomposition, 0, kMany);
    case kApplyReflectors: return RuleWith<ReflectorsAttr>(CheckApplyReflectors);
    case kTridiagonalSolve: return RuleWith(CheckTridiagonalSolve);
    case kAttention: return RuleWith<AttentionAttr>(CheckAttention, kGradientBody, kMany);
    case kAttentionGradient: return RuleWith<AttentionAttr>(CheckAttention, kGradientBody + 1, kMany);
    case kGroupedDot: return RuleWith<GroupedDotAttr>(CheckGroupedDot);
    case kRngBitGenerator: return RuleWith<RngAttr>(CheckRngBitGenerator, 0, kMany);
    case kTopK: return RuleWith<TopKAttr>(CheckTopK, 0, kMany);
    case kTriangularSolve: return RuleWith<TriangularSolveAttr>(CheckTriangularSolve);
    case kCall: return RuleWith(CheckCall, 1, kMany);
    case kConditional: return RuleWith(CheckConditional, kVariadic, kMany);
    case kOptimizationBarrier: return RuleWith(CheckBarrier, 0, kMany);
    case kWhile: return RuleWith(CheckWhile, 2, kMany);
    case kOpaqueCall: return RuleWith<OpaqueCallAttr>(CheckOpaqueCall, 0, kMany);
  }
  HF_FATAL("an instruction has the unknown opcode ", static_cast<int>(opcode));
}

static_assert(std::ranges::all_of(kOpTable, [](const OpInfo& row) { return &Info(row.opcode) == &row; }) &&
                  kOpTable.back().opcode == Opcode::kGroupedDot,
              "the op table needs one row for each opcode, in order");

absl::Status CheckOp(const OpView& op, int64_t max_elements) {
  const Instruction& instruction = op.instruction;
  const OpInfo& info = Info(instruction.opcode);
  const OpRule rule = RuleFor(instruction.opcode);
  HF_REQUIRE(info.operands == kVariadic || op.size() == info.operands, "it takes ", info.operands, " operands, not ",
             op.size());
  HF_REQUIRE(rule.bodies == kVariadic ? !instruction.bodies.empty() : instruction.bodies.size() == rule.bodies,
             "it cannot have ", instruction.bodies.size(), " called computations");
  HF_REQUIRE(rule.has_attribute(instruction.any_attributes()), "its attributes are of the wrong kind");
  HF_REQUIRE(rule.many_results || instruction.is_array(), "it gives one array");
  for (const Shape& shape : instruction.shapes()) {
    HF_REQUIRE(IsWithinLimit(shape.dims, max_elements), shape.ToString(), " is past the limit of ", max_elements,
               " elements");
  }
  for (const Instruction* operand : op.operands) {
    HF_REQUIRE(operand->is_array() == (instruction.opcode != Opcode::kGetResult),
               "an op with several results is used through get-result, and no other is");
  }
  HF_REQUIRE(op.size() == 0 || (info.kinds >> static_cast<int>(Info(op[0].type).kind) & 1) != 0, "it does not take ",
             Name(op[0].type));
  return rule.check(op);
}

}  // namespace

std::vector<Shape> OpView::OperandShapes(size_t first) const {
  return ListOf<std::vector<Shape>>(operands.subspan(first), [](const Instruction* operand) { return operand->shape; });
}

absl::Status OpView::Gives(std::span<const Shape> expected) const {
  return CheckSameShapes("the result", instruction.shapes(), expected);
}

absl::Status OpView::BodyIs(size_t body, std::span<const Shape> parameters, std::span<const Shape> results) const {
  const Computation& called = *instruction.bodies[body];
  HF_RETURN_IF_ERROR(CheckSameShapes("the called computation's input", called.ShapesOf(called.parameters), parameters));
  return CheckSameShapes("the called computation's result", called.ShapesOf(called.results), results);
}

std::string ToString(const Dims& dims) { return Cat("[", absl::StrJoin(dims, ","), "]"); }

std::string ToString(std::span<const Shape> shapes) {
  if (shapes.size() == 1) return shapes[0].ToString();
  return Cat("(", absl::StrJoin(ListOf<std::vector<std::string>>(shapes, std::mem_fn(&Shape::ToString)), ", "), ")");
}

bool IsWithinLimit(const Dims& sizes, int64_t limit) {
  int64_t count = 1;
  for (const int64_t size : sizes) {
    if (size < 0 || __builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count)) return false;
  }
  return count <= limit;
}

absl::Status CheckDims(std::string_view what, const Dims& dims, int64_t rank) {
  for (auto dim = dims.begin(); dim != dims.end(); ++dim) {
    HF_REQUIRE(*dim >= 0 && *dim < rank, what, ": an array of rank ", rank, " has no dimension ", *dim);
    HF_REQUIRE(std::find(dims.begin(), dim, *dim) == dim, what, ": dimension ", *dim, " is named twice");
  }
  return absl::OkStatus();
}

absl::Status CheckIncreasingDims(std::string_view what, const Dims& dims, int64_t rank) {
  HF_RETURN_IF_ERROR(CheckDims(what, dims, rank));
  HF_REQUIRE(std::ranges::is_sorted(dims), what, " must increase, and ", ToString(dims), " do not");
  return absl::OkStatus();
}

absl::StatusOr<Dims> WindowPositions(std::span<const WindowDim> window, const Dims& input) {
  HF_REQUIRE(window.size() == input.size(), "the window should have ", input.size(), " dimensions, not ",
             window.size());
  Dims positions;
  for (size_t dim = 0; dim < window.size(); ++dim) {
    const WindowDim& entry = window[dim];
    HF_REQUIRE(entry.size >= 0 && entry.stride > 0 && entry.base_dilation > 0 && entry.window_dilation > 0,
               "the window's size, stride and dilations must be positive in dimension ", dim);
    HF_REQUIRE(std::max({entry.size, entry.stride, entry.pad_low, entry.pad_high, entry.base_dilation,
                         entry.window_dilation}) <= kMaxElements &&
                   std::min(entry.pad_low, entry.pad_high) >= -kMaxElements &&
                   DilationFits(input[dim], entry.base_dilation) && DilationFits(entry.size, entry.window_dilation),
               "the window reaches past the limit of ", kMaxElements, " elements in dimension ", dim);
    positions.push_back(entry.Positions(input[dim]));
  }
  return positions;
}

absl::Status CheckNamedOp(const OpView& op, int64_t max_elements) {
  const absl::Status status = CheckOp(op, max_elements);
  return status.ok() ? status : Invalid(Name(op.instruction.opcode), ": ", status.message());
}

}  // namespace hlofarm::compiler
