// Everything in code generation that depends on a CPU's instruction set. x86_64.cc is the one implementation.
#pragma once

#include <string_view>

#include "artifact/artifact.h"
#include "options/target.h"

namespace hlofarm::backends {

inline constexpr const char* kCpuEntryName = "kernel";

// What the emitters must know about a CPU target.
struct CpuTraits {
  std::string_view triple;
  std::string_view baseline_cpu;  // LLVM's name for a CPU that has no optional features.
  int vector_bytes = 0;
  int vector_registers = 0;
  std::string_view vector_register_prefix;  // With a number, it names a register in inline assembly.
  // LLVM's intrinsic that multiplies two vectors of s16 and adds each pair of products in 32 bits, if there is one.
  std::string_view multiply_pairs;
  void (*initialize_llvm)() = nullptr;
  // Lays out and relocates the code and constants of an ELF object. It fills in the image, the entry and the imports.
  absl::StatusOr<artifact::CpuKernel> (*link)(std::string_view object) = nullptr;
};

CpuTraits X86Traits(const options::Target& target);
options::Target HostX86Target();
absl::StatusOr<options::Target> NamedX86Target(std::string_view name);

inline CpuTraits CpuTraitsOf(const options::Target& target) {
  switch (target.architecture) {
    case options::Architecture::kX86_64: return X86Traits(target);
    case options::Architecture::kCuda: break;
  }
  HF_FATAL(target.name, " is not a CPU");
}

}  // namespace hlofarm::backends
