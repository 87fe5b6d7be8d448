#pragma once

#include <vector>

#include "runtime/device/device.h"

namespace hlofarm::runtime {

// An action, and the numbers of the earlier ones that it must wait for.
struct DependentAction {
  Action action;
  std::vector<int> awaited;
};

// Like Stream::Combine for a GPU's stream, but each action's part of the CUDA graph waits only for those that it names.
absl::StatusOr<Action> CombineSideBySide(Stream& stream, std::vector<DependentAction> actions);

}  // namespace hlofarm::runtime
