// Describes how a kernel iterates over its elements. It is derived from the kernel's body before any code is emitted.
#pragma once

#include <vector>

#include "backends/ir.h"

namespace hlofarm::backends {

// Lanes up to this many elements apart are loaded as whole vectors, and a dimension of up to this size may be unrolled.
inline constexpr int64_t kMaxShuffledStride = 8;
// Unrolling may bring a kernel to this many ops.
inline constexpr int64_t kMaxUnrolledOps = 400;

// The elements that a kernel's lanes and threads divide among themselves. A position is a row-major linear index.
struct IterationSpace {
  // There are `count` positions. Within an aligned `run` of them, every load is contiguous or uniform, as far as the
  // body allows.
  int64_t count = 1;
  int64_t run = 1;
  int64_t rows = 0;  // It is 0 unless the kernel reduces rows.
  // Whether a group of lanes may reach past a run, at the price of loading lane by lane.
  bool may_cross_runs = true;
  bool wide_indices = false;
  bool has_loops = false;  // Whether each element needs a loop of its own.
  double operations = 0;   // An estimate of the scalar operations in the whole kernel.
  // The row reductions, grouped so that each phase depends only on earlier ones.
  std::vector<std::vector<Value>> phases;

  // Each position stands for this many elements of every result, which lie `unrolled_stride` apart.
  int64_t unrolled = 1;
  int64_t unrolled_stride = 1;

  // For a scatter, the dimensions of the updates that make up `count`. Along the others, updates can collide, so they
  // are applied in order, in this many steps.
  Dims parallel_dims;
  Dims ordered_dims;
  int64_t steps = 1;
  bool atomic = false;
};

// Analyzes a kernel's body. With `has_atomics`, a scatter may apply its updates in any order.
IterationSpace AnalyzeIterationSpace(const Computation& body, bool has_atomics);

// Takes a short dimension out of the space, if that turns gathers into vector loads and shuffles. It is the last
// dimension of the results, as for complex numbers, or the last of an operand that is transposed, as for pixels.
void UnrollShortDim(const Computation& body, IterationSpace& space);

// The dimensions of a broadcast or a transpose, with their strides in its operand. Those that stay adjacent are merged.
struct MergedDims {
  Dims sizes;
  Dims strides;
};
MergedDims MergeDims(const Computation& body, const Instruction& op);

// A transpose that moves the last dimension. Within its result, the operand's last dimension has `rows` elements, which
// lie `row_stride` apart, and the result's own has `columns`.
struct TransposeShape {
  int64_t rows = 1;
  int64_t row_stride = 1;
  int64_t columns = 1;
  HF_FIELDS(TransposeShape, rows, row_stride, columns);
};

// The transposes of one shape that a kernel without loops reads only at the position of its results.
struct Transposes {
  Values values;
  TransposeShape shape;
};
Transposes FindTransposes(const Computation& body, const IterationSpace& space);

}  // namespace hlofarm::backends
