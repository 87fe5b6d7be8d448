#include "runtime/device/stream.h"

namespace hlofarm::runtime {

Action InOrder(std::vector<Action> actions) {
  if (actions.size() == 1) return std::move(actions.front());
  return [actions = std::move(actions)] {
    for (const Action& action : actions) HF_RETURN_IF_ERROR(action());
    return absl::OkStatus();
  };
}

}  // namespace hlofarm::runtime
