// Plans generated CPU kernels for dots and convolutions. The body of such a matmul kernel is a call of the contraction,
// optionally followed by a call of its epilogue. The epilogue is the one kernel that reads the contraction, and it runs
// on the sums before they are stored.
#pragma once

#include <algorithm>
#include <vector>

#include "backends/llvm/cpu/streaming.h"
#include "backends/llvm/llvm_backend.h"
#include "compiler/fusion/matrix_views.h"

namespace hlofarm::backends {

// A contraction as out[m, n] = lhs[m, k] rhs[k, n], transposed if necessary so that the rows of `out` are contiguous.
struct MatrixProblem {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  compiler::DotLayout layout;
  int lhs = 0;  // The operands' parameter numbers in the contraction's body.
  int rhs = 1;
  // It is null for a dot. For a convolution, a row of `lhs` is a window of the input, with the features of each tap.
  const Instruction* convolution = nullptr;
  bool lists_terms = false;  // See ListsTerms.
  // A dot of s8 or s16 takes two terms at a time. Then `k` and the strides along it count such steps.
  int terms_in_step = 1;
  bool is_float = false;  // Whether it is a dot of floats.
};

// Returns the size of a part when `size` is cut as evenly as possible into the fewest parts of at most `limit`.
inline int64_t EvenPart(int64_t size, int64_t limit) {
  return CeilDiv(size, CeilDiv(size, std::max<int64_t>(limit, 1)));
}

inline Index PositionIn(const compiler::MatrixLayout& layout, const Coordinates& matrix, const Index& row,
                        const Index& column) {
  return Offset(matrix, layout.batch_strides) + row * layout.row_stride + column * layout.column_stride + layout.offset;
}

// Describes the body of a call that Fuse has made for a contraction.
MatrixProblem ProblemOf(const Computation& contraction);

// Returns the sizes of a problem that an unpacked kernel streams, given the bits of its right operand in memory.
std::optional<StreamedDot> AsStreamed(const MatrixProblem& problem, int bits);

// Whether every contraction of the computation can become a matmul kernel.
bool CanTile(const Computation& computation);

// Lists the tilings that fit the target's registers, the fastest first by a cost model.
std::vector<Tiling> RankTilings(const Computation& computation, const options::Target& target);

// Fuses the computation as Fuse does, but makes a matmul kernel of each contraction.
Computation FuseMatmuls(const Computation& computation, const Tiling& tiling, const options::Target& target);

inline bool IsMatmulKernel(const Computation& body) {
  return std::ranges::count(body.instructions, Opcode::kCall, &Instruction::opcode) > 0;
}

}  // namespace hlofarm::backends
