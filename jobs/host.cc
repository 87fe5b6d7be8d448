// The entry points whose answers depend on this host.
#include <algorithm>

#include "backends/cuda_toolkit.h"
#include "backends/llvm/resolve_target.h"
#include "jobs/backend_list.h"
#include "jobs/stages.h"
#include "runtime/calls/stale_tuning.h"
#include "runtime/device/device.h"

namespace hlofarm {
namespace {

bool CompilesFor(const Backend& backend, const Target& target) {
  return backend.info().device.value_or(target.device()) == target.device();
}

}  // namespace

absl::StatusOr<Target> ResolveTarget(std::string_view spelling) { return ResolveTargetSpelling(spelling); }

CompileOptions ResolveSearchLevels(CompileOptions options) {
  for (const Backend* backend : AllBackends()) {
    // Only a back end that some workers lack has a search level.
    if (backend->info().capabilities.empty()) continue;
    SearchLevel level = options.SearchOf(backend->name());
    if (!CompilesFor(*backend, options.target) || options.effort == Effort::kOff || level == SearchLevel::kOff) {
      level = SearchLevel::kAuto;
    } else if (level == SearchLevel::kAuto && (options.prefer == backend->name() || backend->CheckHost().ok())) {
      level = SearchLevel::kOn;
    }
    options.SetSearch(backend->name(), level);
  }
  return options;
}

std::vector<std::string> HostCapabilities() {
  std::vector<std::string> capabilities = CapabilityNames();
  for (const Backend* backend : AllBackends()) {
    if (backend->CheckHost().ok()) continue;
    for (const std::string& lacking : backend->info().capabilities) std::erase(capabilities, lacking);
  }
  return capabilities;
}

absl::Status CheckHostCanBuild(const CompileOptions& options) {
  for (const Backend* backend : AllBackends()) {
    const bool is_asked_for = options.prefer == backend->name() || !backend->WhyNotTuned(options);
    if (is_asked_for && CompilesFor(*backend, options.target)) HF_RETURN_IF_ERROR(backend->CheckHost());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> DescribeGpuPlatform() {
  static const absl::StatusOr<std::string> platform = []() -> absl::StatusOr<std::string> {
    HF_ASSIGN_OR_RETURN(const Device* const gpu, Device::Get(DeviceKind::kCuda));
    HF_ASSIGN_OR_RETURN(const std::string assembler, AssemblerVersion());
    return Cat(gpu->model(), ", ", DescribeGpuLibraries(), ", nvJitLink ", assembler);
  }();
  return platform;
}

}  // namespace hlofarm
