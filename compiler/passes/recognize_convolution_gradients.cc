#include <algorithm>

#include "compiler/ir/contractions.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler {
namespace {

// With a stride, several high paddings from `least` on give the same positions. This prefers one equal to the low
// padding, which needs no copy. It returns false if either is negative.
bool SetPadding(WindowDim& dim, int64_t low, int64_t least) {
  dim.pad_low = low;
  dim.pad_high = std::clamp(low, least, least + dim.stride - 1);
  return std::min(dim.pad_low, dim.pad_high) >= 0;
}

// Returns the kernel without the reverse that made it, and the dimensions along which the window then runs backwards.
std::pair<Value, Dims> Unreversed(const Builder& builder, const Instruction& convolution) {
  const auto& attr = convolution.attr<ConvolutionAttr>();
  const Instruction& kernel = builder[convolution.operands[1]];
  const auto is_spatial = [&](int64_t dim) {
    return dim != attr.kernel_dims.back() && dim != attr.kernel_dims.end()[-2];
  };
  const bool is_reverse = kernel.opcode == Opcode::kReverse && std::ranges::all_of(kernel.dims(), is_spatial);
  Dims backwards;
  for (size_t dim = 0; dim < attr.window.size(); ++dim) {
    if (attr.window[dim].reversed != (is_reverse && Contains(kernel.dims(), attr.kernel_dims[dim])))
      backwards.push_back(attr.kernel_dims[dim]);
  }
  return {is_reverse ? kernel.operands[0] : convolution.operands[1], backwards};
}

std::optional<Instruction> AsInputGradient(Builder& builder, Instruction op) {
  ConvolutionAttr attr = op.attr<ConvolutionAttr>();
  const auto [kernel, backwards] = Unreversed(builder, op);
  Dims to_reverse;
  bool is_spread = false;
  for (size_t dim = 0; dim < attr.window.size(); ++dim) {
    const WindowDim old = attr.window[dim];
    WindowDim& spatial = attr.window[dim];
    spatial = {.size = old.size, .stride = old.base_dilation, .window_dilation = old.window_dilation};
    const int64_t reach = (old.size - 1) * old.window_dilation;
    if (old.stride != 1 || !SetPadding(spatial, reach - old.pad_low, reach - old.pad_high)) return std::nullopt;
    is_spread |= old.base_dilation > 1;
    if (old.size > 1 && !Contains(backwards, attr.kernel_dims[dim])) to_reverse.push_back(attr.kernel_dims[dim]);
  }
  if (attr.batch_groups > 1 || !(is_spread || (to_reverse.empty() && !backwards.empty()))) return std::nullopt;
  // Without a stride, cuDNN's depthwise convolution is twice as fast forwards as it is for a gradient.
  if (!is_spread && attr.feature_groups > 1 && builder.dims(kernel)[attr.kernel_dims.end()[-2]] == 1)
    return std::nullopt;
  op.operands[1] = builder.Reverse(kernel, to_reverse);
  if (attr.feature_groups == 1) {
    std::swap(attr.kernel_dims.back(), attr.kernel_dims.end()[-2]);
  } else {
    const Dims order = std::exchange(attr.kernel_dims, Sequence(op.shape.rank()));
    op.operands[1] = SwapFilterFeatures(builder, builder.Transpose(op.operands[1], order), attr.feature_groups);
  }
  std::swap(attr.input_dims, attr.output_dims);
  attr.kind = ConvolutionKind::kInputGradient;
  op.SetAttributes(std::move(attr));
  return op;
}

// Either reading gives the same values, so this only guesses which is faster.
bool LooksLikeFilterGradient(const ConvolutionAttr& attr, const Dims& pixels, const Dims& positions) {
  if (attr.batch_groups > 1 || attr.input_dims.back() < attr.input_dims.front()) return true;
  if (std::ranges::any_of(attr.window, [](const WindowDim& dim) { return dim.stride > 1; })) return false;
  const int64_t taps = Product(WindowSizes(attr.window));
  return taps > Product(positions) && taps <= Product(pixels);
}

std::optional<Instruction> AsFilterGradient(const Builder& builder, Instruction op) {
  const ConvolutionAttr old = op.attr<ConvolutionAttr>();
  const int64_t rank = std::ssize(old.window);
  const Dims spatial = Sequence(rank, 1);
  const Dims pixels = Pick(builder.dims(op.operands[0]), Pick(old.input_dims, spatial));
  const Dims positions = Pick(op.shape.dims, Pick(old.output_dims, spatial));
  if (old.feature_groups > 1 || !LooksLikeFilterGradient(old, pixels, positions)) return std::nullopt;
  ConvolutionAttr attr{
      .input_dims = old.input_dims,
      .kernel_dims = Join(Pick(old.output_dims, spatial), {old.output_dims.front(), old.output_dims.back()}),
      .output_dims = Pick(old.kernel_dims, Join(Join({rank}, Sequence(rank)), {rank + 1})),
      .feature_groups = old.batch_groups,
      .precision = old.precision,
      .kind = ConvolutionKind::kFilterGradient};
  std::swap(attr.input_dims.front(), attr.input_dims.back());
  for (size_t dim = 0; dim < old.window.size(); ++dim) {
    const WindowDim& was = old.window[dim];
    WindowDim now{.size = positions[dim], .stride = was.window_dilation, .window_dilation = was.stride};
    const int64_t span = (was.size - 1) * was.window_dilation + (now.size - 1) * was.stride + 1;
    if (was.base_dilation > 1 || was.reversed || !SetPadding(now, was.pad_low, span - was.pad_low - pixels[dim]))
      return std::nullopt;
    attr.window.push_back(now);
  }
  op.SetAttributes(std::move(attr));
  return op;
}

// The filter's gradient of a transposed convolution slides the output's gradient, as its window, over the dilated
// input. Sliding the input over that gradient gives the same sums in the opposite order, and is a plain filter's
// gradient.
//   before:  dw = convolution(x, dy), window={size=64 pad=2_1 lhs_dilate=2}
//   after:   r = convolution(dy, x), window={size=32 pad=0_1 rhs_dilate=2}   dw = reverse(r)
std::optional<Value> AsTransposedFilterGradient(Builder& builder, Instruction op) {
  const ConvolutionAttr old = op.attr<ConvolutionAttr>();
  const int64_t rank = std::ssize(old.window);
  const Dims pixels = Pick(builder.dims(op.operands[0]), Pick(old.input_dims, Sequence(rank, 1)));
  const Dims result_dims = Pick(old.output_dims, Sequence(rank, 1));
  ConvolutionAttr attr = old;
  attr.input_dims = Pick(old.kernel_dims, Join(Join({rank + 1}, Sequence(rank)), {rank}));
  attr.kernel_dims = Join(Pick(old.input_dims, Sequence(rank, 1)), {old.input_dims.back(), old.input_dims.front()});
  std::swap(attr.output_dims.front(), attr.output_dims.back());
  bool is_dilated = false;
  for (int64_t dim = 0; dim < rank; ++dim) {
    const WindowDim& was = old.window[dim];
    if (was.reversed || was.window_dilation > 1) return std::nullopt;
    const int64_t low = (op.shape.dims[result_dims[dim]] - 1) * was.stride - was.pad_low;
    const int64_t high = (pixels[dim] - 1) * was.base_dilation + 1 + was.pad_low - was.size;
    attr.window[dim] = {.size = pixels[dim], .stride = was.stride, .pad_low = low, .pad_high = high};
    attr.window[dim].window_dilation = was.base_dilation;
    is_dilated |= was.base_dilation > 1;
  }
  if (!is_dilated || old.feature_groups > 1 || old.batch_groups > 1 ||
      Product(WindowSizes(old.window)) <= Product(Pick(op.shape.dims, result_dims)))
    return std::nullopt;
  std::swap(op.operands[0], op.operands[1]);
  op.SetAttributes(std::move(attr));
  return builder.Reverse(builder.Add(AsFilterGradient(builder, op).value_or(op)), result_dims);
}

}  // namespace

Computation RecognizeConvolutionGradients(const Computation& computation, const PassOptions& options) {
  if (options.sm == 0) return computation;
  return RewriteAndSimplify(computation, [&](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode != Opcode::kConvolution || !LeavesConvolutionsWhole(options, op.type())) return std::nullopt;
    const auto is_empty = [&](Value operand) { return builder.shape(operand).Count() == 0; };
    if (op.attr<ConvolutionAttr>().kind != ConvolutionKind::kForward || op.shape.rank() < 3 || op.shape.rank() > 5 ||
        op.shape.Count() == 0 || std::ranges::any_of(op.operands, is_empty))
      return std::nullopt;
    if (const std::optional<Value> swapped = AsTransposedFilterGradient(builder, op)) return Values{*swapped};
    std::optional<Instruction> gradient = AsInputGradient(builder, op);
    if (!gradient) gradient = AsFilterGradient(builder, op);
    return gradient ? std::optional(Values{builder.Add(*std::move(gradient))}) : std::nullopt;
  });
}

}  // namespace hlofarm::compiler
