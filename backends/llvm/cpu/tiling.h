// Dots and convolutions as CPU kernels of our own. The body of such a kernel is a call of the outlined contraction,
// and perhaps a call of its tail: the kernel that alone reads it, which then runs on the sums before they are stored.
#pragma once

#include <algorithm>
#include <vector>

#include "backends/llvm/kernels.h"
#include "compiler/fusion/matrix_views.h"

namespace hlofarm {

// A contraction as out[m, n] = lhs[m, k] rhs[k, n], turned so that the rows of `out` are contiguous.
struct MatrixProblem {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  DotLayout layout;
  int lhs = 0;  // Which parameters of the contraction's body they are.
  int rhs = 1;
  // A row of its lhs is a window of the input: a run of features for each tap. Null for a dot.
  const Instruction* convolution = nullptr;
};

// For a body that Fuse has outlined.
MatrixProblem ProblemOf(const Computation& contraction);

// Whether every contraction of the region can be such a kernel.
bool CanTile(const Computation& region);

// The tilings that fit the target's registers, by a model of their time on the region, the best first.
std::vector<Tiling> RankTilings(const Computation& region, const Target& target);

// Gives the region in the form of Fuse, with a product for each contraction.
Computation FuseProducts(const Computation& region);

inline bool IsProduct(const Computation& body) {
  return std::ranges::count(body.instructions, Opcode::kCall, &Instruction::opcode) > 0;
}

inline int VectorBytes(const Target& target) { return target.Has("avx512vl") ? 64 : target.Has("avx") ? 32 : 16; }

}  // namespace hlofarm
