// From LLVM's IR to the bytes in an artifact.
#pragma once

#include <string>
#include <string_view>

#include "artifact/artifact.h"
#include "backends/cuda_toolkit.h"
#include "options/target.h"

namespace llvm {
class Module;
}

namespace hlofarm {

inline constexpr const char* kCpuEntryName = "kernel";

// An ELF object for a CPU, and PTX for a GPU.
absl::StatusOr<std::string> GenerateMachineCode(llvm::Module& module, const Target& target);

// Lays out and relocates an object's code and constants. Fills the image, the entry and the imports.
absl::StatusOr<CpuKernel> ImageOfObject(std::string_view object);

}  // namespace hlofarm
