#include "backends/library_calls.h"

#include <algorithm>

namespace hlofarm {

PlaceOf PlacesOfInterface(const Computation& body) {
  return [&body](Value value) {
    const bool is_operand = body[value].opcode == Opcode::kParameter;
    return Place{static_cast<int>(is_operand ? body[value].index() : std::ssize(body.parameters)), 0};
  };
}

MatmulAttributes DescribeMatmul(const Computation& computation, const ViewedDot& viewed, const PlaceOf& place_of) {
  const Instruction& dot = computation[viewed.dot];
  const std::optional<DotLayout> layout = LayoutOf(computation, viewed);
  HF_CHECK(layout.has_value(), "fusion gave a dot views that are not strides");
  const auto matrices = [&](Value value, const MatrixLayout& matrix) {
    const Type type = computation[value].type();
    Place place = place_of(value);
    place.offset += matrix.offset * ByteWidth(type);
    return Matrices{place, type, matrix.row_stride, matrix.column_stride, matrix.batch_strides};
  };
  return {.m = dot.shape.dims[dot.shape.rank() - 2],
          .n = dot.shape.dims.back(),
          .k = computation.shape(dot.operands[0]).dims.back(),
          .batch = layout->batch,
          .lhs = matrices(viewed.lhs, layout->lhs),
          .rhs = matrices(viewed.rhs, layout->rhs),
          .out = matrices(viewed.out, layout->out)};
}

Gemm GemmOf(const Computation& computation, Value dot) {
  return MakeGemm(DescribeMatmul(computation, ViewOperands(computation, dot, dot), [](Value) { return Place{}; }))
      .value();
}

BroadcastOperand DescribeBroadcast(const Computation& body, Value operand, const PlaceOf& place_of) {
  if (const std::optional<double> constant = ConstantUnder(body, operand)) return {.constant = *constant};
  const BroadcastView view = ViewAsBroadcast(body, operand);
  return {place_of(view.source), view.count, view.repeat};
}

std::optional<LibraryOp> Lookup(std::span<const MappedOp> table, Opcode opcode) {
  const auto row = std::ranges::find(table, opcode, &MappedOp::opcode);
  return row == table.end() ? std::nullopt : std::optional(row->op);
}

std::vector<EpilogueOp> DescribeEpilogue(const Computation& body, std::span<const MappedOp> table) {
  const auto is_input = [&](Value operand) { return body[ViewAsBroadcast(body, operand).source].operands.empty(); };
  std::vector<EpilogueOp> epilogue;
  for (const Instruction& op : body.instructions) {
    const std::optional<LibraryOp> mapped = Lookup(table, op.opcode);
    if (!mapped) continue;
    EpilogueOp& added = epilogue.emplace_back(*mapped);
    if (!IsBinary(*mapped)) continue;
    if (const auto other = std::ranges::find_if(op.operands, is_input); other != op.operands.end()) {
      added.operand = DescribeBroadcast(body, *other, PlacesOfInterface(body));
    } else {
      // Both operands are the previous value, so this is x + x or x * x.
      added = *mapped == LibraryOp::kAdd ? EpilogueOp{LibraryOp::kMultiply, {.constant = 2}}
                                         : EpilogueOp{LibraryOp::kSquare};
    }
  }
  return epilogue;
}

std::optional<double> ConstantUnder(const Computation& computation, Value value) {
  const Instruction& source = computation[ViewAsBroadcast(computation, value).source];
  if (source.opcode != Opcode::kConstant || source.shape.rank() != 0) return std::nullopt;
  return source.attr<Tensor>().GetDouble(0);
}

}  // namespace hlofarm
