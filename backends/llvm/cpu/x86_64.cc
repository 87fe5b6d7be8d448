#include "backends/llvm/cpu/architecture.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/X86TargetParser.h"

namespace hlofarm::backends {
namespace {

// Generated code can profit from these features, and the runtime knows how to check for them.
constexpr std::string_view kUsefulFeatures[] = {
    "sse3",     "ssse3",    "sse4.1",     "sse4.2",      "popcnt",       "lzcnt",           "bmi",      "bmi2",
    "movbe",    "f16c",     "fma",        "avx",         "avx2",         "avx512f",         "avx512cd", "avx512bw",
    "avx512dq", "avx512vl", "avx512vbmi", "avx512vbmi2", "avx512bitalg", "avx512vpopcntdq",
};

options::Target MakeTarget(std::string_view name, const llvm::StringMap<bool>& features) {
  options::Target target{.architecture = options::Architecture::kX86_64, .name = std::string(name)};
  for (const std::string_view feature : kUsefulFeatures) {
    if (features.lookup(feature)) target.features.emplace_back(feature);
  }
  return target;
}

void InitializeLlvm() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
}

}  // namespace

CpuTraits X86Traits(const options::Target& target) {
  const bool has_avx512 = target.Has("avx512vl");
  const int narrower_bytes = target.Has("avx") ? 32 : 16;
  return {.triple = "x86_64-unknown-linux-gnu",
          .baseline_cpu = "x86-64",
          .vector_bytes = has_avx512 ? 64 : narrower_bytes,
          .vector_registers = has_avx512 ? 32 : 16,
          .vector_register_prefix = "xmm",
          .initialize_llvm = InitializeLlvm,
          .link = LinkX86Object};
}

options::Target HostX86Target() { return MakeTarget(llvm::sys::getHostCPUName(), llvm::sys::getHostCPUFeatures()); }

absl::StatusOr<options::Target> NamedX86Target(std::string_view name) {
  if (llvm::X86::parseArchX86(name, /*Only64Bit=*/true) == llvm::X86::CK_None) {
    return Invalid("LLVM knows no x86-64 CPU named '", name, "'; try x86-64-v3, x86-64-v4, znver4 or sapphirerapids");
  }
  llvm::SmallVector<llvm::StringRef, 64> listed;
  llvm::X86::getFeaturesForCPU(name, listed);
  llvm::StringMap<bool> features;
  for (const llvm::StringRef feature : listed) {
    features[feature] = true;
    llvm::X86::updateImpliedFeatures(feature, /*Enabled=*/true, features);
  }
  return MakeTarget(name, features);
}

}  // namespace hlofarm::backends
