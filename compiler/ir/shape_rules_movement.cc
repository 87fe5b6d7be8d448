// Shape rules of the ops that move elements.
#include <algorithm>

#include "compiler/ir/shape_rules.h"

namespace hlofarm::compiler {
namespace {

absl::Status CheckFill(const OpView& op) {
  HF_REQUIRE(op[1].type == op[0].type && op[1].rank() == 0, "the padding value should be ", Name(op[0].type),
             "[], not ", op[1].ToString());
  return absl::OkStatus();
}

// Checks that the operands from `first` on can place `part` within operand 0.
absl::Status CheckDynamicWindow(const OpView& op, const Shape& part, size_t first) {
  const Shape& whole = op[0];
  HF_REQUIRE(part.type == whole.type && std::ranges::equal(part.dims, whole.dims, std::less_equal()), part.ToString(),
             " does not fit within ", whole.ToString());
  HF_REQUIRE(op.size() - first == whole.rank(), whole.ToString(), " needs ", whole.rank(), " start indices, not ",
             op.size() - first);
  for (size_t i = first; i < op.size(); ++i) {
    HF_REQUIRE(IsInteger(op[i].type) && op[i].rank() == 0, "a start index must be an integer scalar, not ",
               op[i].ToString());
  }
  return absl::OkStatus();
}

// Checks what gather and scatter share. `windows` is the gather's result or the scatter's updates.
absl::Status CheckIndexing(const IndexingAttr& attr, const Shape& operand, const Shape& indices, const Shape& windows) {
  HF_REQUIRE(IsInteger(indices.type) && indices.rank() > 0, "the indices must be vectors of integers, not ",
             indices.ToString());
  HF_REQUIRE(windows.type == operand.type, windows.ToString(), " and ", operand.ToString(), " differ in type");
  const Dims unwindowed = Join(attr.collapsed_dims, attr.operand_batching_dims);
  HF_RETURN_IF_ERROR(CheckIncreasingDims("the window dimensions", attr.window_dims, windows.rank()));
  HF_RETURN_IF_ERROR(CheckDims("the collapsed and batching dimensions", unwindowed, operand.rank()));
  HF_RETURN_IF_ERROR(CheckDims("the indexed and batching dimensions", Join(attr.index_map, attr.operand_batching_dims),
                               operand.rank()));
  HF_RETURN_IF_ERROR(CheckDims("the indices' batching dimensions", attr.indices_batching_dims, indices.rank() - 1));
  HF_REQUIRE(attr.index_map.size() == indices.dims.back(), "an index vector has ", indices.dims.back(),
             " elements, for the dimensions ", ToString(attr.index_map));
  HF_REQUIRE(Pick(operand.dims, attr.operand_batching_dims) == Pick(indices.dims, attr.indices_batching_dims),
             "the batching dimensions of ", operand.ToString(), " and ", indices.ToString(), " differ");
  const Dims window = Pick(windows.dims, attr.window_dims);
  const Dims bounds = Pick(operand.dims, OtherDims(operand.rank(), unwindowed));
  HF_REQUIRE(std::ranges::equal(window, bounds, std::less_equal()), "a window of ", ToString(window),
             " does not fit within ", ToString(bounds));
  const Dims batch(indices.dims.begin(), indices.dims.end() - 1);
  HF_REQUIRE(Pick(windows.dims, OtherDims(windows.rank(), attr.window_dims)) == batch, "outside its window, ",
             windows.ToString(), " should have the sizes ", ToString(batch));
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckBitcastConvert(const OpView& op) {
  const Type from = op[0].type;
  const Type to = op.result().type;
  const bool is_same_kind = IsComplex(from) == IsComplex(to) && (from == Type::kPred) == (to == Type::kPred);
  HF_REQUIRE(is_same_kind || RealType(from) == RealType(to), "the bits of ", Name(from), " cannot be taken as ",
             Name(to));
  Shape expected = op[0].WithType(to);
  if (BitWidth(from) > BitWidth(to)) expected.dims.push_back(BitWidth(from) / BitWidth(to));
  if (BitWidth(from) < BitWidth(to)) {
    const int pieces = BitWidth(to) / BitWidth(from);
    HF_REQUIRE(expected.rank() > 0 && expected.dims.back() == pieces, "the last dimension of ", op[0].ToString(),
               " should have size ", pieces);
    expected.dims.pop_back();
  }
  return op.Gives(expected);
}

absl::Status CheckBroadcast(const OpView& op) {
  HF_RETURN_IF_ERROR(CheckIncreasingDims("the dimensions", op.instruction.dims(), op.result().rank()));
  HF_REQUIRE(op[0].type == op.result().type && Pick(op.result().dims, op.instruction.dims()) == op[0].dims,
             op[0].ToString(), " does not match the dimensions ", ToString(op.instruction.dims()), " of ",
             op.result().ToString());
  return absl::OkStatus();
}

absl::Status CheckConcatenate(const OpView& op) {
  HF_REQUIRE(op.size() > 0, "there are no operands");
  const int64_t dim = op.instruction.index();
  HF_RETURN_IF_ERROR(CheckDims("the dimension", {dim}, op[0].rank()));
  Shape expected = op[0];
  int64_t total = 0;
  for (size_t i = 0; i < op.size(); ++i) {
    if (op[i].rank() == expected.rank()) total += expected.dims[dim] = op[i].dims[dim];
    HF_REQUIRE(op[i] == expected, op[0].ToString(), " and ", op[i].ToString(), " differ outside dimension ", dim);
  }
  expected.dims[dim] = total;
  return op.Gives(expected);
}

absl::Status CheckDynamicSlice(const OpView& op) {
  HF_REQUIRE(op.size() > 0, "there are no operands");
  return CheckDynamicWindow(op, op.result(), 1);
}

absl::Status CheckDynamicUpdateSlice(const OpView& op) {
  HF_REQUIRE(op.size() > 1, "there is no update");
  HF_RETURN_IF_ERROR(CheckDynamicWindow(op, op[1], 2));
  return op.Gives(op[0]);
}

absl::Status CheckGather(const OpView& op) {
  HF_RETURN_IF_ERROR(CheckIndexing(op.instruction.attr<IndexingAttr>(), op[0], op[1], op.result()));
  HF_REQUIRE(op[0].Count() > 0 || op.result().Count() == 0, op[0].ToString(), " has no element to take");
  return absl::OkStatus();
}

absl::Status CheckPad(const OpView& op) {
  HF_RETURN_IF_ERROR(CheckFill(op));
  const auto& [low, high, interior] = op.instruction.attr<PadAttr>();
  Shape expected = op[0];
  HF_REQUIRE(low.size() == expected.rank() && high.size() == low.size() && interior.size() == low.size(),
             "the padding should have ", expected.rank(), " dimensions");
  for (int dim = 0; dim < expected.rank(); ++dim) {
    const int64_t gaps = std::max<int64_t>(expected.dims[dim] - 1, 0);
    HF_REQUIRE(interior[dim] >= 0, "interior padding cannot be negative");
    HF_REQUIRE(std::min(low[dim], high[dim]) >= -kMaxElements && std::max(low[dim], high[dim]) <= kMaxElements &&
                   IsWithinLimit({gaps, interior[dim]}),
               "the padding reaches past the limit of ", kMaxElements, " elements");
    expected.dims[dim] += low[dim] + high[dim] + gaps * interior[dim];
  }
  return op.Gives(expected);
}

absl::Status CheckReshape(const OpView& op) {
  HF_REQUIRE(op[0].type == op.result().type && op[0].Count() == op.result().Count(), op[0].ToString(),
             " cannot become ", op.result().ToString());
  return absl::OkStatus();
}

absl::Status CheckReverse(const OpView& op) {
  HF_RETURN_IF_ERROR(CheckIncreasingDims("the dimensions", op.instruction.dims(), op[0].rank()));
  return op.Gives(op[0]);
}

absl::Status CheckScatter(const OpView& op) {
  HF_REQUIRE(op.size() >= 3 && op.size() % 2 == 1, "it takes arrays, indices, and one update for each array");
  const size_t count = op.size() / 2;
  std::vector<Shape> results;
  std::vector<Shape> scalars;
  for (size_t i = 0; i < count; ++i) {
    const Shape& updates = op[count + 1 + i];
    HF_REQUIRE(op[i].dims == op[0].dims && updates.dims == op[count + 1].dims,
               "the arrays must have equal dimensions, and so must the updates");
    HF_RETURN_IF_ERROR(CheckIndexing(op.instruction.attr<IndexingAttr>(), op[i], op[count], updates));
    results.push_back(op[i]);
    scalars.push_back({op[i].type, {}});
  }
  HF_RETURN_IF_ERROR(op.BodyIs(0, Concat(scalars, scalars), scalars));
  return op.Gives(results);
}

absl::Status CheckSlice(const OpView& op) {
  const auto& [starts, strides] = op.instruction.attr<SliceAttr>();
  const Shape& result = op.result();
  HF_REQUIRE(result.type == op[0].type && result.rank() == op[0].rank() && starts.size() == result.rank() &&
                 strides.size() == result.rank(),
             result.ToString(), " is not a slice of ", op[0].ToString());
  for (int dim = 0; dim < result.rank(); ++dim) {
    const int64_t size = op[0].dims[dim];
    HF_REQUIRE(strides[dim] > 0 && strides[dim] <= kMaxElements, "the stride ", strides[dim], " is out of range");
    HF_REQUIRE(starts[dim] >= 0 && starts[dim] <= size && result.dims[dim] <= CeilDiv(size - starts[dim], strides[dim]),
               "the slice leaves ", op[0].ToString(), " in dimension ", dim);
  }
  return absl::OkStatus();
}

absl::Status CheckTranspose(const OpView& op) {
  const Dims& permutation = op.instruction.dims();
  HF_RETURN_IF_ERROR(CheckDims("the permutation", permutation, op[0].rank()));
  HF_REQUIRE(permutation.size() == op[0].rank(), ToString(permutation), " does not permute ", op[0].ToString());
  return op.Gives({op[0].type, Pick(op[0].dims, permutation)});
}

absl::Status CheckWindows(const OpView& op) {
  HF_RETURN_IF_ERROR(CheckFill(op));
  const std::vector<WindowDim>& window = op.instruction.attr<WindowAttr>().window;
  HF_ASSIGN_OR_RETURN(const Dims positions, WindowPositions(window, op[0].dims));
  return op.Gives({op[0].type, Join(positions, WindowSizes(window))});
}

}  // namespace hlofarm::compiler
