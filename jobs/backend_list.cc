// The one list of back ends, and what the farm learns from it.
#include "jobs/backend_list.h"

#include <algorithm>
#include <array>
#include <functional>

#include "absl/strings/str_join.h"
#include "backends/cublaslt/cublaslt_backend.h"
#include "backends/cudnn/cudnn_backend.h"
#include "backends/llvm/llvm_backend.h"
#include "backends/onednn/onednn_backend.h"
#include "backends/triton/triton_backend.h"
#include "backends/xnnpack/xnnpack_backend.h"
#include "compiler/pipeline.h"
#include "jobs/stages.h"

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

}  // namespace

autotune::BackendList AllBackends() {
  static const std::array backends{&backends::OneDnnBackend(),   &backends::CudnnConvolutionBackend(),
                                   &backends::CublasLtBackend(), &backends::CudnnDotBackend(),
                                   &backends::LlvmBackend(),     &backends::XnnpackBackend(),
                                   &backends::TritonBackend()};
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

}  // namespace hlofarm::jobs
