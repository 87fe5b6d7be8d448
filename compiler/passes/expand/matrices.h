// What the expansions of linear algebra share. A batch of matrices is an array [batch, rows, columns], and a batch of
// vectors is [batch, 1, count] unless a comment says otherwise.
#pragma once

#include "compiler/passes/expand/expansions.h"

namespace hlofarm::compiler::expand {

inline constexpr int64_t kRow = 1;
inline constexpr int64_t kColumn = 2;
// A factorisation with a longer diagonal than kMaxUnblocked works on kBlock columns at a time.
inline constexpr int64_t kBlock = 32;
inline constexpr int64_t kMaxUnblocked = 2 * kBlock;

inline int64_t DiagonalSize(Expr a) { return std::min(a.dim(kRow), a.dim(kColumn)); }
inline Expr RowNumbers(Expr a) { return a.graph().Iota(Type::kS32, {1, a.dim(kRow), 1}, kRow); }
inline Expr ColumnNumbers(Expr a) { return a.graph().Iota(Type::kS32, {1, 1, a.dim(kColumn)}, kColumn); }
inline Expr IsOnDiagonal(Expr a) { return Eq(RowNumbers(a), ColumnNumbers(a)); }
inline Expr Rows(Expr a, Expr first, int64_t count = 1) { return DynamicSliceInDim(a, kRow, first, count); }
inline Expr Columns(Expr a, Expr first, int64_t count = 1) { return DynamicSliceInDim(a, kColumn, first, count); }
inline Expr Transposed(Expr a) { return Transpose(a, {0, kColumn, kRow}); }
inline Expr Adjoint(Expr a) { return Conjugate(Transposed(a)); }
inline Expr Sum(Expr a, int64_t dim) { return ReduceInDim(Opcode::kAdd, a, 0, dim); }
inline Expr MatMul(Expr a, Expr b) { return Dot(a, b, {{0}, {0}, {kColumn}, {kRow}}, a.type()); }
// Returns `numbers` with i and j in each other's places.
inline Expr Exchanged(Expr numbers, Expr i, Expr j) {
  return Select(Eq(numbers, i), j, Select(Eq(numbers, j), i, numbers));
}

// matrices.cc
// Cuts the matrix to this size, or fills it with zeros.
Expr Resized(Expr a, int64_t rows, int64_t columns);
// Zero rows and columns make the diagonal a whole number of blocks, and change neither LU nor QR of the rest.
Expr WithWholeBlocks(Expr a);
// Returns a batch like `a` of identity matrices of this size.
Expr Identity(Expr a, int64_t rows, int64_t columns);
// Returns the Hermitian matrix that has one triangle of `a`.
Expr Hermitian(Expr a, bool lower);
// Returns the diagonal that starts in row `first_row` of a square matrix.
Expr Diagonal(Expr a, int64_t first_row = 0);
// `order` is a row or a column for each matrix.
Expr RowsInOrder(Expr a, Expr order);
Expr ColumnsInOrder(Expr a, Expr order);
// Multiplies or divides by real numbers, part by part.
Expr ByReal(Opcode opcode, Expr x, Expr real);
Expr SquaredMagnitude(Expr x);
// Returns the greater magnitude of the two parts, which cannot overflow.
Expr LargerPart(Expr x);
// Returns the Euclidean norms along a dimension, without overflow or underflow on the way.
Expr Norms(Expr a, int64_t dim);
// Returns the magnitude by which LAPACK chooses pivots.
Expr PivotSize(Expr x);
// Returns the first row from k on that has the largest entry of a column.
Expr Pivot(Expr column, Expr k);
// These two give one element for each matrix.
Expr All(Expr condition);
Expr Largest(Expr magnitudes);
Expr NanUnless(Expr condition, Expr x);

// linear_algebra.cc
Expr TridiagonalSolve(Expr below, Expr diagonal, Expr above, Expr b);

// reflectors.cc
Expr ApplyReflectors(const ReflectorsAttr& attr, Expr reflectors, Expr taus, Expr c);
Exprs Hessenberg(Expr a);
Exprs PivotedQr(Expr a, Expr leads);
Exprs Tridiagonal(const TriangleAttr& attr, Expr a);

// jacobi.cc
Exprs Eigh(const TriangleAttr& attr, Expr a);
Exprs Svd(const SvdAttr& attr, Expr a);

}  // namespace hlofarm::compiler::expand
