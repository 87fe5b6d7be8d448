#include "backends/cpu_attention/matrix.h"

#include <algorithm>

#include "backends/llvm/conversions.h"
#include "backends/llvm/cpu/prefetch.h"
#include "backends/llvm/cpu/registers.h"

namespace hlofarm::backends::cpu_attention {
namespace {

// Returns the sums of the product's rows from `first` on, row by row.
LanesList MultiplyTile(const MatrixProduct& product, const CpuTraits& cpu, const Index& first, int64_t rows) {
  CodeBuilder& code = product.left.code();
  llvm::Type* vector = llvm::FixedVectorType::get(code.ir.getFloatTy(), code.lanes());
  const Matrix tile = product.left.From(first, 0);
  const auto add_term = [&](const Index& term, LanesList sums) {
    if (product.each_term) product.each_term(term);
    const Matrix left = tile.From(0, term);
    const Matrix right = product.right.From(term, 0);
    LanesList factors;
    for (int64_t v = 0; v < product.vectors; ++v) factors.push_back(right.Load(0, v * code.lanes()));
    for (int64_t row = 0; row < rows; ++row) {
      Lanes number = code.Splat(left.At(row, 0));
      for (int64_t v = 0; v < product.vectors; ++v) {
        Lanes& sum = sums[row * product.vectors + v];
        sum = code.ir.CreateIntrinsic(llvm::Intrinsic::fmuladd, {vector}, {number, factors[v], sum});
      }
    }
    return sums;
  };
  FreeVectorRegisters(code, cpu);
  return Fold(code, product.terms, LanesList(rows * product.vectors, llvm::Constant::getNullValue(vector)), add_term);
}

}  // namespace

Index Clamp(CodeBuilder& code, const Index& index, int64_t low, int64_t high) {
  const compiler::Range range = code.algebra.RangeOf(index);
  if (range.low >= low && range.high <= high) return index;
  llvm::Value* value = code.Emit(index);
  if (range.low < low) value = code.ir.CreateBinaryIntrinsic(llvm::Intrinsic::smax, value, code.IndexConstant(low));
  if (range.high > high) value = code.AtMost(value, high);
  return code.Variable(value, {std::clamp(range.low, low, high), std::clamp(range.high, low, high)});
}

LanesList Fold(CodeBuilder& code, const Span& span, const LanesList& initial,
               const std::function<LanesList(const Index&, const LanesList&)>& body) {
  const compiler::Range range{code.algebra.RangeOf(span.begin).low, code.algebra.RangeOf(span.end).high - 1};
  llvm::Value* begin = code.Emit(span.begin);
  return code.Loop(begin, code.Emit(span.end), initial, [&](llvm::Value* counter, const LanesList& carried) {
    return body(code.Variable(counter, range), carried);
  });
}

void Each(CodeBuilder& code, const Span& span, const std::function<void(const Index&)>& body) {
  Fold(code, span, {}, [&](const Index& index, const LanesList&) {
    body(index);
    return LanesList{};
  });
}

Span FindSpan(CodeBuilder& code, const Span& span, const std::function<llvm::Value*(const Index&)>& holds) {
  const LanesList none{code.IndexConstant(kMaxLine), code.IndexConstant(0)};
  const LanesList found = Fold(code, span, none, [&](const Index& index, const LanesList& so_far) {
    llvm::Value* is_found = holds(index);
    llvm::Value* begin = code.ir.CreateBinaryIntrinsic(llvm::Intrinsic::smin, so_far[0], code.Emit(index));
    return LanesList{code.Select(is_found, begin, so_far[0]), code.Select(is_found, code.Emit(index + 1), so_far[1])};
  });
  return {Line(code, found[0]), Line(code, found[1])};
}

Matrix Matrix::OnStack(CodeBuilder& code, int64_t rows, int64_t columns, Type type) {
  // With an odd number of cache lines in a row, a column spreads over all the sets of a cache.
  const int64_t row_bytes = (CeilDiv(RoundUp(columns, code.lanes()) * ByteWidth(type), kCacheLine) | 1) * kCacheLine;
  llvm::AllocaInst* memory =
      code.ir.CreateAlloca(llvm::ArrayType::get(code.ir.getInt8Ty(), RoundUp(rows, code.lanes()) * row_bytes));
  memory->setAlignment(llvm::Align(kCacheLine));
  return {code, memory, type, row_bytes / ByteWidth(type)};
}

llvm::Value* Matrix::Address(const Index& row, const Index& column) const {
  return code_->ir.CreateGEP(StoredType(code_->ir, type_), address_,
                             code_->Emit(row * row_stride_ + column * column_stride_));
}

Matrix Matrix::From(const Index& row, const Index& column) const {
  Matrix part = *this;
  part.address_ = Address(row, column);
  return part;
}

Matrix Matrix::Transposed() const {
  Matrix transposed = *this;
  std::swap(transposed.row_stride_, transposed.column_stride_);
  return transposed;
}

llvm::Value* Matrix::At(const Index& row, const Index& column) const {
  return code_->ir.CreateLoad(StoredType(code_->ir, type_), Address(row, column));
}

Lanes Matrix::Load(const Index& row, const Index& column, int lanes) const {
  llvm::Type* vector = llvm::FixedVectorType::get(StoredType(code_->ir, type_), lanes > 0 ? lanes : code_->lanes());
  return code_->ir.CreateAlignedLoad(vector, Address(row, column), llvm::Align(ByteWidth(type_)));
}

Lanes Matrix::Converted(Lanes value) const {
  if (!value->getType()->isFPOrFPVectorTy()) return value;
  return code_->ir.CreateFPCast(value, Like(value, StoredType(code_->ir, type_)));
}

void Matrix::Store(const Index& row, const Index& column, Lanes value) const {
  value = Converted(value);
  code_->ir.CreateAlignedStore(value, Address(row, column), llvm::Align(ByteWidth(type_)));
}

void Matrix::Update(llvm::Instruction::BinaryOps operation, const Index& row, const Index& column, Lanes value) const {
  Lanes old = IsVector(value) ? Load(row, column) : At(row, column);
  Store(row, column, code_->ir.CreateBinOp(operation, old, Converted(value)));
}

void Matrix::Add(const Index& row, const Index& column, Lanes value) const {
  Update(llvm::Instruction::FAdd, row, column, value);
}

void Matrix::Scale(const Index& row, const Index& column, Lanes factor) const {
  Update(llvm::Instruction::FMul, row, column, factor);
}

void Matrix::Clear(const Span& rows, int64_t columns) const {
  Lanes zeros = code_->Splat(llvm::Constant::getNullValue(StoredType(code_->ir, type_)));
  Each(*code_, rows, [&](const Index& row) {
    code_->Each(CeilDiv(columns, code_->lanes()), [&](const Index& v) { Store(row, v * code_->lanes(), zeros); });
  });
}

void Transpose(const Matrix& from, const Index& rows, const Index& columns, int side, const Matrix& to) {
  CodeBuilder& code = from.code();
  Each(code, {0, DivideUp(code, rows, side)}, [&](const Index& down) {
    Each(code, {0, DivideUp(code, columns, side)}, [&](const Index& across) {
      const Matrix source = from.From(down * side, across * side);
      const Matrix destination = to.From(across * side, down * side);
      LanesList lines;
      for (int line = 0; line < side; ++line) lines.push_back(source.Load(line, 0, side));
      lines = TransposeSquare(code, std::move(lines));
      for (int line = 0; line < side; ++line) destination.Store(line, 0, lines[line]);
    });
  });
}

void Multiply(const MatrixProduct& product, const CpuTraits& cpu,
              const std::function<void(const Index& row, int64_t vector, Lanes sums)>& take) {
  CodeBuilder& code = product.left.code();
  const auto emit_tiles = [&](const Index& begin, const Index& tiles, int64_t height) {
    Each(code, {0, tiles}, [&](const Index& tile) {
      const Index first = begin + tile * height;
      const LanesList sums = MultiplyTile(product, cpu, first, height);
      for (int64_t i = 0; i < std::ssize(sums); ++i) take(first + i / product.vectors, i % product.vectors, sums[i]);
      FreeVectorRegisters(code, cpu);
    });
  };
  const Index rows = product.rows.end - product.rows.begin;
  if (!rows.terms.empty())
    return emit_tiles(product.rows.begin, DivideUp(code, rows, product.tile_rows), product.tile_rows);
  // The tiles are as even as they can be, since a low one would wait for its own additions.
  const int64_t tiles = CeilDiv(rows.constant, product.tile_rows);
  const int64_t height = rows.constant / tiles;
  const int64_t higher = rows.constant % tiles;
  if (higher > 0) emit_tiles(product.rows.begin, higher, height + 1);
  emit_tiles(product.rows.begin + higher * (height + 1), tiles - higher, height);
}

}  // namespace hlofarm::backends::cpu_attention
