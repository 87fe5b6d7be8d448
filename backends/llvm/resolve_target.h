#pragma once

#include <string_view>

#include "base/status.h"
#include "options/target.h"

namespace hlofarm::backends {

// Turns what the user typed (cpu, cpu:NAME, cuda or cuda:sm_NN) into a target that means the same on every host.
// An unknown target gives an error that says what would work.
absl::StatusOr<options::Target> ResolveTargetSpelling(std::string_view spelling);

}  // namespace hlofarm::backends
