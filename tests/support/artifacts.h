// Pieces for building artifacts without the compiler.
#pragma once

#include <vector>

#include "artifact/artifact.h"
#include "base/tensor.h"

namespace hlofarm {

// s32 out[i] = a[i] + b[i] for each work item i. Arguments: a, b, out.
CpuKernel AddKernel(int64_t items, int64_t grain = 1);
// pred out = s32 a < b. Arguments: a, b, out.
CpuKernel LessKernel();
// f32 out = function(in), for an imported function. Arguments: in, out.
CpuKernel ImportingKernel(const std::string& function);

// Adds a routine that launches the kernel on its first `arguments` buffers, and returns its index.
int AddLaunchComputation(Artifact& artifact, CpuKernel kernel, int arguments);
// One routine of one step, called on the parameters and then the result.
Artifact OneStepArtifact(ComputationStep step, std::vector<Shape> parameters, Shape result);

Slice Argument(const Artifact& artifact, int index);
Slice Result(const Artifact& artifact, int index);

Tensor TensorOf(Shape shape, const std::vector<double>& values);
std::vector<double> ValuesOf(const Tensor& tensor);
// Small whole numbers, whose sums of products are exact in any order.
Tensor SmallIntegers(Shape shape, uint64_t seed);

// Writes the artifact, reads it back, loads it and calls it.
absl::StatusOr<std::vector<Tensor>> CallThroughFile(const Artifact& artifact, const std::vector<Tensor>& arguments);

}  // namespace hlofarm
