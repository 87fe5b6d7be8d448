#pragma once

#include "runtime/executor/frame.h"
#include "runtime/executor/run_options.h"
#include "runtime/executor/step_binder.h"

namespace hlofarm::runtime {

// Turns a checked artifact's tree of steps into one action, which runs on the addresses that the frame has at the time.
// The host decides loops and branches, and the steps between them form segments. If `times` is set, it must have an
// entry for each step, and each run adds to them. All arguments but the artifact must outlive the action.
Action BuildControlFlow(const artifact::Artifact& artifact, const Frame& frame, StepBinder& binder, StepTimes* times);

}  // namespace hlofarm::runtime
