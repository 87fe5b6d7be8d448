// The one list of back ends, and what the farm learns from it, in general and about this host.
#include "jobs/backend_list.h"

#include <algorithm>
#include <array>
#include <functional>

#include "absl/strings/str_join.h"
#include "backends/attention/attention_backend.h"
#include "backends/cpu_attention/cpu_attention_backend.h"
#include "backends/cuda_toolkit.h"
#include "backends/expansion/expansion_backend.h"
#include "backends/fft/fft_backends.h"
#include "backends/gemv/gemv_backend.h"
#include "backends/integer_dot/integer_dot_backend.h"
#include "backends/llvm/llvm_backend.h"
#include "backends/matrix_backend.h"
#include "backends/onednn/onednn_backend.h"
#include "backends/scan/scan_backend.h"
#include "backends/sort/sort_backend.h"
#include "backends/thin_dot/thin_dot_backend.h"
#include "backends/tiled_dot/tiled_dot_backend.h"
#include "backends/vendor_backends.h"
#include "compiler/pipeline.h"
#include "jobs/stages.h"
#include "runtime/calls/stale_tuning.h"
#include "runtime/device/device.h"

namespace hlofarm::jobs {
namespace {

// Joins the lists that `texts_of` gives for each back end, without repeats.
template <typename TextsOf>
std::vector<std::string> Collect(const TextsOf& texts_of) {
  std::vector<std::string> all;
  for (const backends::Backend* backend : AllBackends()) {
    for (const std::string& text : std::invoke(texts_of, backend->info())) {
      if (std::ranges::count(all, text) == 0) all.push_back(text);
    }
  }
  return all;
}

bool CompilesFor(const backends::Backend& backend, const options::Target& target) {
  return backend.info().device.value_or(target.device()) == target.device();
}

absl::StatusOr<backends::BuiltComputation> BuildDefault(const backends::CompileUnit& unit,
                                                        backends::BuildContext& context) {
  autotune::BackendSupport support = autotune::QueryBackends(AllBackends(), unit);
  const autotune::Candidate untuned = autotune::ChooseDefault(unit, support);
  return untuned.backend->Compile(unit, untuned.config, context);
}

}  // namespace

autotune::BackendList AllBackends() {
  static const backends::LlvmExpansionBackend llvm_expansion(BuildDefault);
  static const backends::ExpansionBackend expansion(BuildDefault);
  static const auto backends = std::to_array<const backends::Backend*>({
      &backends::OneDnnBackend(),
      &backends::CudnnConvolutionBackend(),
      &backends::ThinDotBackend(),
      &backends::GemvBackend(),
      &backends::TiledDotBackend(),
      &backends::CublasLtBackend(),
      &backends::CudnnDotBackend(),
      &backends::IntegerDotBackend(),
      &backends::LlvmBackend(),
      &backends::OneDnnSecondChoiceBackend(),
      &backends::TiledDotSecondChoiceBackend(),
      &backends::XnnpackBackend(),
      // The rest take whole algorithms, which none of those above considers.
      &backends::SortBackend(),
      &backends::SmallMatricesBackend(),
      &backends::CusolverBackend(),
      &backends::LapackBackend(),
      &backends::CpuFftBackend(),
      &backends::CufftBackend(),
      &backends::ScanBackend(),
      &backends::AttentionBackend(),
      &backends::CudnnAttentionBackend(),
      &backends::CpuAttentionBackend(),
      &backends::TiledGroupedDotBackend(),
      &llvm_expansion,
      &expansion,
      // Hosts may lack Triton, so it must never be the default, even for attention.
      &backends::TritonBackend(),
  });
  return backends;
}

std::vector<std::string> BackendNames() {
  return Collect([](const backends::BackendInfo& info) { return std::array{info.name}; });
}

std::vector<std::string> CapabilityNames() { return Collect(&backends::BackendInfo::capabilities); }

std::string LibraryVersions() { return absl::StrJoin(Collect(&backends::BackendInfo::library_versions), ", "); }

std::vector<std::string> StepNames() {
  std::vector<std::string> names = {"plan/read",    "plan/fuse",           "plan/partition",     "build/match",
                                    "match/list",   "match/reference",     "measure/fill",       "measure/check",
                                    "measure/time", "link/assign-buffers", "link/write-artifact"};
  for (const backends::Backend* backend : AllBackends()) {
    if (backend->info().compiles_kernels) names.push_back(Cat("build/", backend->name()));
  }
  for (const std::string_view pass : compiler::PassNames()) names.push_back(Cat("plan/", pass));
  return names;
}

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
