// Ways to run an executable on tensors in the host's memory.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/tensor.h"
#include "runtime/executor/executable.h"

namespace hlofarm::runtime {

// Runs the executable once and returns its results. The arguments are never written.
absl::StatusOr<std::vector<Tensor>> CallOnHost(Executable& executable, std::span<const Tensor> arguments);

// Keeps an executable's arguments and results on its device, so that runs can be timed without the transfers. The
// executable must outlive it. Not thread-safe.
class ResidentCall {
 public:
  static absl::StatusOr<std::unique_ptr<ResidentCall>> Create(Executable& executable);

  // Checks the arguments and copies them to the device.
  absl::Status SetArguments(std::span<const Tensor> arguments);
  // Runs once, and returns when the results are ready. A run overwrites donated arguments, so an artifact that has any
  // needs SetArguments before each run. See RunOptions for `times`.
  absl::Status Run(StepTimes* times = nullptr);
  // Copies the results of the latest run to the host.
  absl::StatusOr<std::vector<Tensor>> Results();

 private:
  explicit ResidentCall(Executable& executable) : executable_(executable) {}
  absl::Status Allocate();

  Executable& executable_;
  Buffer memory_;  // Holds the scratch, then the arguments, then the results.
  std::unique_ptr<Stream> stream_;
  std::vector<BufferView> arguments_;
  std::vector<BufferView> results_;
  bool has_arguments_ = false;
  bool has_results_ = false;
};

}  // namespace hlofarm::runtime
