// Describes how a kernel iterates over its elements. It is derived from the kernel's body before any code is emitted.
#pragma once

#include <vector>

#include "backends/ir.h"

namespace hlofarm::backends {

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

  // For a scatter, the dimensions of the updates that make up `count`. Along the others, updates can collide, so they
  // are applied in order.
  Dims parallel_dims;
  bool atomic = false;
};

// Analyzes a kernel's body. With `has_atomics`, a scatter that adds may apply its updates in any order.
IterationSpace AnalyzeIterationSpace(const Computation& body, bool has_atomics);

// Returns the operand dimension for each window dimension of a gather or a scatter.
inline Dims WindowedDims(const compiler::IndexingAttr& attr, int operand_rank) {
  return OtherDims(operand_rank, Join(attr.collapsed_dims, attr.operand_batching_dims));
}

}  // namespace hlofarm::backends
