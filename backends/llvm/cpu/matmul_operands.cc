#include "backends/llvm/cpu/matmul_operands.h"

#include "backends/llvm/cpu/default_dots.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/matrices.h"
#include "compiler/ir/rewrite.h"

namespace hlofarm::backends {
namespace {

using compiler::Builder;

// With fewer features, finding the address of each tap takes longer than its products.
constexpr int64_t kMinFeaturesInTap = 8;
// Vector lanes run along the columns, so fewer would leave most of them idle.
constexpr int64_t kMinColumns = 8;

Value MultiplyInPairs(Builder& builder, Value lhs, Value rhs) {
  const int64_t batch = builder.shape(lhs).rank() - 2;
  if (builder.dims(rhs).back() < std::min(kMinColumns, builder.dims(lhs)[batch])) {
    const Value left = SwapSides(builder, rhs);
    return SwapSides(builder, MultiplyInPairs(builder, left, SwapSides(builder, lhs)));
  }
  lhs = StoredCopy(builder, builder.Convert(PadToMultiple(builder, lhs, batch + 1, 2), Type::kS16));
  rhs = PadToMultiple(builder, rhs, batch, 2);
  return StoredCopy(builder, AddMatmul(builder, lhs, rhs, Type::kS32, compiler::Precision::kDefault));
}

bool SwapsSides(const Instruction& op) {
  const int64_t batch = op.shape.rank() - 2;
  return op.opcode == Opcode::kTranspose && op.dims() == Join(Sequence(batch), {batch + 1, batch});
}

// Gives dots with narrow operands a row-major result, since the kernel would otherwise swap their sides.
Computation OrientNarrowDots(const Computation& computation) {
  const std::vector<Value> only_user = compiler::FindOnlyUsers(computation);
  Value dot = compiler::kNoValue;  // The place in `computation` of the latest dot.
  return Rewrite(computation, [&](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (SwapsSides(op) && SwapsSides(builder[op.operands[0]])) return builder[op.operands[0]].operands;
    if (op.opcode != Opcode::kDot) return std::nullopt;
    for (++dot; computation[dot].opcode != Opcode::kDot;) ++dot;
    const std::optional<Side> weights = FindNarrowWeights(computation, dot);
    if (weights == Side::kRight) return Values{StoredCopy(builder, builder.Add(op))};
    const bool is_transposed = only_user[dot] >= 0 && SwapsSides(computation[only_user[dot]]);
    if (!weights && !(is_transposed && IsNarrowFloat(builder.type(op.operands[0])))) return std::nullopt;
    const Value left = SwapSides(builder, op.operands[1]);
    const Value swapped = AddMatmul(builder, left, SwapSides(builder, op.operands[0]), op.type(), compiler::Precision::kDefault);
    return Values{SwapSides(builder, StoredCopy(builder, swapped))};
  });
}

Value ConvolvePadded(Builder& builder, Instruction convolution) {
  compiler::ConvolutionAttr attr = convolution.attr<compiler::ConvolutionAttr>();
  compiler::PadAttr padding = compiler::PadAttr::None(convolution.shape.rank());
  for (size_t dim = 0; dim < attr.window.size(); ++dim) {
    padding.low[dim + 1] = std::exchange(attr.window[dim].pad_low, 0);
    padding.high[dim + 1] = std::exchange(attr.window[dim].pad_high, 0);
  }
  Value& input = convolution.operands[0];
  input = PadEdgesWithZeros(builder, input, std::move(padding));
  convolution.SetAttributes(std::move(attr));
  return builder.Add(std::move(convolution));
}

}  // namespace

bool ListsTerms(const Instruction& convolution, const Shape& input) {
  return input.dims.back() < kMinFeaturesInTap || compiler::HasLargerWindowThanResult(convolution);
}

Computation PrepareMatmulOperands(const Computation& computation) {
  const compiler::Rule rule = [](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode == Opcode::kConvolution && ListsTerms(op, builder.shape(op.operands[0])))
      return Values{ConvolvePadded(builder, op)};
    if (op.opcode == Opcode::kDot && op.type() == Type::kS32 && builder.type(op.operands[0]) != Type::kS32)
      return Values{MultiplyInPairs(builder, op.operands[0], op.operands[1])};
    return std::nullopt;
  };
  return Rewrite(compiler::WidenContractions(OrientNarrowDots(computation), /*keep_rhs=*/true), rule);
}

}  // namespace hlofarm::backends
