#pragma once

#include "runtime/device/engine.h"
#include "runtime/executor/buffers.h"

namespace hlofarm {

// Turns a checked artifact's tree of steps into one action, which looks nothing up and does not need the artifact.
absl::StatusOr<Action> BindSteps(const Artifact& artifact, const Buffers& buffers, Engine& engine);

// What runs have spent, summed over them.
struct StepTimes {
  struct OfRoutine {
    int64_t runs = 0;
    std::vector<double> seconds;  // For each of its steps.
  };
  std::vector<OfRoutine> routines;
  double copy_seconds = 0;
};

// The same, timing every step. `times` gets its size here, and must keep it for as long as the action lives.
absl::StatusOr<Action> BindStepsTimed(const Artifact& artifact, const Buffers& buffers, Engine& engine,
                                      StepTimes& times);

// The same for buffers whose addresses may change between runs. The artifact and `buffers` must outlive the action.
absl::StatusOr<Action> BindStepsLate(const Artifact& artifact, const Buffers& buffers, Engine& engine);

}  // namespace hlofarm
