#include "backends/llvm/channel_convolutions.h"

#include <algorithm>

#include "compiler/ir/contractions.h"
#include "compiler/ir/rewrite.h"

namespace hlofarm::backends {
namespace {

constexpr int64_t kMinGroups = 4;
// With fewer groups, the lanes read elements that are this far apart at most.
constexpr int64_t kMaxFeatures = 4;

Value SumOverWindows(compiler::Builder& builder, const Instruction& convolution) {
  const Type wide = compiler::AccumulatorOf(convolution.type());
  const Value input = convolution.operands[0];
  const Value filter = convolution.operands[1];
  const int64_t rank = convolution.shape.rank();
  const int64_t features = builder.dims(filter).end()[-2];
  std::vector<compiler::WindowDim> window =
      Concat({compiler::WindowDim{}}, convolution.attr<compiler::ConvolutionAttr>().window);
  window.push_back({.size = features, .stride = features});
  // The terms of a window come first, and then the result's dimensions.
  const Value windows = builder.Transpose(builder.Windows(input, builder.ZeroFor(input), std::move(window)),
                                          Join(Sequence(rank, rank), Sequence(rank)));
  const Value weights = builder.Broadcast(builder.Convert(filter, wide), builder.dims(windows),
                                          Join(Sequence(rank - 1, 1), {2 * rank - 1}));
  const Value products = builder.Binary(Opcode::kMultiply, builder.Convert(windows, wide), weights);
  return builder.Convert(builder.Reduce(Opcode::kAdd, products, builder.Scalar(wide, 0), Sequence(rank)),
                         convolution.type());
}

bool IsChannelConvolution(const Computation& computation, const Instruction& op) {
  if (op.opcode != Opcode::kConvolution) return false;
  const auto& attr = op.attr<compiler::ConvolutionAttr>();
  if (attr.kind != compiler::ConvolutionKind::kForward || op.shape.dims.back() != attr.feature_groups) return false;
  return attr.feature_groups >= kMinGroups || computation.shape(op.operands[0]).dims.back() <= kMaxFeatures;
}

}  // namespace

bool HasOnlyChannelConvolutions(const Computation& computation) {
  return std::ranges::all_of(computation.instructions, [&](const Instruction& op) {
    return !compiler::IsContraction(op.opcode) || IsChannelConvolution(computation, op);
  });
}

Computation ChannelConvolutionsToReductions(const Computation& computation) {
  return Rewrite(computation, [&](compiler::Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode != Opcode::kConvolution) return std::nullopt;
    return Values{SumOverWindows(builder, op)};
  });
}

}  // namespace hlofarm::backends
