#include "compiler/passes/split_long_convolutions.h"

#include "base/summation.h"
#include "compiler/ir/rewrite.h"

namespace hlofarm::compiler {
namespace {

// Libraries are fastest where the features are a multiple of this.
constexpr int64_t kFeatureMultiple = 16;

int64_t TapsOf(const ConvolutionAttr& attr) {
  int64_t taps = 1;
  for (const WindowDim& dim : attr.window) taps *= dim.size;
  return taps;
}

// Takes `count` of each group's features, from `first` on. The features are the last dimension.
Value SliceEachGroup(Builder& builder, Value x, int64_t groups, int64_t first, int64_t count) {
  Dims dims = builder.dims(x);
  const int64_t features = dims.back() / groups;
  const Value grouped = builder.Reshape(x, {Product(dims) / features, features});
  dims.back() = groups * count;
  return builder.Reshape(builder.SliceInDim(grouped, 1, first, count), dims);
}

}  // namespace

bool HasShortSumsOnceSplit(const Computation& computation, const Instruction& convolution) {
  const auto& attr = convolution.attr<ConvolutionAttr>();
  if (attr.kind != ConvolutionKind::kFilterGradient) return TapsOf(attr) <= kMaxRunningSum;
  const Shape& gradient = computation.shape(convolution.operands[1]);
  return gradient.Count() / gradient.dims.back() <= kMaxRunningSum;
}

Computation SplitLongConvolutions(const Computation& computation,
                                  const std::function<bool(const Instruction&)>& applies) {
  return Rewrite(computation, [&](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode != Opcode::kConvolution || !applies(op)) return std::nullopt;
    const auto& attr = op.attr<ConvolutionAttr>();
    const int64_t features = builder.dims(op.operands[0]).back() / attr.feature_groups;
    const int64_t max_features = kMaxRunningSum / TapsOf(attr);
    if (attr.kind == ConvolutionKind::kFilterGradient || max_features == 0 || features <= max_features)
      return std::nullopt;
    const int64_t multiple = max_features >= kFeatureMultiple ? kFeatureMultiple : 1;
    const int64_t step = RoundUp(CeilDiv(features, CeilDiv(features, max_features / multiple * multiple)), multiple);
    // The pieces are added in a tree, since there may be hundreds.
    const std::function<Value(int64_t, int64_t)> sum = [&](int64_t first, int64_t count) {
      if (count > step) {
        const int64_t half = CeilDiv(count, step) / 2 * step;
        const Value left = sum(first, half);
        return builder.Binary(Opcode::kAdd, left, sum(first + half, count - half));
      }
      Instruction piece = op;
      piece.operands[0] = SliceEachGroup(builder, op.operands[0], attr.feature_groups, first, count);
      piece.operands[1] = attr.kind == ConvolutionKind::kForward
                              ? builder.SliceInDim(op.operands[1], op.shape.rank() - 2, first, count)
                              : SliceEachGroup(builder, op.operands[1], attr.feature_groups, first, count);
      return builder.Add(std::move(piece));
    };
    return Values{sum(0, features)};
  });
}

}  // namespace hlofarm::compiler
