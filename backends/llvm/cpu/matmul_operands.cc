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

// Puts weights on the right. Their dots, and those of narrow floats, get a row-major result, since the kernel would
// otherwise swap their sides.
Computation OrientDots(const Computation& computation) {
  const std::vector<Value> only_user = compiler::FindOnlyUsers(computation);
  const Computation oriented = RewriteDots(computation, [&](Builder& builder, const Instruction& op, Value dot) {
    const std::optional<Side> weights = FindWeights(computation, dot);
    if (weights == Side::kRight) return StoredCopy(builder, builder.Add(op));
    const bool is_transposed = only_user[dot] >= 0 && SwapsSides(computation[only_user[dot]]);
    if (!weights && !(is_transposed && IsNarrowFloat(builder.type(op.operands[0])))) return builder.Add(op);
    Value left = SwapSides(builder, op.operands[1]);
    if (weights && op.shape.dims.back() > 1) left = StoredCopy(builder, left);
    const Value right = SwapSides(builder, op.operands[0]);
    return SwapSides(builder,
                     StoredCopy(builder, AddMatmul(builder, left, right, op.type(), compiler::Precision::kDefault)));
  });
  return Rewrite(oriented, [](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (!SwapsSides(op) || !SwapsSides(builder[op.operands[0]])) return std::nullopt;
    return builder[op.operands[0]].operands;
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

Computation RewriteDots(const Computation& computation,
                        const std::function<Value(Builder&, const Instruction&, Value)>& replace) {
  Value next = 0;
  return Rewrite(computation, [&](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode != Opcode::kDot) return std::nullopt;
    while (computation[next].opcode != Opcode::kDot) ++next;
    return Values{replace(builder, op, next++)};
  });
}

Computation PrepareMatmulOperands(const Computation& computation) {
  const compiler::Rule rule = [](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode == Opcode::kConvolution && ListsTerms(op, builder.shape(op.operands[0])))
      return Values{ConvolvePadded(builder, op)};
    if (op.opcode == Opcode::kDot && op.type() == Type::kS32 && builder.type(op.operands[0]) != Type::kS32)
      return Values{MultiplyInPairs(builder, op.operands[0], op.operands[1])};
    return std::nullopt;
  };
  return Rewrite(compiler::WidenContractions(OrientDots(computation), /*keep_rhs=*/true), rule);
}

}  // namespace hlofarm::backends
