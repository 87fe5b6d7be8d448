// Emits the loops over a kernel's small working matrices: copies, transposes and products.
#pragma once

#include <functional>

#include "backends/llvm/code_builder.h"
#include "backends/llvm/cpu/architecture.h"

namespace hlofarm::backends::cpu_attention {

// No row or key has a larger number.
inline constexpr int64_t kMaxLine = 1 << 30;

// The indices from `begin` to below `end`.
struct Span {
  Index begin;
  Index end;
};

// Returns an index for a number of a row or a key that only the running kernel knows.
inline Index Line(CodeBuilder& code, llvm::Value* value) { return code.Variable(value, {0, 2 * kMaxLine}); }
Index Clamp(CodeBuilder& code, const Index& index, int64_t low, int64_t high);
inline Index DivideUp(CodeBuilder& code, const Index& index, int64_t divisor) {
  return code.algebra.Divide(index + (divisor - 1), divisor).quotient;
}
inline llvm::Value* HasAny(CodeBuilder& code, const Span& span) {
  llvm::Value* begin = code.Emit(span.begin);
  return code.ir.CreateICmpSLT(begin, code.Emit(span.end));
}

// These emit loops over a span, which must not be empty.
void Each(CodeBuilder& code, const Span& span, const std::function<void(const Index&)>& body);
LanesList Fold(CodeBuilder& code, const Span& span, const LanesList& initial,
               const std::function<LanesList(const Index&, const LanesList&)>& body);
// Returns the shortest part of such a span outside which `holds` gives false. That part may be empty.
Span FindSpan(CodeBuilder& code, const Span& span, const std::function<llvm::Value*(const Index&)>& holds);

// A handle on a matrix in memory. No access is checked. The builder must outlive it.
class Matrix {
 public:
  Matrix(CodeBuilder& code, llvm::Value* address, Type type, int64_t row_stride)
      : code_(&code), address_(address), type_(type), row_stride_(row_stride) {}
  // The builder must be in its first block. Both sizes are rounded up to whole vectors.
  static Matrix OnStack(CodeBuilder& code, int64_t rows, int64_t columns, Type type = Type::kF32);

  CodeBuilder& code() const { return *code_; }
  Type type() const { return type_; }
  llvm::Value* Address(const Index& row, const Index& column) const;

  // Returns the part that starts at an element.
  Matrix From(const Index& row, const Index& column) const;
  Matrix Transposed() const;

  // Elements are loaded in their stored form. A vector lies along a row, and has the builder's lanes by default.
  llvm::Value* At(const Index& row, const Index& column) const;
  Lanes Load(const Index& row, const Index& column, int lanes = 0) const;
  // These take a scalar or a vector, and convert between f32 and f64.
  void Store(const Index& row, const Index& column, Lanes value) const;
  void Add(const Index& row, const Index& column, Lanes value) const;
  void Scale(const Index& row, const Index& column, Lanes factor) const;
  // Zeroes whole vectors of these rows.
  void Clear(const Span& rows, int64_t columns) const;

 private:
  Lanes Converted(Lanes value) const;
  void Update(llvm::Instruction::BinaryOps operation, const Index& row, const Index& column, Lanes value) const;

  CodeBuilder* code_;
  llvm::Value* address_;
  Type type_;
  int64_t row_stride_;
  int64_t column_stride_ = 1;
};

// Copies whole squares of `side` elements, so it may reach past the rows and the columns of `from`.
void Transpose(const Matrix& from, const Index& rows, const Index& columns, int side, const Matrix& to);

// A product of two matrices of f32, with the lanes along the rows of the right one.
struct MatrixProduct {
  Matrix left;
  Matrix right;
  // If the number of rows is not a constant, the last tile is whole and may reach past them.
  Span rows;
  Span terms;
  int64_t tile_rows = 1;
  int64_t vectors = 1;                               // The width of the tile, and of the product.
  std::function<void(const Index& term)> each_term;  // It may be empty.
};

// Gives `take` each vector of the product.
void Multiply(const MatrixProduct& product, const CpuTraits& cpu,
              const std::function<void(const Index& row, int64_t vector, Lanes sums)>& take);

}  // namespace hlofarm::backends::cpu_attention
