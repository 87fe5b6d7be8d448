#include "runtime/device/engine.h"

namespace hlofarm {

absl::StatusOr<std::unique_ptr<Engine>> MakeEngine(const Artifact& artifact) {
  return artifact.device == DeviceKind::kCpu ? MakeCpuEngine(artifact) : MakeCudaEngine(artifact);
}

Action InOrder(std::vector<Action> actions) {
  if (actions.size() == 1) return std::move(actions.front());
  return [actions = std::move(actions)] {
    for (const Action& action : actions) HF_RETURN_IF_ERROR(action());
    return absl::OkStatus();
  };
}

}  // namespace hlofarm
