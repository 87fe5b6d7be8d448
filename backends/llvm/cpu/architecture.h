// Everything in code generation that depends on a CPU's instruction set. x86_64.cc is the one implementation.
#pragma once

#include <string>
#include <string_view>

#include "artifact/artifact.h"
#include "options/target.h"

namespace hlofarm {

inline constexpr const char* kCpuEntryName = "kernel";

// What the emitters must know about a CPU target.
struct CpuTraits {
  std::string_view triple;
  std::string_view baseline_cpu;  // LLVM's name for a CPU that has no optional features.
  int vector_bytes = 0;
  int vector_registers = 0;
  std::string_view vector_register_prefix;  // With a number, it names a register in inline assembly.
  void (*initialize_llvm)() = nullptr;
  // Lays out and relocates the code and constants of an ELF object. It fills in the image, the entry and the imports.
  absl::StatusOr<CpuKernel> (*link)(std::string_view object) = nullptr;
};

CpuTraits X86Traits(const Target& target);
absl::StatusOr<CpuKernel> LinkX86Object(std::string_view object);
Target HostX86Target();
absl::StatusOr<Target> NamedX86Target(std::string_view name);

inline CpuTraits CpuTraitsOf(const Target& target) {
  switch (target.architecture) {
    case Architecture::kX86_64: return X86Traits(target);
    case Architecture::kCuda: break;
  }
  HF_FATAL(target.name, " is not a CPU");
}

}  // namespace hlofarm
