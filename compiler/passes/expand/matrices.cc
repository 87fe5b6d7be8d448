#include "compiler/passes/expand/matrices.h"

#include <algorithm>
#include <limits>

namespace hlofarm::compiler::expand {

Expr Resized(Expr a, int64_t rows, int64_t columns) {
  return Pad(a, 0, {.low = {0, 0, 0}, .high = {0, rows - a.dim(kRow), columns - a.dim(kColumn)}});
}

Expr WithWholeBlocks(Expr a) {
  const int64_t diagonal = RoundUp(DiagonalSize(a), kBlock);
  return Resized(a, std::max(a.dim(kRow), diagonal), std::max(a.dim(kColumn), diagonal));
}

Expr Identity(Expr a, int64_t rows, int64_t columns) {
  const Dims dims{a.dim(0), rows, columns};
  return Convert(Eq(a.graph().Iota(Type::kS32, dims, kRow), a.graph().Iota(Type::kS32, dims, kColumn)), a.type());
}

Expr Hermitian(Expr a, bool lower) {
  const Expr whole =
      Select(Compare(lower ? Direction::kGt : Direction::kLt, RowNumbers(a), ColumnNumbers(a)), a, Adjoint(a));
  return IsComplex(a.type()) ? Select(IsOnDiagonal(a), Convert(Real(a), a.type()), whole) : whole;
}

Expr Diagonal(Expr a, int64_t first_row) {
  const int64_t size = a.dim(kRow);
  return Slice(Reshape(a, {a.dim(0), 1, size * size}), {0, 0, first_row * size}, {a.dim(0), 1, size - first_row},
               {1, 1, size + 1});
}

Expr RowsInOrder(Expr a, Expr order) { return Take(a, kRow, Reshape(order, {a.dim(0), a.dim(kRow)}), {0, kRow}); }

Expr ColumnsInOrder(Expr a, Expr order) {
  return Take(a, kColumn, Reshape(order, {a.dim(0), a.dim(kColumn)}), {0, kColumn});
}

Expr ByReal(Opcode opcode, Expr x, Expr real) {
  const Expr re = Binary(opcode, Real(x), real);
  return IsComplex(x.type()) ? Binary(Opcode::kComplex, re, Binary(opcode, Imag(x), real)) : re;
}

Expr SquaredMagnitude(Expr x) {
  return IsComplex(x.type()) ? SquaredMagnitude(Real(x)) + SquaredMagnitude(Imag(x)) : x * x;
}

Expr LargerPart(Expr x) { return IsComplex(x.type()) ? Max(Abs(Real(x)), Abs(Imag(x))) : Abs(x); }

Expr Norms(Expr a, int64_t dim) {
  const Expr largest = ReduceInDim(Opcode::kMaximum, LargerPart(a), 0, dim);
  return largest * Sqrt(Sum(SquaredMagnitude(ByReal(Opcode::kDivide, a, Select(Eq(largest, 0), 1, largest))), dim));
}

Expr PivotSize(Expr x) { return IsComplex(x.type()) ? Abs(Real(x)) + Abs(Imag(x)) : Abs(x); }

Expr Pivot(Expr column, Expr k) {
  const Expr row = RowNumbers(column);
  Expr size = PivotSize(column);
  size = Select((row >= k) & ~IsNan(size), size, 0);
  const Expr is_largest = (row >= k) & Eq(size, ReduceInDim(Opcode::kMaximum, size, 0, kRow));
  return ReduceInDim(Opcode::kMinimum, Select(is_largest, row, column.dim(kRow)), column.dim(kRow), kRow);
}

Expr All(Expr condition) {
  return Reshape(Reduce(Opcode::kAnd, condition, 1, {kRow, kColumn}), {condition.dim(0), 1, 1});
}

Expr Largest(Expr magnitudes) {
  return Reshape(Reduce(Opcode::kMaximum, magnitudes, 0, {kRow, kColumn}), {magnitudes.dim(0), 1, 1});
}

Expr NanUnless(Expr condition, Expr x) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  Tensor nan(Shape{x.type(), {}});
  nan.SetComplex(0, {kNan, kNan});
  return Select(condition, x, x.graph().Constant(std::move(nan)));
}

}  // namespace hlofarm::compiler::expand
