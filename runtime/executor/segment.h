#pragma once

#include <functional>
#include <list>
#include <vector>

#include "runtime/device/engine.h"
#include "runtime/executor/buffers.h"

namespace hlofarm {

// A straight run of steps whose buffers may move between runs. A step is bound just before it runs, and only if its
// own buffers have moved. Allocators hand out the same few addresses again and again, so on a GPU the whole stretch
// is also kept as a graph for the sets of addresses that recur.
class Segment {
 public:
  Segment(const Buffers& buffers, Engine& engine, DeviceKind device)
      : buffers_(buffers), engine_(engine), keeps_graphs_(device == DeviceKind::kCuda) {}

  // `bind` binds the step to the present addresses of the slices.
  void Add(std::vector<Slice> slices, std::function<absl::StatusOr<Action>()> bind);

  absl::Status operator()();

 private:
  struct LateStep {
    std::vector<Slice> slices;
    std::function<absl::StatusOr<Action>()> bind;
    std::vector<std::byte*> bound_at;
    Action action;
  };
  struct Sighting {
    std::vector<std::byte*> addresses;
    int count = 0;
    Action graph;
  };

  absl::Status RunEachStep();
  Sighting& NoteAddresses();

  const Buffers& buffers_;
  Engine& engine_;
  bool keeps_graphs_;
  std::vector<LateStep> steps_;
  std::list<Sighting> sightings_;  // The latest first.
};

}  // namespace hlofarm
