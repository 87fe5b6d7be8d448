// Converts the steps of a computation, where each kind of library call had a struct of its own.
#pragma once

#include "artifact/artifact.h"
#include "artifact/migration/artifact.capnp.h"

namespace hlofarm::artifact {

// Like Cap'n Proto's own getters, these throw kj::Exception if the message is damaged.
ComputationStep MigrateStep(hfx::ComputationStep::Reader step, options::DeviceKind device);
Dims MigrateDims(capnp::List<int64_t>::Reader list);
[[noreturn]] void ThrowUnknownKind(const char* what);

}  // namespace hlofarm::artifact
