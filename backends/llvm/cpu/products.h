// The arithmetic of one step of a matmul kernel, for each type.
#pragma once

#include "backends/llvm/code_builder.h"
#include "backends/llvm/cpu/architecture.h"
#include "backends/llvm/cpu/tiling.h"

namespace hlofarm::backends {

// Loads the left factor of a step, and multiplies. Where a step has two terms, each lane of 32 bits holds a pair of
// s16. Its arguments must outlive it.
class Products {
 public:
  Products(CodeBuilder& code, const MatrixProblem& problem, const CpuTraits& cpu)
      : code_(code), problem_(problem), cpu_(cpu) {}

  // Loads one step of a row of the left operand, into every lane.
  Lanes LoadLeft(Type type, llvm::Value* address);
  Lanes MultiplyAdd(Lanes left, Lanes right, Lanes sum);
  Lanes Add(Lanes a, Lanes b);

 private:
  bool HasPairs() const { return problem_.terms_in_step == 2; }
  Lanes MultiplyPairs(Lanes left, Lanes right);

  CodeBuilder& code_;
  llvm::IRBuilder<>& ir_ = code_.ir;
  const MatrixProblem& problem_;
  const CpuTraits& cpu_;
};

}  // namespace hlofarm::backends
