#include "backends/llvm/channel_convolutions.h"

#include <algorithm>

#include "compiler/fusion/fusion.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/input_gradient.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/passes.h"

namespace hlofarm::backends {
namespace {

using compiler::ConvolutionAttr;
using enum compiler::ConvolutionKind;

constexpr int64_t kMinGroups = 4;
// With fewer groups, the lanes read elements that are this far apart at most.
constexpr int64_t kMaxFeatures = 4;
// With fewer outputs, a GPU's threads must share each sum, which these loops do not do.
constexpr int64_t kOutputsToFillGpu = 1 << 15;
// The first stage of a filter's gradient stores about this many totals at most.
constexpr int64_t kMaxPartialTotals = 1 << 22;
// SplitReductions takes up to this many terms for each total.
constexpr int64_t kTermsInStage = 128;

// Returns the windows of a convolution's input in the type of its sums. `order` arranges their dimensions, which are
// the batch, the positions, the groups, and then those of a window. It must put the groups last, where each is repeated
// for its outputs.
Value WindowsForOutputs(compiler::Builder& builder, const Instruction& convolution, const Dims& order) {
  const auto& attr = convolution.attr<ConvolutionAttr>();
  const Value input = convolution.operands[0];
  const int64_t features = builder.dims(input).back() / attr.feature_groups;
  std::vector<compiler::WindowDim> window = Concat({compiler::WindowDim{}}, attr.window);
  window.push_back({.size = features, .stride = features});
  Value windows = builder.Transpose(builder.Windows(input, builder.ZeroFor(input), std::move(window)), order);
  windows = builder.Convert(windows, compiler::AccumulatorOf(convolution.type()));
  const int64_t outputs = convolution.shape.dims.back();
  if (outputs == attr.feature_groups) return windows;
  const Dims& sizes = builder.dims(windows);
  const int64_t rank = std::ssize(sizes);
  const Value repeated = builder.Broadcast(windows, Join(sizes, {outputs / attr.feature_groups}), Sequence(rank));
  return builder.Reshape(repeated, compiler::WithDim(sizes, rank - 1, outputs));
}

// Multiplies the windows by `other`, whose last dimension is the outputs and whose others start at `first_dim`.
Value Products(compiler::Builder& builder, Value windows, Value other, int64_t first_dim) {
  const Shape& shape = builder.shape(windows);
  const Dims placement = Join(Sequence(builder.shape(other).rank() - 1, first_dim), {shape.rank() - 1});
  return builder.Binary(Opcode::kMultiply, windows,
                        builder.Broadcast(builder.Convert(other, shape.type), shape.dims, placement));
}

// The terms of a window come first, and then the result's dimensions.
Value SumOverWindows(compiler::Builder& builder, const Instruction& convolution) {
  const int64_t rank = convolution.shape.rank();
  const Value windows = WindowsForOutputs(builder, convolution, Join(Sequence(rank, rank), Sequence(rank)));
  const Value products = Products(builder, windows, convolution.operands[1], 1);
  return builder.Reduce(Opcode::kAdd, products, builder.ZeroFor(products), Sequence(rank));
}

// Takes terms as [positions, results]. If the usual stages would store too many totals, it sums longer runs first.
Value WithFewPositions(compiler::Builder& builder, Value terms) {
  const int64_t positions = builder.dims(terms)[0];
  const int64_t results = builder.dims(terms)[1];
  const int64_t length = CeilDiv(positions, CeilDiv(kMaxPartialTotals, results));
  if (length <= kTermsInStage) return terms;
  compiler::PadAttr padding = compiler::PadAttr::None(2);
  padding.high[0] = RoundUp(positions, length) - positions;
  const Value zero = builder.ZeroFor(terms);
  const Value padded = builder.Pad(terms, zero, std::move(padding));
  return builder.Reduce(Opcode::kAdd, builder.Reshape(padded, {CeilDiv(positions, length), length, results}), zero,
                        {1});
}

// The positions come first, so that the threads for a filter's elements read the same few pixels.
Value SumOverPositions(compiler::Builder& builder, const Instruction& gradient) {
  const int64_t rank = gradient.shape.rank();
  const Dims positions = Sequence(rank - 1);
  const Value windows = WindowsForOutputs(builder, gradient, Join(Join(positions, Sequence(rank, rank)), {rank - 1}));
  const Value products = Products(builder, windows, gradient.operands[1], 0);
  const int64_t results = gradient.shape.Count();
  const Value rows =
      WithFewPositions(builder, builder.Reshape(products, {builder.shape(products).Count() / results, results}));
  compiler::Builder alone;
  const Value terms = alone.Parameter(builder.shape(rows));
  const Computation sum = alone.Finish(alone.Reduce(Opcode::kAdd, terms, alone.ZeroFor(terms), {0}));
  const Values totals = builder.Inline(SplitReductions(sum, {.massively_parallel = true}), Values{rows});
  return builder.Reshape(totals[0], gradient.shape.dims);
}

Value SumsOf(compiler::Builder& builder, const Instruction& convolution) {
  const compiler::ConvolutionKind kind = convolution.attr<ConvolutionAttr>().kind;
  if (kind == kFilterGradient) return SumOverPositions(builder, convolution);
  return SumOverWindows(builder, kind == kForward ? convolution : InputGradientAsConvolution(builder, convolution));
}

compiler::ConvolutionRoles<Shape> ArraysOf(const Computation& computation, const Instruction& convolution) {
  return compiler::ConvolutionRoles<Shape>::Of(convolution.attr<ConvolutionAttr>().kind,
                                               computation.shape(convolution.operands[0]),
                                               computation.shape(convolution.operands[1]), convolution.shape);
}

bool IsChannelConvolution(const Computation& computation, const Instruction& op) {
  if (op.opcode != Opcode::kConvolution) return false;
  const auto& attr = op.attr<ConvolutionAttr>();
  if (attr.kind != kForward || op.shape.dims.back() != attr.feature_groups) return false;
  return attr.feature_groups >= kMinGroups || HasFewFeatures(computation, op);
}

}  // namespace

bool HasFewFeatures(const Computation& computation, const Instruction& op) {
  if (op.opcode != Opcode::kConvolution) return false;
  const compiler::ConvolutionRoles<Shape> arrays = ArraysOf(computation, op);
  return std::max(arrays.input.dims.back(), arrays.output.dims.back()) <= kMaxFeatures;
}

bool HasOnlyChannelConvolutions(const Computation& computation) {
  return std::ranges::all_of(computation.instructions, [&](const Instruction& op) {
    return !compiler::IsContraction(op.opcode) || IsChannelConvolution(computation, op);
  });
}

bool ChannelLoopsFillGpu(const Computation& computation) {
  const bool suits = std::ranges::all_of(computation.instructions, [&](const Instruction& op) {
    return !compiler::IsContraction(op.opcode) || IsChannelConvolution(computation, op) ||
           HasFewFeatures(computation, op);
  });
  return suits && ArraysOf(computation, *FindContraction(computation)).output.Count() >= kOutputsToFillGpu;
}

Computation ChannelConvolutionsToReductions(const Computation& computation) {
  return Rewrite(computation, [&](compiler::Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode != Opcode::kConvolution) return std::nullopt;
    return Values{builder.Convert(SumsOf(builder, op), op.type())};
  });
}

}  // namespace hlofarm::backends
