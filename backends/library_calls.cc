#include "backends/library_calls.h"

#include <algorithm>

namespace hlofarm::backends {

PlaceOf PlacesOfInterface(const Computation& body) {
  return [&body](Value value) {
    const bool is_operand = body[value].opcode == Opcode::kParameter;
    return artifact::Place{static_cast<int>(is_operand ? body[value].index() : std::ssize(body.parameters)), 0};
  };
}

runtime::MatmulAttributes DescribeMatmul(const Computation& computation, const compiler::ViewedDot& viewed,
                                         const PlaceOf& place_of) {
  const Instruction& dot = computation[viewed.dot];
  const std::optional<compiler::DotLayout> layout = compiler::LayoutOf(computation, viewed);
  HF_CHECK(layout.has_value(), "fusion gave a dot views that are not strides");
  const auto matrices = [&](Value value, const compiler::MatrixLayout& matrix) {
    const Type type = computation[value].type();
    artifact::Place place = place_of(value);
    place.offset += matrix.offset * ByteWidth(type);
    return runtime::Matrices{place, type, matrix.row_stride, matrix.column_stride, matrix.batch_strides};
  };
  return {.m = dot.shape.dims[dot.shape.rank() - 2],
          .n = dot.shape.dims.back(),
          .k = computation.shape(dot.operands[0]).dims.back(),
          .batch = layout->batch,
          .lhs = matrices(viewed.lhs, layout->lhs),
          .rhs = matrices(viewed.rhs, layout->rhs),
          .out = matrices(viewed.out, layout->out)};
}

runtime::Gemm GemmOf(const Computation& computation, Value dot) {
  return runtime::MakeGemm(DescribeMatmul(computation, compiler::ViewOperands(computation, dot, dot),
                                          [](Value) { return artifact::Place{}; }))
      .value();
}

runtime::BroadcastOperand DescribeBroadcast(const Computation& body, Value operand, const PlaceOf& place_of) {
  if (const std::optional<double> constant = ConstantUnder(body, operand)) return {.constant = *constant};
  const compiler::BroadcastView view = compiler::ViewAsBroadcast(body, operand);
  return {place_of(view.source), view.count, view.repeat};
}

std::optional<runtime::LibraryOp> Lookup(std::span<const MappedOp> table, Opcode opcode) {
  const auto row = std::ranges::find(table, opcode, &MappedOp::opcode);
  return row == table.end() ? std::nullopt : std::optional(row->op);
}

std::vector<runtime::EpilogueOp> DescribeEpilogue(const Computation& body, std::span<const MappedOp> table) {
  const auto is_input = [&](Value operand) {
    return body[compiler::ViewAsBroadcast(body, operand).source].operands.empty();
  };
  std::vector<runtime::EpilogueOp> epilogue;
  for (const Instruction& op : body.instructions) {
    const std::optional<runtime::LibraryOp> mapped = Lookup(table, op.opcode);
    if (!mapped) continue;
    runtime::EpilogueOp& added = epilogue.emplace_back(*mapped);
    if (!runtime::IsBinary(*mapped)) continue;
    if (const auto other = std::ranges::find_if(op.operands, is_input); other != op.operands.end()) {
      added.operand = DescribeBroadcast(body, *other, PlacesOfInterface(body));
    } else {
      // Both operands are the previous value, so this is x + x or x * x.
      added = *mapped == runtime::LibraryOp::kAdd ? runtime::EpilogueOp{runtime::LibraryOp::kMultiply, {.constant = 2}}
                                                  : runtime::EpilogueOp{runtime::LibraryOp::kSquare};
    }
  }
  return epilogue;
}

std::optional<double> ConstantUnder(const Computation& computation, Value value) {
  const Instruction& source = computation[compiler::ViewAsBroadcast(computation, value).source];
  if (source.opcode != Opcode::kConstant || source.shape.rank() != 0) return std::nullopt;
  return source.attr<Tensor>().GetDouble(0);
}

}  // namespace hlofarm::backends
