// The entry points whose answers depend on this host.
#include <algorithm>

#include "backends/cuda_toolkit.h"
#include "backends/llvm/resolve_target.h"
#include "jobs/backend_list.h"
#include "jobs/stages.h"
#include "runtime/calls/stale_tuning.h"
#include "runtime/device/device.h"

namespace hlofarm::jobs {
namespace {

bool CompilesFor(const backends::Backend& backend, const options::Target& target) {
  return backend.info().device.value_or(target.device()) == target.device();
}

}  // namespace

absl::StatusOr<options::Target> ResolveTarget(std::string_view spelling) {
  return backends::ResolveTargetSpelling(spelling);
}

options::CompileOptions ResolveSearchLevels(options::CompileOptions options) {
  for (const backends::Backend* backend : AllBackends()) {
    // Only a back end that some workers lack has a search level.
    if (backend->info().capabilities.empty()) continue;
    options::SearchLevel level = options.SearchOf(backend->name());
    if (!CompilesFor(*backend, options.target) || options.effort == options::Effort::kOff ||
        level == options::SearchLevel::kOff) {
      level = options::SearchLevel::kAuto;
    } else if (level == options::SearchLevel::kAuto &&
               (options.prefer == backend->name() || backend->CheckHost().ok())) {
      level = options::SearchLevel::kOn;
    }
    options.SetSearch(backend->name(), level);
  }
  return options;
}

std::vector<std::string> HostCapabilities() {
  std::vector<std::string> capabilities = CapabilityNames();
  for (const backends::Backend* backend : AllBackends()) {
    if (backend->CheckHost().ok()) continue;
    for (const std::string& lacking : backend->info().capabilities) std::erase(capabilities, lacking);
  }
  return capabilities;
}

absl::Status CheckHostCanBuild(const options::CompileOptions& options) {
  for (const backends::Backend* backend : AllBackends()) {
    const bool is_asked_for = options.prefer == backend->name() || !backend->WhyNotTuned(options);
    if (is_asked_for && CompilesFor(*backend, options.target)) HF_RETURN_IF_ERROR(backend->CheckHost());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> DescribeGpuPlatform() {
  static const absl::StatusOr<std::string> platform = []() -> absl::StatusOr<std::string> {
    HF_ASSIGN_OR_RETURN(const runtime::Device* const gpu, runtime::Device::Get(options::DeviceKind::kCuda));
    HF_ASSIGN_OR_RETURN(const std::string assembler, backends::AssemblerVersion());
    return Cat(gpu->model(), ", ", runtime::DescribeGpuLibraries(), ", nvJitLink ", assembler);
  }();
  return platform;
}

}  // namespace hlofarm::jobs
