#include "compiler/ir/contractions.h"

#include <algorithm>

#include "compiler/ir/input_gradient.h"
#include "compiler/ir/rewrite.h"

namespace hlofarm::compiler {

ContractionTypes ChooseContractionTypes(Type lhs, Type rhs, Type result) {
  if (!IsFloat(lhs) && !IsFloat(rhs) && !IsFloat(result)) {
    // Integer sums wrap, so the result's width is enough. A pred result asks whether the whole sum is zero.
    const Type type = result == Type::kPred && (lhs != result || rhs != result) ? Type::kS64 : result;
    return {type, type};
  }
  if (lhs == rhs && BitWidth(lhs) == 16 && IsFloat(lhs) && result != Type::kF64) {
    return {lhs, result == lhs ? lhs : Type::kF32};
  }
  const bool fits_f32 = HoldsEveryValueOf(Type::kF32, lhs) && HoldsEveryValueOf(Type::kF32, rhs);
  const Type type = fits_f32 && result != Type::kF64 ? Type::kF32 : Type::kF64;
  return {type, type};
}

Value AddMatmul(Builder& builder, Value lhs, Value rhs, Type result, Precision precision, DotAlgorithm algorithm) {
  const int64_t batch = builder.shape(lhs).rank() - 2;
  // Precision matters only where it can forbid TF32, and stays out of keys elsewhere.
  if (builder.type(lhs) != Type::kF32) precision = Precision::kDefault;
  return builder.Dot(lhs, rhs, {Sequence(batch), Sequence(batch), {batch + 1}, {batch}, precision, algorithm}, result);
}

Value PadExplicitly(Builder& builder, Value input, std::vector<WindowDim>& window) {
  PadAttr padding = PadAttr::None(window.size() + 2);
  for (size_t dim = 0; dim < window.size(); ++dim) {
    WindowDim& spatial = window[dim];
    if (spatial.base_dilation == 1 && spatial.pad_low >= 0 && spatial.pad_high >= 0) continue;
    padding.low[dim + 1] = std::exchange(spatial.pad_low, 0);
    padding.high[dim + 1] = std::exchange(spatial.pad_high, 0);
    padding.interior[dim + 1] = std::exchange(spatial.base_dilation, 1) - 1;
  }
  return builder.Pad(input, builder.ZeroFor(input), std::move(padding));
}

Value SwapFilterFeatures(Builder& builder, Value filter, int64_t groups) {
  const Dims& dims = builder.dims(filter);
  const Dims sizes(dims.begin(), dims.end() - 2);
  const int64_t inputs = dims.end()[-2];
  const int64_t outputs = dims.back() / groups;
  const Value split = builder.Reshape(filter, {Product(sizes), inputs, groups, outputs});
  return builder.Reshape(builder.Transpose(split, {0, 3, 2, 1}), Join(sizes, {outputs, groups * inputs}));
}

bool IsPointwise(const ConvolutionAttr& attr) {
  return std::ranges::all_of(attr.window, [](const WindowDim& dim) {
    return dim.size == 1 && dim.stride == 1 && dim.pad_low == 0 && dim.pad_high == 0;
  });
}

Value ConvolutionAsDot(Builder& builder, const Instruction& convolution) {
  const auto& attr = convolution.attr<ConvolutionAttr>();
  if (attr.kind == ConvolutionKind::kInputGradient)
    return ConvolutionAsDot(builder, InputGradientAsConvolution(builder, convolution));
  const Value input = convolution.operands[0];
  const Value other = convolution.operands[1];
  const auto sizes =
      ConvolutionRoles<Dims>::Of(attr.kind, builder.dims(input), builder.dims(other), convolution.shape.dims);
  const int64_t groups = attr.feature_groups;
  const int64_t inputs = sizes.input.back() / groups;
  const int64_t outputs = sizes.output.back() / groups;
  const int64_t depth = Product(sizes.filter) / sizes.filter.back();
  const int64_t positions = Product(sizes.output) / sizes.output.back();

  // A window that spans the features puts them last, where they are contiguous.
  std::vector<WindowDim> window = Concat({WindowDim{}}, attr.window);
  window.push_back({.size = inputs, .stride = inputs});
  Value patches = IsPointwise(attr) ? input : builder.Windows(input, builder.ZeroFor(input), std::move(window));
  // A filter's gradient sums over the positions.
  const bool is_forward = attr.kind == ConvolutionKind::kForward;
  patches = builder.Transpose(builder.Reshape(patches, {positions, groups, depth}),
                              is_forward ? Dims{1, 0, 2} : Dims{1, 2, 0});
  const Value right =
      builder.Transpose(builder.Reshape(other, {is_forward ? depth : positions, groups, outputs}), {1, 0, 2});
  const Value matmul = AddMatmul(builder, patches, right, convolution.type(), attr.precision);
  return builder.Reshape(builder.Transpose(matmul, {1, 0, 2}), convolution.shape.dims);
}

Computation ConvolutionsToDots(const Computation& computation) {
  return Rewrite(computation, [](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode != Opcode::kConvolution) return std::nullopt;
    return Values{ConvolutionAsDot(builder, op)};
  });
}

Computation WidenContractions(const Computation& computation, bool keep_rhs) {
  return Rewrite(computation, [&](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (!IsContraction(op.opcode) || !IsNarrowFloat(builder.type(op.operands[0]))) return std::nullopt;
    Instruction wide = op;
    wide.shape.type = Type::kF32;
    wide.operands[0] = builder.Convert(op.operands[0], Type::kF32);
    if (!keep_rhs || op.opcode != Opcode::kDot) wide.operands[1] = builder.Convert(op.operands[1], Type::kF32);
    return Values{builder.Convert(builder.Add(std::move(wide)), op.type())};
  });
}

Computation DotsToReductions(const Computation& computation, bool along_sums) {
  return Rewrite(computation, [&](Builder& builder, const Instruction& dot) -> std::optional<Values> {
    if (dot.opcode != Opcode::kDot) return std::nullopt;
    const int64_t batch = dot.shape.rank() - 2;
    const int64_t summed = batch + (along_sums ? 2 : 1);
    Dims terms = dot.shape.dims;
    terms.insert(terms.begin() + summed, builder.dims(dot.operands[0]).back());
    const Type wide = AccumulatorOf(dot.type());
    const auto spread = [&](Value matrices, const Dims& placement) {
      return builder.Broadcast(builder.Convert(matrices, wide), terms, Join(Sequence(batch), placement));
    };
    const Value lhs = spread(dot.operands[0], {batch, summed});
    const Value rhs = spread(dot.operands[1], {summed, batch + (along_sums ? 1 : 2)});
    const Value products = builder.Binary(Opcode::kMultiply, lhs, rhs);
    return Values{
        builder.Convert(builder.Reduce(Opcode::kAdd, products, builder.Scalar(wide, 0), {summed}), dot.type())};
  });
}

}  // namespace hlofarm::compiler
