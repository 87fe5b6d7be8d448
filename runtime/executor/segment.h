#pragma once

#include <list>
#include <vector>

#include "runtime/executor/frame.h"
#include "runtime/executor/step_binder.h"

namespace hlofarm::runtime {

// A sequence of steps without control flow, whose buffers may move between runs. A step is bound just before it runs,
// and only if its own buffers have moved. Allocators hand out the same few addresses again and again, so on a GPU the
// whole segment is also kept as a CUDA graph for each set of addresses that recurs. Not thread-safe.
class Segment {
 public:
  // The frame and the binder must outlive it. A segment with effects is never captured in a graph.
  Segment(const Frame& frame, StepBinder& binder, bool has_effects)
      : frame_(frame), binder_(binder), has_effects_(has_effects) {}

  // Appends a step, whose places refer to `buffers`. Either all steps or none have `seconds`, to which each run adds
  // the step's time.
  void Add(artifact::ComputationStep step, std::vector<artifact::Slice> buffers, double* seconds);

  absl::Status Run();

 private:
  struct LazyStep {
    artifact::ComputationStep step;
    std::vector<artifact::Slice> buffers;
    std::vector<std::byte*> addresses;  // Where the buffers were when `action` was bound.
    Action action;                      // Empty until the step is bound.
  };
  // One set of addresses that the segment has run on.
  struct Placement {
    std::vector<std::byte*> addresses;
    int runs = 0;
    Action combined;  // Empty until the set has recurred often enough.
  };

  void UnbindMovedSteps();
  absl::Status RunEachStep();
  void MovePlacementToFront();

  const Frame& frame_;
  StepBinder& binder_;
  bool has_effects_;
  bool is_combined_ = false;  // Whether the steps are combined once their addresses recur.
  int64_t frame_version_ = -1;
  std::vector<LazyStep> steps_;
  std::vector<double*> seconds_;     // For each step, or empty.
  std::list<Placement> placements_;  // The latest comes first.
};

}  // namespace hlofarm::runtime
