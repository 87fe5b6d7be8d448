#include "compiler/passes/split_long_dots.h"

#include <algorithm>
#include <bit>

#include "base/summation.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/dot_algorithm.h"
#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler {
namespace {

// The partial results are at most this many times smaller than the operands.
constexpr int64_t kOperandsOverPartials = 16;
constexpr int64_t kMinPiece = 512;
constexpr int64_t kFewPieces = 32;
// Operands that are narrower than f32 lose more than the sum does, so their dots may be longer.
constexpr int64_t kMaxNarrowTerms = 4 * kMaxDotTerms;

class DotSplitter {
 public:
  DotSplitter(Builder& builder, const Instruction& dot, int sm)
      : builder_(builder),
        attr_(dot.attr<DotAttr>()),
        lhs_(dot.operands[0]),
        rhs_(dot.operands[1]),
        batch_(dot.shape.dims.begin(), dot.shape.dims.end() - 2),
        rank_(std::ssize(batch_)),
        rows_(dot.shape.dims[rank_]),
        columns_(dot.shape.dims.back()),
        terms_(builder.dims(lhs_).back()),
        has_full_precision_(builder.shape(lhs_).type == Type::kF32 &&
                            !UsesTf32(ImpliedAlgorithm(Type::kF32, attr_.precision, sm))) {}

  int64_t max_terms() const { return has_full_precision_ ? kMaxDotTerms : kMaxNarrowTerms; }

  // Returns the whole sum, as f32 or f64.
  Value Split() {
    if (rows_ == 1 && columns_ == 1) return SumOver(Products(), rank_);
    const auto wanted =
        static_cast<int64_t>(std::bit_ceil<uint64_t>(kOperandsOverPartials * std::min(rows_, columns_)));
    const int64_t length = std::clamp(wanted, kMinPiece, max_terms() / 2);
    const int64_t pieces = terms_ / length;
    // Each partial sum may have used up the tolerance, so adding them must lose no more.
    const Type total = has_full_precision_ && pieces > kFewPieces ? Type::kF64 : Type::kF32;
    const Value sums = SumOver(builder_.Convert(PartialSums(0, pieces, length), total), rank_);
    if (terms_ % length == 0) return sums;
    const Value rest = builder_.Convert(PartialSums(pieces * length, 1, terms_ % length), total);
    return builder_.Binary(Opcode::kAdd, sums, builder_.Reshape(rest, builder_.dims(sums)));
  }

 private:
  Value Products() {
    const auto as_vectors = [&](Value x) {
      return builder_.Convert(builder_.Reshape(x, Join(batch_, {terms_})), Type::kF32);
    };
    const Value left = as_vectors(lhs_);
    return builder_.Binary(Opcode::kMultiply, left, as_vectors(rhs_));
  }

  // Returns the sums of the terms from `first` on, as [batch..., pieces, rows, columns].
  Value PartialSums(int64_t first, int64_t pieces, int64_t length) {
    Value left = builder_.SliceInDim(lhs_, rank_ + 1, first, pieces * length);
    left = builder_.Transpose(builder_.Reshape(left, Join(batch_, {rows_, pieces, length})),
                              Join(Sequence(rank_), {rank_ + 1, rank_, rank_ + 2}));
    const Value right = builder_.Reshape(builder_.SliceInDim(rhs_, rank_, first, pieces * length),
                                         Join(batch_, {pieces, length, columns_}));
    return AddMatmul(builder_, left, right, Type::kF32, attr_.precision, attr_.algorithm);
  }

  Value SumOver(Value x, int64_t dim) {
    return builder_.Reduce(Opcode::kAdd, x, builder_.Scalar(builder_.shape(x).type, 0), {dim});
  }

  Builder& builder_;
  const DotAttr& attr_;
  const Value lhs_;
  const Value rhs_;
  const Dims batch_;
  const int64_t rank_;  // The rank of the batch.
  const int64_t rows_;
  const int64_t columns_;
  const int64_t terms_;
  const bool has_full_precision_;
};

}  // namespace

Computation SplitLongDots(const Computation& computation, const PassOptions& options) {
  return RewriteAndSimplify(computation, [&](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode != Opcode::kDot || AccumulatorOf(op.type()) != Type::kF32) return std::nullopt;
    DotSplitter splitter(builder, op, options.sm);
    if (builder.dims(op.operands[0]).back() <= splitter.max_terms()) return std::nullopt;
    return Values{builder.Convert(builder.Reshape(splitter.Split(), op.shape.dims), op.type())};
  });
}

}  // namespace hlofarm::compiler
