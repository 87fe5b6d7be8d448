// Compiles the body of a kernel (see compiler/fusion/kernel_shape.h). Its arguments are its operands, then its results.
#pragma once

#include "artifact/artifact.h"
#include "compiler/ir/computation.h"
#include "options/target.h"

namespace hlofarm {

// How a CPU kernel cuts up a matrix product.
struct Tiling {
  int rows = 0;     // Of the tile of sums that stays in registers.
  int vectors = 0;  // Its width.
  int block = 0;    // The rows of a work item, which share one packed panel of the right operand; 0 packs nothing.
  int depth = 0;    // The rows of that panel.
  HF_FIELDS(Tiling, rows, vectors, block, depth);
};

struct KernelOptions {
  int max_lanes = 1;        // Elements that a thread handles at once; a power of two.
  int block_threads = 128;  // On a GPU, the least in a block; a power of two.
  Tiling tiling;
  HF_FIELDS(KernelOptions, max_lanes, block_threads, tiling);
};

absl::StatusOr<CpuKernel> CompileCpuKernel(const Computation& body, const Target& target, const KernelOptions& options);
// For the body of a product (see products.h).
absl::StatusOr<CpuKernel> CompileCpuProduct(const Computation& body, const Target& target,
                                            const KernelOptions& options);
absl::StatusOr<GpuKernel> CompileGpuKernel(const Computation& body, const Target& target, const KernelOptions& options);

}  // namespace hlofarm
