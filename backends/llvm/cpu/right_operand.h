#pragma once

#include <functional>

#include "backends/llvm/cpu/prefetch.h"
#include "backends/llvm/cpu/tiling.h"

namespace hlofarm::backends {

// Where a matmul kernel finds the elements of its right operand.
struct RightSource {
  KernelBuffer stored;  // The array in memory that they come from, in their order.
  int bits;             // What each takes there.
  // If they are computed from that array, this emits those at a row-major position.
  std::function<Lanes(const Index& position)> widen;
};

// Emits the reads of a matmul's right operand. The builder and the problem must outlive it.
class RightOperand {
 public:
  // A matrix of the batch, with a term and a column in it.
  struct Place {
    Coordinates matrix;
    Index term;
    Index column;

    Place Moved(const Index& terms, const Index& columns) const { return {matrix, term + terms, column + columns}; }
  };

  RightOperand(CodeBuilder& code, const MatrixProblem& problem, RightSource source)
      : code_(code), problem_(problem), source_(std::move(source)) {}

  bool is_transposed() const { return problem_.layout.rhs.column_stride != 1; }
  int bits() const { return source_.bits; }
  // A smaller operand is in a near cache already.
  bool IsWorthPrefetching() const;

  // Loads a vector along the contiguous side. Lanes outside the matrix may hold anything.
  Lanes Load(const Place& first);
  // Copies `terms` rows of `vectors` vectors to `panel`. There are at most `depth`, which must be whole vectors if the
  // operand is transposed.
  void Pack(const Place& corner, llvm::Value* terms, int64_t depth, int64_t vectors, llvm::Value* panel);
  // Describes the memory of a panel.
  ByteRuns BytesOf(const Place& corner, int64_t terms, int64_t columns);

 private:
  Index PositionOf(const Place& place) const;
  Lanes LoadPairs(const Index& position);

  CodeBuilder& code_;
  llvm::IRBuilder<>& ir_ = code_.ir;
  const int lanes_ = code_.lanes();
  const MatrixProblem& problem_;
  const RightSource source_;
};

}  // namespace hlofarm::backends
