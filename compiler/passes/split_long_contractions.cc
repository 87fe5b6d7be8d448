// Cuts the long sums of dots and convolutions into shorter ones.
#include <algorithm>
#include <bit>

#include "base/summation.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/dot_algorithm.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// The partial results are at most this many times smaller than the operands.
constexpr int64_t kOperandsOverPartials = 16;
constexpr int64_t kMinPiece = 512;
constexpr int64_t kFewPieces = 32;
// Operands that are narrower than f32 lose more than the sum does, so their dots may be longer. Dots of f64 and of
// integers are cut at this length too, but only to occupy more threads.
constexpr int64_t kMaxNarrowTerms = 4 * kMaxDotTerms;
// Libraries are fastest where the features are a multiple of this.
constexpr int64_t kFeatureMultiple = 16;

Value SumOver(Builder& builder, Value x, int64_t dim) { return builder.Reduce(kAdd, x, builder.ZeroFor(x), {dim}); }

// Returns the whole sum, in the type that the dot accumulates in or as f64.
Value SumInPieces(Builder& builder, const Instruction& dot, int64_t max_terms, bool has_full_precision) {
  const auto& attr = dot.attr<DotAttr>();
  const Dims batch(dot.shape.dims.begin(), dot.shape.dims.end() - 2);
  const int64_t rank = std::ssize(batch);
  const int64_t rows = dot.shape.dims[rank];
  const int64_t columns = dot.shape.dims.back();
  const int64_t terms = builder.dims(dot.operands[0]).back();
  const Type wide = AccumulatorOf(dot.type());
  if (rows == 1 && columns == 1) {
    const Value left = builder.Convert(builder.Reshape(dot.operands[0], Join(batch, {terms})), wide);
    const Value right = builder.Convert(builder.Reshape(dot.operands[1], Join(batch, {terms})), wide);
    return SumOver(builder, builder.Binary(kMultiply, left, right), rank);
  }
  // Returns the sums of the terms from `first` on, as [batch..., pieces, rows, columns].
  const auto partial_sums = [&](int64_t first, int64_t pieces, int64_t length) {
    Value left = builder.SliceInDim(dot.operands[0], rank + 1, first, pieces * length);
    left = builder.Transpose(builder.Reshape(left, Join(batch, {rows, pieces, length})),
                             Join(Sequence(rank), {rank + 1, rank, rank + 2}));
    const Value right = builder.Reshape(builder.SliceInDim(dot.operands[1], rank, first, pieces * length),
                                        Join(batch, {pieces, length, columns}));
    return AddMatmul(builder, left, right, wide, attr.precision, attr.algorithm);
  };
  const auto wanted = static_cast<int64_t>(std::bit_ceil<uint64_t>(kOperandsOverPartials * std::min(rows, columns)));
  const int64_t length = std::clamp(wanted, kMinPiece, max_terms / 2);
  const int64_t pieces = terms / length;
  // Each partial sum may have used up the tolerance, so adding them must lose no more.
  const Type total = has_full_precision && pieces > kFewPieces ? Type::kF64 : wide;
  const Value sums = SumOver(builder, builder.Convert(partial_sums(0, pieces, length), total), rank);
  if (terms % length == 0) return sums;
  const Value rest = builder.Convert(partial_sums(pieces * length, 1, terms % length), total);
  return builder.Binary(kAdd, sums, builder.Reshape(rest, builder.dims(sums)));
}

// Takes `count` of each group's features, from `first` on. The features are the last dimension.
Value SliceEachGroup(Builder& builder, Value x, int64_t groups, int64_t first, int64_t count) {
  const Dims& dims = builder.dims(x);
  const int64_t features = dims.back() / groups;
  const Value part = builder.SliceInDim(builder.Reshape(x, {Product(dims) / features, features}), 1, first, count);
  return builder.Reshape(part, WithDim(dims, std::ssize(dims) - 1, groups * count));
}

}  // namespace

Computation SplitLongDots(const Computation& computation, const PassOptions& options) {
  return RewriteAndSimplify(computation, [&](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode != kDot) return std::nullopt;
    const bool has_full_precision = builder.type(op.operands[0]) == Type::kF32 &&
                                    !UsesTf32(ImpliedAlgorithm(Type::kF32, op.attr<DotAttr>().precision, options.sm));
    const int64_t max_terms = has_full_precision ? kMaxDotTerms : kMaxNarrowTerms;
    if (builder.dims(op.operands[0]).back() <= max_terms) return std::nullopt;
    const Value sum = SumInPieces(builder, op, max_terms, has_full_precision);
    return Values{builder.Convert(builder.Reshape(sum, op.shape.dims), op.type())};
  });
}

bool HasShortSumsOnceSplit(const Computation& computation, const Instruction& convolution) {
  const auto& attr = convolution.attr<ConvolutionAttr>();
  if (attr.kind != ConvolutionKind::kFilterGradient) return Product(WindowSizes(attr.window)) <= kMaxRunningSum;
  const Shape& gradient = computation.shape(convolution.operands[1]);
  return gradient.Count() / gradient.dims.back() <= kMaxRunningSum;
}

Computation SplitLongConvolutions(const Computation& computation,
                                  const std::function<bool(const Instruction&)>& applies) {
  return Rewrite(computation, [&](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode != kConvolution || !applies(op)) return std::nullopt;
    const auto& attr = op.attr<ConvolutionAttr>();
    const int64_t features = builder.dims(op.operands[0]).back() / attr.feature_groups;
    const int64_t max_features = kMaxRunningSum / Product(WindowSizes(attr.window));
    if (attr.kind == ConvolutionKind::kFilterGradient || max_features == 0 || features <= max_features)
      return std::nullopt;
    const int64_t multiple = max_features >= kFeatureMultiple ? kFeatureMultiple : 1;
    const int64_t step = RoundUp(CeilDiv(features, CeilDiv(features, max_features / multiple * multiple)), multiple);
    // The pieces are added in a tree, since there may be hundreds.
    const std::function<Value(int64_t, int64_t)> sum = [&](int64_t first, int64_t count) {
      if (count > step) {
        const int64_t half = CeilDiv(count, step) / 2 * step;
        const Value left = sum(first, half);
        return builder.Binary(kAdd, left, sum(first + half, count - half));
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
