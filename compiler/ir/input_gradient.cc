#include "compiler/ir/input_gradient.h"

#include "compiler/ir/contractions.h"

namespace hlofarm::compiler {

Instruction InputGradientAsConvolution(Builder& builder, Instruction gradient) {
  ConvolutionAttr attr = gradient.attr<ConvolutionAttr>();
  Dims reversed;
  for (int64_t dim = 0; dim < std::ssize(attr.window); ++dim) {
    WindowDim& spatial = attr.window[dim];
    const int64_t spread = (builder.dims(gradient.operands[0])[dim + 1] - 1) * spatial.stride + 1;
    spatial.pad_high = gradient.shape.dims[dim + 1] + spatial.pad_low - spread;
    spatial.pad_low = (spatial.size - 1) * spatial.window_dilation - spatial.pad_low;
    spatial.base_dilation = std::exchange(spatial.stride, 1);
    if (spatial.size > 1) reversed.push_back(dim);
  }
  gradient.operands = {
      PadExplicitly(builder, gradient.operands[0], attr.window),
      SwapFilterFeatures(builder, builder.Reverse(gradient.operands[1], reversed), attr.feature_groups)};
  attr.kind = ConvolutionKind::kForward;
  gradient.SetAttributes(std::move(attr));
  return gradient;
}

}  // namespace hlofarm::compiler
