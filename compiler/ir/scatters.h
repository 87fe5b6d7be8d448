// Facts about scatters, which passes, code generation and the tuner's checks must agree on.
#pragma once

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// A GPU's thread applies up to this many updates in order. Where more can collide, they are applied atomically.
inline constexpr int64_t kMaxOrderedUpdates = 16;
// A GPU's block takes one batch of a scatter into shared memory if it is this small, and there are this many.
inline constexpr int64_t kMaxSharedBinBytes = 32 << 10;
inline constexpr int64_t kMinSharedBatches = 32;

// Returns the operand dimension for each window dimension of a gather or a scatter.
inline Dims WindowedDims(const IndexingAttr& attr, int operand_rank) {
  return OtherDims(operand_rank, Join(attr.collapsed_dims, attr.operand_batching_dims));
}

// The dimensions of a scatter's updates along which two of them can reach the same element. There are none if the
// indices are unique.
struct Collisions {
  Dims index_dims;
  Dims window_dims;         // Along these, windows can overlap in part.
  int64_t windows = 1;      // The number of windows that can cover one element.
  int64_t in_sequence = 1;  // The product of the sizes of all these dimensions.
};

Collisions FindCollisions(const Instruction& scatter, const Dims& update_sizes);

// Whether the body of a scatter returns the updates, whatever the old elements are.
bool ReturnsUpdates(const Computation& body);

}  // namespace hlofarm::compiler
