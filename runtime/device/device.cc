#include "runtime/device/device.h"

namespace hlofarm::runtime {

Action InOrder(std::vector<Action> actions) {
  if (actions.size() == 1) return std::move(actions.front());
  return [actions = std::move(actions)] {
    for (const Action& action : actions) HF_RETURN_IF_ERROR(action());
    return absl::OkStatus();
  };
}

absl::StatusOr<Device*> Device::Get(options::DeviceKind kind, int ordinal) {
  if (kind == options::DeviceKind::kCuda) return GetCuda(ordinal);
  if (ordinal != 0) return Invalid("there is no CPU ", ordinal, "; all of the host's cores are CPU 0");
  return &GetCpu();
}

}  // namespace hlofarm::runtime
