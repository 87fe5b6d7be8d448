#pragma once

#include <cstddef>
#include <vector>

#include "artifact/artifact.h"
#include "runtime/executor/step_binder.h"

namespace hlofarm::runtime {

// What the steps of an artifact need to know about the current run, which is mainly where its buffers are.
struct Frame {
  std::vector<std::byte*> arguments;  // The seed comes last, if the artifact takes one.
  std::vector<std::byte*> results;    // A result with a donor has the same address as that argument.
  std::vector<std::byte*> constants;
  std::byte* scratch = nullptr;
  // This grows whenever an address changes, so that steps need not compare their addresses in every run.
  int64_t version = 0;
  bool will_repeat = false;  // See RunOptions.

  std::byte* At(const artifact::Slice& slice) const {
    switch (slice.space) {
      case artifact::Space::kArgument: return arguments[slice.index] + slice.offset;
      case artifact::Space::kResult: return results[slice.index] + slice.offset;
      case artifact::Space::kConstant: return constants[slice.index] + slice.offset;
      case artifact::Space::kScratch: return scratch + slice.offset;
    }
    HF_FATAL("unknown space");
  }

  // Sets one of the addresses above.
  void Set(std::byte*& slot, std::byte* address) {
    if (std::exchange(slot, address) != address) ++version;
  }
};

// The time that one run spent in each step.
struct StepTimes {
  struct OfComputation {
    int64_t runs = 0;
    std::vector<double> seconds;  // For each of its steps, summed over its runs.
  };
  std::vector<OfComputation> computations;  // In the artifact's order.
  double copy_seconds = 0;                  // For the copies between computations.
};

// Turns a checked artifact's tree of steps into one action, which runs on the addresses that the frame has at the time.
// The host decides loops and branches, and the steps between them form segments. If `times` is set, it must have an
// entry for each step, and each run adds to them. All arguments but the artifact must outlive the action.
Action BuildControlFlow(const artifact::Artifact& artifact, const Frame& frame, StepBinder& binder, StepTimes* times);

}  // namespace hlofarm::runtime
