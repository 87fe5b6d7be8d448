// Pieces for building artifacts without the compiler.
#pragma once

#include <vector>

#include "artifact/artifact.h"
#include "base/tensor.h"

namespace hlofarm {

// Computes the s32 out[i] = a[i] + b[i] for each work item i. Its arguments are a, b and out.
artifact::CpuKernel AddKernel(int64_t items, int64_t grain = 1);
// Computes the pred out = a < b, for an s32 a and b. Its arguments are a, b and out.
artifact::CpuKernel LessKernel();
// Computes the f32 out = function(in), for an imported function. Its arguments are in and out.
artifact::CpuKernel ImportingKernel(const std::string& function);

// Adds a computation that launches the kernel on its first `arguments` buffers, and returns its index.
int AddLaunchComputation(artifact::Artifact& artifact, artifact::CpuKernel kernel, int arguments);
// Returns an artifact whose one computation has one step, and is called on the parameters and then the result.
artifact::Artifact OneStepArtifact(artifact::ComputationStep step, std::vector<Shape> parameters, Shape result);

artifact::Slice Argument(const artifact::Artifact& artifact, int index);
artifact::Slice Result(const artifact::Artifact& artifact, int index);

Tensor TensorOf(Shape shape, const std::vector<double>& values);
std::vector<double> ValuesOf(const Tensor& tensor);
// Returns small whole numbers, whose sums of products are exact in any order.
Tensor SmallIntegers(Shape shape, uint64_t seed);

// Writes the artifact, reads it back, loads it and calls it.
absl::StatusOr<std::vector<Tensor>> CallThroughFile(const artifact::Artifact& artifact,
                                                    const std::vector<Tensor>& arguments);

}  // namespace hlofarm
