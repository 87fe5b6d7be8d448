#pragma once

#include <string>

#include "base/status.h"
#include "llvm/IR/Module.h"
#include "options/target.h"

namespace hlofarm::backends {

// Verifies and compiles a module. The result is an ELF object for a CPU, and PTX for a GPU.
absl::StatusOr<std::string> GenerateMachineCode(llvm::Module& module, const options::Target& target);

}  // namespace hlofarm::backends
