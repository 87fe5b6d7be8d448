#include "compiler/passes/expand/complex_dots.h"

#include <algorithm>

#include "compiler/passes/small_dots.h"

namespace hlofarm::compiler::expand {
namespace {

// One operand, with the roles of the dimensions before its parts.
struct Side {
  Expr array;
  Dims batch;
  Dims contracting;

  int64_t parts_dim() const { return array.rank() - 1; }
  Dims Free() const { return OtherDims(parts_dim(), Join(batch, contracting)); }
  int64_t SizeOf(const Dims& dims) const { return Product(Pick(array.dims(), dims)); }
  double Elements() const { return static_cast<double>(array.shape().Count()); }

  // Counts the elements that are read and written to put the parts next to these dimensions.
  double CostToJoin(const Dims& dims) const {
    int64_t innermost = parts_dim() - 1;
    while (innermost > 0 && array.dim(innermost) == 1) --innermost;
    return Contains(dims, innermost) ? 0 : 2 * Elements();
  }
};

Expr RealDot(const Instruction& dot, const Side& lhs, const Side& rhs) {
  const auto& attr = dot.attr<DotAttr>();
  return Build(&Builder::Dot, lhs.array, lhs.array.graph().Use(rhs.array),
               DotAttr{lhs.batch, rhs.batch, lhs.contracting, rhs.contracting, attr.precision, attr.algorithm},
               RealType(dot.type()));
}

// Takes the parts of both operands for free dimensions, and then combines the four sums of each result.
Expr CombineAfterwards(const Instruction& dot, const Side& lhs, const Side& rhs) {
  const int64_t rows = lhs.SizeOf(Join(lhs.batch, lhs.Free()));
  const int64_t columns = rhs.SizeOf(rhs.Free());
  const Expr sums = Reshape(RealDot(dot, lhs, rhs), {rows, 2, columns, 2});
  const auto sum = [&](int64_t left, int64_t right) {
    return Reshape(Slice(sums, {0, left, 0, right}, {rows, 1, columns, 1}), {rows, columns, 1});
  };
  return Concatenate({sum(0, 0) - sum(1, 1), sum(0, 1) + sum(1, 0)}, 2);
}

// Contracts the parts of `kept`, with each number of `expanded` written as the matrix {{re, im}, {-im, re}}. The
// result has the batch, the free dimensions of `kept`, those of `expanded`, and the parts.
Expr ExpandBeforehand(const Instruction& dot, Side kept, const Side& expanded) {
  const Dims order = Join(Join(expanded.batch, expanded.contracting), Join(expanded.Free(), {expanded.parts_dim()}));
  const int64_t columns = expanded.SizeOf(expanded.Free());
  const Dims leading = Join(expanded.batch, expanded.contracting);
  const Expr upper = Reshape(Transpose(expanded.array, order), {expanded.SizeOf(leading), 1, columns, 2});
  const Expr lower = Concatenate({-SliceInDim(upper, 3, 1, 1), SliceInDim(upper, 3, 0, 1)}, 3);
  const Dims sizes = Join(Pick(expanded.array.dims(), leading), {2, 2 * columns});
  kept.contracting.push_back(kept.parts_dim());
  const int64_t batch_rank = std::ssize(kept.batch);
  return RealDot(dot, kept,
                 {.array = Reshape(Concatenate({upper, lower}, 1), sizes),
                  .batch = Sequence(batch_rank),
                  .contracting = Sequence(std::ssize(kept.contracting), batch_rank)});
}

}  // namespace

bool SuitsOneRealDot(const Instruction& dot, const Dims& lhs_dims) {
  if (dot.shape.Count() == 0 || Product(lhs_dims) == 0) return false;
  const auto& attr = dot.attr<DotAttr>();
  const int64_t batch = Product(Pick(lhs_dims, attr.lhs_batch));
  const int64_t terms = Product(Pick(lhs_dims, attr.lhs_contracting));
  const int64_t rows = Product(lhs_dims) / (batch * terms);
  return terms > 1 && !HasSmallSides(rows, dot.shape.Count() / (batch * rows), terms);
}

// Chooses the form that moves the fewest elements besides the operands and the result.
Expr OneRealDot(const Instruction& dot, Expr lhs, Expr rhs) {
  const auto& attr = dot.attr<DotAttr>();
  const Side left{lhs, attr.lhs_batch, attr.lhs_contracting};
  const Side right{rhs, attr.rhs_batch, attr.rhs_contracting};
  const Dims sizes = Join(dot.shape.dims, {2});
  const auto results = static_cast<double>(Product(sizes));
  // An array of twice the size is written and read.
  const double to_combine = left.CostToJoin(left.Free()) + right.CostToJoin(right.Free()) + 4 * results;
  const double to_expand_right = left.CostToJoin(left.contracting) + 4 * right.Elements();
  const double to_expand_left = right.CostToJoin(right.contracting) + 4 * left.Elements() + 2 * results;
  if (to_expand_right <= std::min(to_combine, to_expand_left))
    return Reshape(ExpandBeforehand(dot, left, right), sizes);
  if (to_combine <= to_expand_left) return Reshape(CombineAfterwards(dot, left, right), sizes);
  const Dims swapped{left.SizeOf(left.batch), right.SizeOf(right.Free()), left.SizeOf(left.Free()), 2};
  return Reshape(Transpose(Reshape(ExpandBeforehand(dot, right, left), swapped), {0, 2, 1, 3}), sizes);
}

}  // namespace hlofarm::compiler::expand
