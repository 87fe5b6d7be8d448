#include "protocol/messages.h"

namespace hlofarm::protocol {

absl::Status CheckVersions(const Header& coordinator, const Header& peer) {
  if (coordinator.protocol == peer.protocol && coordinator.compiler == peer.compiler) return absl::OkStatus();
  return absl::PermissionDeniedError(Cat("the coordinator has protocol ", coordinator.protocol, " and compiler ",
                                         coordinator.compiler, ", but this program has protocol ", peer.protocol,
                                         " and compiler ", peer.compiler, "; use one build of hlofarm for both"));
}

}  // namespace hlofarm::protocol
