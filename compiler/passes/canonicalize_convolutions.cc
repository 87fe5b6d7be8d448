#include <algorithm>

#include "base/summation.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/dot_algorithm.h"
#include "compiler/ir/matrices.h"
#include "compiler/ir/shape_rules.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler {
namespace {

// A convolution whose windows hold more elements than this, for each batch member and feature, does not become a dot.
constexpr int64_t kMaxStoredWindows = int64_t{1} << 22;
// The dot of a filter's gradient stores each element once for each result, which two long signals cannot afford.
constexpr int64_t kMaxCopies = 256;

// Rearranges [groups * batch, spatial..., features] as [batch, spatial..., groups * features].
Value BatchGroupsToFeatures(Builder& builder, Value input, int64_t groups) {
  Dims sizes = builder.dims(input);
  const int64_t features = sizes.back();
  const Value split = builder.Reshape(input, {groups, Product(sizes) / (groups * features), features});
  sizes.front() /= groups;
  sizes.back() *= groups;
  return builder.Reshape(builder.Transpose(split, {1, 0, 2}), sizes);
}

// At full precision, only a dot takes the long sums of a filter's gradient in blocks.
bool IsLongExactGradient(const Builder& builder, const Instruction& convolution, const PassOptions& options) {
  const auto& attr = convolution.attr<ConvolutionAttr>();
  const Shape& gradient = builder.shape(convolution.operands[1]);
  const Dims& filter = convolution.shape.dims;
  return attr.kind == ConvolutionKind::kFilterGradient &&
         Product(std::span(filter).first(attr.window.size())) <= kMaxCopies && gradient.type == Type::kF32 &&
         !UsesTf32(ImpliedAlgorithm(gradient.type, attr.precision, options.sm)) &&
         gradient.Count() / gradient.dims.back() > kMaxRunningSum;
}

// Whether the convolution is better done as a dot. That holds where laying out the windows copies no element twice, and
// for the gradient of a filter, whose window is as large as an image and whose result is as small as a filter.
bool IsBetterAsDot(const Builder& builder, const Instruction& convolution, const PassOptions& options) {
  const auto& attr = convolution.attr<ConvolutionAttr>();
  if (attr.window.empty() || attr.window.size() > 3) return true;
  if (LeavesConvolutionsWhole(options, convolution.type())) return IsLongExactGradient(builder, convolution, options);
  if (attr.kind != ConvolutionKind::kForward) return true;
  if (attr.feature_groups > 1) return false;
  const int64_t taps = Product(WindowSizes(attr.window));
  const int64_t positions = Product(std::span(convolution.shape.dims).subspan(1, attr.window.size()));
  const bool overlaps = std::ranges::any_of(attr.window, [](const WindowDim& dim) { return dim.size > dim.stride; });
  if (!overlaps || !HasLargerWindowThanResult(convolution)) return !overlaps;
  // A CPU's matmul kernel reads the windows in place, so they are stored only if that costs little.
  if (options.sm == 0) return positions == 1 || taps * builder.dims(convolution.operands[0]).back() <= kMaxRunningSum;
  return positions <= kMaxCopies || taps <= kMaxStoredWindows / positions;
}

Value Canonicalize(Builder& builder, const Instruction& original, const PassOptions& options);

// Writes a channels-last convolution as a sum of ones without the first spatial dimension, whose positions join the
// batch.
Value SumOverFirstSpatialDim(Builder& builder, Value input, Value filter, ConvolutionAttr attr, const Shape& result,
                             const PassOptions& options) {
  const WindowDim first = attr.window.front();
  attr.window.erase(attr.window.begin());
  attr.input_dims = attr.kernel_dims = attr.output_dims = Sequence(result.rank() - 1);
  PadAttr padding = PadAttr::None(result.rank());
  padding.low[1] = first.pad_low;
  padding.high[1] = first.pad_high;
  input = builder.Pad(input, builder.ZeroFor(input), std::move(padding));
  const Dims sizes = WithDim(builder.dims(input), 1, result.dims[1]);
  const auto merged = [](Dims dims) {
    dims[1] *= dims[0];
    dims.erase(dims.begin());
    return dims;
  };
  Value sum = kNoValue;
  for (int64_t tap = 0; tap < first.size; ++tap) {
    const Dims starts = WithDim(Dims(result.rank(), 0), 1, tap * first.window_dilation);
    const Value weights = builder.SliceInDim(filter, 0, tap, 1);
    const Value rows = builder.Reshape(builder.Slice(input, starts, sizes, {1, first.stride}), merged(sizes));
    const Values operands{rows, builder.Reshape(weights, merged(builder.dims(weights)))};
    const Instruction part{Opcode::kConvolution, {result.type, merged(result.dims)}, operands, ShareAttributes(attr)};
    const Value term = Canonicalize(builder, part, options);
    sum = sum == kNoValue ? term : builder.Binary(Opcode::kAdd, sum, term);
  }
  return builder.Reshape(sum, result.dims);
}

Value Canonicalize(Builder& builder, const Instruction& original, const PassOptions& options) {
  ConvolutionAttr attr = original.attr<ConvolutionAttr>();
  const ContractionTypes types =
      ChooseContractionTypes(builder.type(original.operands[0]), builder.type(original.operands[1]), original.type());
  const auto [left_order, right_order, output_order] = LabelsInOrder(attr);
  Value input = builder.Transpose(builder.Convert(original.operands[0], types.operands), left_order);
  Value filter = builder.Transpose(builder.Convert(original.operands[1], types.operands), right_order);
  if (attr.batch_groups > 1) {
    input = BatchGroupsToFeatures(builder, input, attr.batch_groups);
    attr.feature_groups = std::exchange(attr.batch_groups, 1);
  }
  Dims reversed;
  for (int64_t dim = 0; dim < std::ssize(attr.window); ++dim) {
    if (std::exchange(attr.window[dim].reversed, false)) reversed.push_back(dim);
  }
  filter = builder.Reverse(filter, reversed);
  input = PadExplicitly(builder, input, attr.window);
  if (options.highest_precision) attr.precision = Precision::kHighest;
  // No back end takes more than three spatial dimensions, other than as a dot.
  const Shape sums{AccumulatorOf(types.result), Pick(original.shape.dims, output_order)};
  const Dims windows = Join(WindowSizes(attr.window), Dims(sums.dims.begin() + 1, sums.dims.end() - 1));
  if (attr.window.size() > 3 && attr.kind == ConvolutionKind::kForward && !IsWithinLimit(windows, kMaxStoredWindows)) {
    const Value sum = SumOverFirstSpatialDim(builder, input, filter, attr, sums, options);
    return builder.Transpose(builder.Convert(sum, original.type()), InversePermutation(output_order));
  }

  attr.input_dims = attr.kernel_dims = attr.output_dims = Sequence(original.shape.rank());
  Instruction convolution{Opcode::kConvolution, sums.WithType(types.result), {input, filter}, ShareAttributes(attr)};
  const Value output = IsBetterAsDot(builder, convolution, options) ? ConvolutionAsDot(builder, convolution)
                                                                    : builder.Add(std::move(convolution));
  return builder.Transpose(builder.Convert(output, original.type()), InversePermutation(output_order));
}

Value WithEvenPadding(Builder& builder, Instruction op) {
  ConvolutionAttr attr = op.attr<ConvolutionAttr>();
  const Dims sizes = op.shape.dims;
  const bool gives_input = attr.kind == ConvolutionKind::kInputGradient;
  const Dims input = gives_input ? sizes : builder.dims(op.operands[0]);
  PadAttr extra = PadAttr::None(sizes.size());
  for (size_t dim = 0; dim < attr.window.size(); ++dim) {
    WindowDim& spatial = attr.window[dim];
    WindowDim even = spatial;
    even.pad_high = even.pad_low;
    // With a stride, the last window may not reach the padding in which the two differ.
    if (even.Positions(input[dim + 1]) == spatial.Positions(input[dim + 1])) spatial = even;
    const int64_t shared = std::min(spatial.pad_low, spatial.pad_high);
    extra.low[dim + 1] = std::exchange(spatial.pad_low, shared) - shared;
    extra.high[dim + 1] = std::exchange(spatial.pad_high, shared) - shared;
    if (gives_input) op.shape.dims[dim + 1] += extra.low[dim + 1] + extra.high[dim + 1];
  }
  op.SetAttributes(std::move(attr));
  if (gives_input) return builder.Slice(builder.Add(std::move(op)), extra.low, sizes);
  op.operands[0] = builder.Pad(op.operands[0], builder.ZeroFor(op.operands[0]), std::move(extra));
  return builder.Add(std::move(op));
}

}  // namespace

Computation CanonicalizeConvolutions(const Computation& computation, const PassOptions& options) {
  return RewriteAndSimplify(computation, [&](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode != Opcode::kConvolution) return std::nullopt;
    const auto is_empty = [&](Value operand) { return builder.shape(operand).Count() == 0; };
    if (op.shape.Count() == 0 || std::ranges::any_of(op.operands, is_empty)) return std::nullopt;
    return Values{Canonicalize(builder, op, options)};
  });
}

Computation LegalizeConvolutionPadding(const Computation& computation, const PassOptions& options) {
  if (options.sm == 0) return computation;
  return RewriteAndSimplify(computation, [&](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode != Opcode::kConvolution || !LeavesConvolutionsWhole(options, op.type())) return std::nullopt;
    return Values{WithEvenPadding(builder, op)};
  });
}

}  // namespace hlofarm::compiler
