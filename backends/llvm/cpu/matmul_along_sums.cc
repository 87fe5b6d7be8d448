// Emits a matmul of a few rows that streams a transposed right operand. Both operands have the terms of a sum next to
// each other, so the lanes run along those, and are added up at the end.
#include <algorithm>

#include "backends/llvm/conversions.h"
#include "backends/llvm/cpu/matmul_loops.h"
#include "backends/llvm/cpu/products.h"
#include "backends/llvm/cpu/registers.h"
#include "base/summation.h"

namespace hlofarm::backends {
namespace {

// The columns are cut into this many streams.
constexpr int64_t kStreams = 4;

// A work item is a vector of columns from each stream.
class LoopsAlongSums {
 public:
  LoopsAlongSums(CodeBuilder& code, const Matmul& matmul, const CpuTraits& cpu)
      : code_(code),
        matmul_(matmul),
        cpu_(cpu),
        vector_(llvm::FixedVectorType::get(RegisterType(ir_, matmul.type), lanes_)),
        sums_(ir_.CreateAlloca(llvm::ArrayType::get(vector_, Product(sums_dims_)))) {}

  int64_t items() const { return Product(problem_.layout.batch) * vectors_in_stream_; }

  void Emit(const Index& item, const SumsSink& sink) {
    const IndexAlgebra::Division at = code_.algebra.Divide(item, vectors_in_stream_);
    const RightOperand::Place corner{code_.algebra.Unflatten(at.quotient, problem_.layout.batch), 0,
                                     at.remainder * lanes_};
    code_.Each(lanes_, [&](const Index& column) {
      code_.Each(tiles_, [&](const Index& tile) { Accumulate(corner, column, tile * rows_); });
    });
    code_.Each(kStreams, [&](const Index& stream) {
      code_.Each(problem_.m, [&](const Index& row) {
        LanesList lines;
        for (int line = 0; line < lanes_; ++line) lines.push_back(ir_.CreateLoad(vector_, SumAt(row, stream, line)));
        const Index column = corner.column + stream * stream_columns_ + code_.algebra.Lane(lanes_);
        Lanes inside = code_.InRange(column, problem_.n);
        sink(SumEachLine(code_, std::move(lines)),
             PositionIn(problem_.layout.out, corner.matrix, row, code_.algebra.Assume(column, problem_.n)), inside);
      });
    });
  }

 private:
  llvm::Value* SumAt(const Index& row, const Index& stream, const Index& column) {
    return ir_.CreateGEP(vector_, sums_, code_.Emit(IndexAlgebra::Flatten({row, stream, column}, sums_dims_)));
  }

  // Adds the products of a vector of terms, for a tile's rows and for one column of each stream.
  LanesList AddTerms(const RightOperand::Place& first, const Index& first_row, LanesList sums) {
    const Index terms = first.term + code_.algebra.Lane(lanes_);
    // Past the last term either operand may hold a NaN, so both are zeroed.
    Lanes inside = code_.InRange(terms, problem_.k);
    const auto masked = [&](Lanes factor) {
      return code_.Select(inside, factor, llvm::Constant::getNullValue(vector_));
    };
    LanesList left;
    for (int64_t row = 0; row < rows_; ++row) {
      Lanes stored = code_.Load(matmul_.lhs, PositionIn(problem_.layout.lhs, first.matrix, first_row + row, terms));
      left.push_back(masked(FromStored(code_, matmul_.lhs.shape.type, stored).value));
    }
    for (int64_t stream = 0; stream < kStreams; ++stream) {
      Lanes right = masked(rhs_.Load(first.Moved(0, stream * stream_columns_)));
      for (int64_t row = 0; row < rows_; ++row) {
        Lanes& sum = sums[row * kStreams + stream];
        sum = products_.MultiplyAdd(left[row], right, sum);
      }
    }
    return sums;
  }

  void Accumulate(const RightOperand::Place& corner, const Index& column, const Index& first_row) {
    const LanesList zeros(rows_ * kStreams, llvm::Constant::getNullValue(vector_));
    const int64_t steps = problem_.k / lanes_;
    const auto add_step = [&](const Index& step, const LanesList& sums) {
      return AddTerms(corner.Moved(step * lanes_, column), first_row, sums);
    };
    const int64_t piece = EvenPart(steps, kMaxRunningSum);
    const auto add_piece = [&](const Index& number, LanesList totals) {
      llvm::Value* begin = code_.Emit(number * piece);
      const LanesList sums = code_.Loop(begin, code_.AtMost(code_.Emit(number * piece + piece), steps), zeros,
                                        [&](llvm::Value* step, const LanesList& so_far) {
                                          return add_step(code_.Variable(step, {0, steps - 1}), so_far);
                                        });
      for (size_t i = 0; i < sums.size(); ++i) totals[i] = products_.Add(totals[i], sums[i]);
      return totals;
    };
    LanesList totals =
        piece == steps ? code_.Repeat(steps, zeros, add_step) : code_.Repeat(CeilDiv(steps, piece), zeros, add_piece);
    if (problem_.k % lanes_ != 0) totals = add_step(steps, totals);
    for (int64_t i = 0; i < std::ssize(totals); ++i)
      ir_.CreateStore(totals[i], SumAt(first_row + i / kStreams, i % kStreams, column));
  }

  CodeBuilder& code_;
  llvm::IRBuilder<>& ir_ = code_.ir;
  const Matmul& matmul_;
  const MatrixProblem& problem_ = matmul_.problem;
  const CpuTraits& cpu_;
  RightOperand rhs_{code_, problem_, matmul_.rhs};
  Products products_{code_, problem_, cpu_};
  const int lanes_ = code_.lanes();
  // The sums take half of the registers, since widening needs some. The last tile may reach past the rows.
  const int64_t rows_ = EvenPart(problem_.m, cpu_.vector_registers / 2 / kStreams);
  const int64_t tiles_ = CeilDiv(problem_.m, rows_);
  const int64_t vectors_in_stream_ = CeilDiv(problem_.n, kStreams* lanes_);
  const int64_t stream_columns_ = vectors_in_stream_ * lanes_;
  const Dims sums_dims_{tiles_ * rows_, kStreams, lanes_};
  llvm::Type* vector_;
  llvm::Value* sums_;
};

}  // namespace

absl::StatusOr<artifact::CpuKernel> FinishMatmulAlongSums(CpuFunction& function, const Matmul& matmul,
                                                          const CpuTraits& cpu, double operations,
                                                          const SumsSink& sink) {
  LoopsAlongSums loops(function.code(), matmul, cpu);
  return function.Finish(loops.items(), operations, [&](const Index& item) { loops.Emit(item, sink); });
}

}  // namespace hlofarm::backends
