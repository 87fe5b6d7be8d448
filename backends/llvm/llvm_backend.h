// Generates kernels with LLVM. The other back ends also use this, for the ops that they leave out.
#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

// Generates code for every computation on every target, so that no library's refusal is fatal.
const Backend& LlvmBackend();

// Turns what the user typed (cpu, cpu:NAME, cuda or cuda:sm_NN) into a target that means the same on every host.
// An unknown target gives an error that says what would work.
absl::StatusOr<options::Target> ResolveTargetSpelling(std::string_view spelling);

// How a CPU kernel divides up a matmul.
struct Tiling {
  int rows = 0;     // The height of the tile of sums that stays in registers.
  int vectors = 0;  // The width of that tile.
  int block = 0;    // The rows of a work item, which share one packed panel of the right operand; 0 packs nothing.
  int depth = 0;    // The rows of that panel.
  HF_FIELDS(Tiling, rows, vectors, block, depth);
};

// The tunable parameters of a generated kernel.
struct KernelOptions {
  int max_lanes = 1;        // The elements that a thread handles at once; a power of two.
  int block_threads = 128;  // The fewest threads in a GPU block; a power of two.
  Tiling tiling;
  HF_FIELDS(KernelOptions, max_lanes, block_threads, tiling);
};

// Returns the options with the widest vectors that suit the target.
KernelOptions DefaultKernelOptions(const options::Target& target);

// Builds a kernel's body (see compiler::KernelShape) as one launch, unless the cache has it.
absl::StatusOr<BuiltComputation> BuildKernel(const Computation& body, const options::Target& target,
                                             KernelOptions options, BuildContext& context);

// BuildKernel chooses among these. A kernel's arguments are the body's operands, and then its results.
absl::StatusOr<artifact::CpuKernel> CompileCpuKernel(const Computation& body, const options::Target& target,
                                                     const KernelOptions& options);
absl::StatusOr<artifact::CpuKernel> CompileCpuMatmul(const Computation& body, const options::Target& target,
                                                     const KernelOptions& options);
absl::StatusOr<artifact::GpuKernel> CompileGpuKernel(const Computation& body, const options::Target& target,
                                                     const KernelOptions& options);

}  // namespace hlofarm::backends
