// Emits the loops of a matmul on a CPU. A work item is a block of rows under a strip, mostly of one panel of columns.
// The panel of the right operand is packed on the stack, few enough rows at a time to stay in the core's cache, while
// the left operand is read in place. A tile of sums stays in registers, and the epilogue runs on it before anything is
// stored.
#pragma once

#include <functional>

#include "backends/llvm/cpu/architecture.h"
#include "backends/llvm/cpu/kernel.h"
#include "backends/llvm/cpu/right_operand.h"

namespace hlofarm::backends {

// A dot or a convolution, with the places of its operands.
struct Matmul {
  MatrixProblem problem;
  Type type;  // That of the sums.
  KernelBuffer lhs;
  RightSource rhs;
};

// Receives the sums at a position of the result, with the mask of the lanes that lie inside it.
using SumsSink = std::function<void(Lanes sums, const Index& position, Lanes mask)>;

// Finishes the function as CpuFunction::Finish does. It must have the lanes of one register.
absl::StatusOr<artifact::CpuKernel> FinishMatmul(CpuFunction& function, const Matmul& matmul, const Tiling& tiling,
                                                 const CpuTraits& cpu, double operations, const SumsSink& sink);

// Does the same for a problem that streams a transposed right operand.
absl::StatusOr<artifact::CpuKernel> FinishMatmulAlongSums(CpuFunction& function, const Matmul& matmul,
                                                          const CpuTraits& cpu, double operations,
                                                          const SumsSink& sink);

}  // namespace hlofarm::backends
