// Shape rules of the ops that apply a computation.
#include <algorithm>

#include "compiler/ir/limits.h"
#include "compiler/ir/shape_rules.h"

namespace hlofarm::compiler {
namespace {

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
  Dims sizes;
  for (const WindowDim& dim : window) {
    HF_REQUIRE(dim.size > 0 && !dim.reversed, "the window cannot be empty or reversed");
    sizes.push_back(dim.size);
  }
  HF_ASSIGN_OR_RETURN(Dims positions, WindowPositions(window, op[0].dims));
  Dims padded;
  for (size_t dim = 0; dim < window.size(); ++dim) {
    WindowDim each_element = window[dim];
    each_element.size = each_element.stride = 1;
    padded.push_back(each_element.Positions(op[0].dims[dim]));
  }
  // Either bound keeps the expansion within kMaxViewElements.
  HF_REQUIRE(IsWithinLimit(padded) || IsWithinLimit(Join(sizes, positions)), "with its padding and dilation, ",
             op[0].ToString(), " is past the limit of ", kMaxElements, " elements");
  return positions;
}

}  // namespace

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
  std::vector<Shape> parameters = scalars;
  std::vector<Shape> results;
  for (size_t i = 0; i < count; ++i) {
    HF_REQUIRE(op[count + i] == scalars[i], "the initial value should be ", scalars[i].ToString(), ", not ",
               op[count + i].ToString());
    parameters.push_back(scalars[i]);
    results.push_back({scalars[i].type, dims});
  }
  HF_RETURN_IF_ERROR(op.BodyIs(0, parameters, scalars));
  return op.Gives(results);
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
  HF_RETURN_IF_ERROR(CheckDims("the dimension", {op.instruction.attr<SortAttr>().dim}, op[0].rank()));
  std::vector<Shape> parameters;
  for (const Shape& scalar : scalars) parameters.insert(parameters.end(), 2, scalar);
  HF_RETURN_IF_ERROR(op.BodyIs(0, parameters, PredResult()));
  return op.Gives(op.OperandShapes());
}

absl::Status CheckWhile(const OpView& op) {
  const std::vector<Shape> state = op.OperandShapes();
  HF_RETURN_IF_ERROR(op.BodyIs(0, state, PredResult()));
  HF_RETURN_IF_ERROR(op.BodyIs(1, state, state));
  return op.Gives(state);
}

}  // namespace hlofarm::compiler
