// Cuts a fused program into distinct computations, which are the unit of compilation, tuning and caching.
#pragma once

#include <vector>

#include "base/tensor.h"
#include "compiler/ir/computation.h"
#include "options/target.h"

namespace hlofarm::compiler {

// A computation, and the number of calls of it in the program.
struct DistinctComputation {
  Computation body;  // It is canonical, so equal computations have equal encodings in any model.
  int64_t calls = 0;
};

// A program and the computations and constants that it refers to by index.
struct Partition {
  // This has the form that Fuse gives, except that each call and each constant has an IndexAttr into the lists below.
  // A call keeps its body only if it has effects, so that scheduling can see them. An operand of a call may be a
  // slice with one dimension, which stands for that part of its own operand's buffer.
  Computation program;
  std::vector<DistinctComputation> computations;  // The largest comes first.
  std::vector<Tensor> constants;                  // No two have the same bytes.
  std::vector<Body> called;  // The original body of each call of the program, in order, with its own origins.
};

// Merges each dot or convolution with the kernels around it (see merge_calls.h). It then gives one computation to all
// calls that are equal but for scalar constants and the starts of slices (see shared_slices.h). The scalars that differ
// among them become further parameters.
Partition PartitionProgram(const Computation& fused, options::DeviceKind device);

// Checks each computation, and the program against the computations and the constants.
absl::Status VerifyPartition(const Partition& partition);

// Gives a purely element-wise kernel one dimension, since its loop is the same for any shape. Other bodies stay as they
// are.
Computation FlattenElementwise(const Computation& body);

}  // namespace hlofarm::compiler
