#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "backends/cuda_toolkit.h"
#include "jobs/stages.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/X86TargetParser.h"
#include "options/hardware.h"
#include "options/target.h"
#include "runtime/executor/executable.h"

namespace hlofarm {
namespace {

// Those that generated code can profit from, and that the runtime knows how to look for.
constexpr std::string_view kUsefulFeatures[] = {
    "sse3",     "ssse3",    "sse4.1",     "sse4.2",      "popcnt",       "lzcnt",           "bmi",      "bmi2",
    "movbe",    "f16c",     "fma",        "avx",         "avx2",         "avx512f",         "avx512cd", "avx512bw",
    "avx512dq", "avx512vl", "avx512vbmi", "avx512vbmi2", "avx512bitalg", "avx512vpopcntdq",
};

template <typename Predicate>
Target CpuTarget(std::string name, const Predicate& has) {
  Target target{.device = DeviceKind::kCpu, .name = std::move(name)};
  for (const std::string_view feature : kUsefulFeatures) {
    if (has(llvm::StringRef(feature))) target.features.emplace_back(feature);
  }
  return target;
}

absl::StatusOr<Target> NamedCpu(std::string_view name) {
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
  return CpuTarget(std::string(name), [&](llvm::StringRef feature) { return features.lookup(feature); });
}

absl::StatusOr<Target> GpuTarget(int sm) {
  if (std::ranges::find(kGpuCapabilities, sm) == std::end(kGpuCapabilities)) {
    return Invalid("sm_", sm, " is not a GPU that we compile for; those are sm_",
                   absl::StrJoin(kGpuCapabilities, ", sm_"));
  }
  HF_ASSIGN_OR_RETURN(std::string toolkit, CudaToolkitVersion());
  return Target{.device = DeviceKind::kCuda, .name = Cat("sm_", sm), .sm = sm, .toolkit = std::move(toolkit)};
}

bool ParseCapability(std::string_view name, int& sm) {
  return name.starts_with("sm_") && absl::SimpleAtoi(ToAbsl(name.substr(3)), &sm);
}

absl::StatusOr<Target> TargetSpelled(std::string_view spelling) {
  if (spelling == "cpu") {
    const llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
    return CpuTarget(llvm::sys::getHostCPUName().str(),
                     [&](llvm::StringRef feature) { return features.lookup(feature); });
  }
  if (spelling.starts_with("cpu:")) return NamedCpu(spelling.substr(4));
  if (spelling == "cuda") {
    HF_RETURN_IF_ERROR(CudaToolkitVersion().status());
    const absl::StatusOr<int> sm = LocalGpuCapability();
    if (!sm.ok()) return Invalid(sm.status().message(), "; to compile for a GPU elsewhere, name it, as in cuda:sm_90");
    return GpuTarget(*sm);
  }
  if (int sm = 0; spelling.starts_with("cuda:") && ParseCapability(spelling.substr(5), sm)) return GpuTarget(sm);
  return Invalid("unknown target '", spelling, "'; use cpu, cpu:NAME, cuda or cuda:sm_NN");
}

}  // namespace

absl::StatusOr<std::string> ResolveTarget(std::string_view spelling) {
  HF_ASSIGN_OR_RETURN(const Target target, TargetSpelled(spelling));
  return target.ToString();
}

absl::StatusOr<Target> Target::Parse(std::string_view resolved) {
  const std::vector<std::string> parts = absl::StrSplit(ToAbsl(resolved), ':');
  if (parts.size() == 3 && parts[0] == "cpu") {
    const std::vector<std::string> listed = absl::StrSplit(parts[2], ',');
    return CpuTarget(parts[1],
                     [&](llvm::StringRef feature) { return std::ranges::find(listed, feature) != listed.end(); });
  }
  if (int sm = 0; parts.size() == 3 && parts[0] == "cuda" && ParseCapability(parts[1], sm)) {
    return Target{.device = DeviceKind::kCuda, .name = parts[1], .sm = sm, .toolkit = parts[2]};
  }
  return Invalid("'", resolved, "' does not describe a target");
}

std::string Target::ToString() const {
  return device == DeviceKind::kCpu ? Cat("cpu:", name, ":", absl::StrJoin(features, ","))
                                    : Cat("cuda:", name, ":", toolkit);
}

bool Target::Has(std::string_view feature) const { return std::ranges::find(features, feature) != features.end(); }

}  // namespace hlofarm
