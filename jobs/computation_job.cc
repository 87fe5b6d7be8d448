#include "jobs/computation_job.h"

#include <algorithm>

#include "backends/built_computation.h"
#include "backends/cuda_toolkit.h"
#include "jobs/backend_list.h"

namespace hlofarm::jobs {

// This resets the options that are known not to matter, so an option that it does not mention stays in every key.
ComputationJob ComputationJob::For(compiler::Computation computation, const options::CompileOptions& request) {
  ComputationJob job{.compiler = std::string(CompilerVersion()), .unit = {std::move(computation), request}};
  options::CompileOptions& options = job.unit.options;
  const options::CompileOptions defaults;
  // The computation itself shows all that these have changed.
  options.matmul_precision = defaults.matmul_precision;
  options.external_calls.clear();
  // These decide which builds are made, but not what a build gives.
  options.effort = defaults.effort;
  options.has_lock = options.locked = false;
  options.choices.clear();
  // Only CPU libraries have fusion roots.
  if (options.target.is_gpu()) options.fusion_roots = defaults.fusion_roots;

  std::vector<std::string_view> considering;
  for (const backends::Backend* backend : AllBackends()) {
    if (!backends::IsOpaqueCall(job.unit.computation) && backend->Considers(job.unit))
      considering.push_back(backend->name());
  }
  // A preference matters only if that back end and another one consider the computation.
  if (considering.size() < 2 || std::ranges::count(considering, options.prefer) == 0) options.prefer.clear();
  std::erase_if(options.searches, [&](const options::BackendSearch& search) {
    return search.level == options::SearchLevel::kOff || std::ranges::count(considering, search.backend) == 0;
  });
  return job;
}

absl::StatusOr<ComputationJob> ComputationJob::Read(std::string_view payload) {
  HF_ASSIGN_OR_RETURN(ComputationJob job, Decode<ComputationJob>(payload));
  if (job.compiler != CompilerVersion()) {
    return Unsupported("the job is for ", job.compiler, "; this worker has ", CompilerVersion());
  }
  const options::Target& target = job.unit.target();
  if (!target.is_gpu()) return job;
  HF_ASSIGN_OR_RETURN(const std::string toolkit, backends::CudaToolkitVersion());
  if (toolkit != target.toolkit) {
    return Unsupported("the job is for CUDA ", target.toolkit, "; this worker has CUDA ", toolkit);
  }
  return job;
}

// A back end that needs a capability is never a default, so it builds only where it is named or preferred.
BuildInput ComputationJob::ToInput() const {
  const std::string& name = candidate ? candidate->backend : unit.options.prefer;
  for (const backends::Backend* backend : AllBackends()) {
    if (backend->name() != name || backend->info().capabilities.empty()) continue;
    if (candidate || (backend->Considers(unit) && !backend->Refuses(unit))) {
      return {.payload = Encode(*this), .capabilities = backend->info().capabilities};
    }
  }
  return {.payload = Encode(*this)};
}

}  // namespace hlofarm::jobs
