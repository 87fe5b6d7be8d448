// Cuts a fused program into regions, the unit of work and of caching.
#pragma once

#include <string>
#include <vector>

#include "base/tensor.h"
#include "compiler/ir/computation.h"

namespace hlofarm {

struct Region {
  Computation body;  // In canonical form: equal regions have equal encodings, in any model.
  int64_t calls = 0;
};

struct Partition {
  // As from Fuse, except that each call and each constant is an IndexAttr into the lists below.
  Computation program;
  std::vector<Region> regions;    // Distinct, the largest first.
  std::vector<Tensor> constants;  // Distinct as bytes.
  std::vector<Body> called;       // What each call of the program stands for, in order, with its own origins.
};

Partition PartitionProgram(const Computation& fused);

// Writes region-NUMBER-xCALLS.hlo for each region.
absl::Status DumpRegions(const Partition& partition, const std::string& folder);

// Gives a purely element-wise kernel one dimension, since it is the same loop under any. Leaves other bodies alone.
Computation FlattenElementwise(const Computation& body);

// Merges each dot or convolution with the kernels that feed only it and the kernel that alone reads it, and the
// two dots of an attention block with the softmax between them. Gives the form that Fuse gives.
Computation MergeRegions(const Computation& fused);

}  // namespace hlofarm
