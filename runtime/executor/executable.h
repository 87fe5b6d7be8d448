#pragma once

#include <memory>
#include <span>
#include <vector>

#include "artifact/artifact.h"
#include "base/status.h"
#include "base/tensor.h"

namespace hlofarm {

// An artifact loaded on its device, with the buffers for one run at a time. Not thread-safe.
class Executable {
 public:
  // Refuses, by name, an artifact for a CPU or GPU that this host lacks.
  static absl::StatusOr<std::unique_ptr<Executable>> Load(Artifact artifact);
  virtual ~Executable() = default;

  // Checks the arguments and puts them on the device. The caller's tensors are never written.
  virtual absl::Status SetArguments(std::span<const Tensor> arguments) = 0;
  // One whole execution; returns when the results are ready. It overwrites donated arguments, so call
  // SetArguments again before the next run of an artifact that has any.
  virtual absl::Status Run() = 0;
  virtual absl::StatusOr<std::vector<Tensor>> Results() = 0;

  // The three steps above.
  absl::StatusOr<std::vector<Tensor>> Call(std::span<const Tensor> arguments);
};

// The compute capability of GPU 0, such as 90, or why there is none to use.
absl::StatusOr<int> LocalGpuCapability();

}  // namespace hlofarm
