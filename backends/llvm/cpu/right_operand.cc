#include "backends/llvm/cpu/right_operand.h"

#include "backends/llvm/conversions.h"
#include "backends/llvm/cpu/registers.h"
#include "compiler/fusion/widenings.h"

namespace hlofarm::backends {
namespace {

constexpr int64_t kBytesWorthPrefetching = 256 << 10;

}  // namespace

bool RightOperand::IsWorthPrefetching() const { return source_.stored.shape.Bytes() >= kBytesWorthPrefetching; }

Index RightOperand::PositionOf(const Place& place) const {
  return PositionIn(problem_.layout.rhs, place.matrix, place.term, place.column);
}

Lanes RightOperand::Load(const Place& first) {
  const Index lane = code_.algebra.Lane(lanes_);
  if (source_.widen) {
    // Knowing that a position is inside the matrix saves dividing it to find its scale.
    const Place place = is_transposed() ? first.Moved(lane, 0) : first.Moved(0, lane);
    const Index term = code_.algebra.Assume(place.term, problem_.k);
    return code_.Splat(source_.widen(PositionOf({place.matrix, term, code_.algebra.Assume(place.column, problem_.n)})));
  }
  if (problem_.terms_in_step == 2) return LoadPairs(PositionOf(first) + lane);
  return FromStored(code_, source_.stored.shape.type, code_.Load(source_.stored, PositionOf(first) + lane)).value;
}

// The two terms of a pair are either neighbours, or in neighbouring rows.
Lanes RightOperand::LoadPairs(const Index& position) {
  const auto load = [&](int64_t offset) {
    return FromStored(code_, source_.stored.shape.type, code_.Load(source_.stored, position + offset)).value;
  };
  Lanes leading = load(0);
  Lanes trailing = load(is_transposed() ? lanes_ : problem_.layout.rhs.row_stride / 2);
  llvm::SmallVector<int, 32> order;
  for (int i = 0; i < 2 * lanes_; ++i) order.push_back(is_transposed() ? i : i % 2 * lanes_ + i / 2);
  Lanes pairs = ir_.CreateShuffleVector(leading, trailing, order);
  return ir_.CreateBitCast(ir_.CreateSExt(pairs, Like(pairs, ir_.getInt16Ty())), Like(leading, ir_.getInt32Ty()));
}

void RightOperand::Pack(const Place& corner, llvm::Value* terms, int64_t depth, int64_t vectors, llvm::Value* panel) {
  const auto store = [&](const Index& term, const Index& v, Lanes vector) {
    ir_.CreateStore(vector, ir_.CreateGEP(vector->getType(), panel, code_.Emit(term * vectors + v)));
  };
  if (!is_transposed()) {
    return code_.EachBetween(code_.IndexConstant(0), terms, depth, [&](const Index& term) {
      for (int64_t v = 0; v < vectors; ++v) store(term, v, Load(corner.Moved(term, v * lanes_)));
    });
  }
  llvm::Value* squares =
      ir_.CreateUDiv(ir_.CreateAdd(terms, code_.IndexConstant(lanes_ - 1)), code_.IndexConstant(lanes_));
  code_.Each(vectors, [&](const Index& v) {
    code_.EachBetween(code_.IndexConstant(0), squares, depth / lanes_, [&](const Index& square) {
      LanesList lines;
      for (int line = 0; line < lanes_; ++line) lines.push_back(Load(corner.Moved(square * lanes_, v * lanes_ + line)));
      lines = TransposeSquare(code_, std::move(lines));
      for (int line = 0; line < lanes_; ++line) store(square * lanes_ + line, v, lines[line]);
    });
  });
}

ByteRuns RightOperand::BytesOf(const Place& corner, int64_t terms, int64_t columns) {
  const compiler::MatrixLayout& layout = problem_.layout.rhs;
  const auto bytes = [&](int64_t elements) { return CeilDiv(elements * bits(), compiler::kBitsInByte); };
  llvm::Value* position = code_.Emit(PositionOf(corner));
  llvm::Value* first =
      code_.Address(source_.stored, bits() < compiler::kBitsInByte ? ir_.CreateLShr(position, 1) : position);
  terms *= problem_.terms_in_step;
  if (is_transposed()) return {first, columns, bytes(terms), bytes(layout.column_stride)};
  return {first, terms, bytes(columns), bytes(layout.row_stride / problem_.terms_in_step)};
}

}  // namespace hlofarm::backends
