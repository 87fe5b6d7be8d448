#include "autotune/tuning_job.h"

#include <algorithm>

#include "compiler/cost/cost_model.h"

namespace hlofarm::autotune {
namespace {

// These limit a computation's operands and results. A CPU worker also holds two copies of the results.
constexpr int64_t kMaxCpuBytes = int64_t{2} << 30;
constexpr int64_t kMaxGpuBytes = int64_t{16} << 30;
constexpr double kMaxEstimatedSeconds = 2;

}  // namespace

TuningJob ListCandidates(BackendList backends, backends::CompileUnit unit, options::Effort effort) {
  BackendSupport support = QueryBackends(backends, unit);
  std::vector<CandidateName> candidates{ChooseDefault(unit, support).name()};
  std::vector<CandidateName> fallbacks;
  const backends::Backend* const first = support.accepting[0];
  for (const backends::Backend* backend : support.accepting) {
    if (backend != first && backend->WhyNotTuned(unit.options)) continue;
    std::vector<backends::Config> configs = backend->ListConfigs(unit);
    // Beside a preferred back end, the others are only there to compare with and to fall back on.
    if (backend != first && first->name() == unit.options.prefer) configs.resize(1);
    configs[0].promising |= backend == first;
    for (const backends::Config& config : configs) {
      const CandidateName name{backend->name(), config.name};
      if (name != candidates[0] && (config.promising || effort == options::Effort::kFull)) candidates.push_back(name);
    }
    if (std::ranges::count(candidates, backend->name(), &CandidateName::backend) == 0) {
      fallbacks.push_back({backend->name(), configs[0].name});
    }
  }
  // If even the back end that takes everything is measured and rejected, the fault lies elsewhere.
  if (std::ranges::count(fallbacks, UniversalBackend(backends).name(), &CandidateName::backend) == 0) fallbacks.clear();
  return {.unit = std::move(unit),
          .effort = effort,
          .candidates = std::move(candidates),
          .fallbacks = std::move(fallbacks)};
}

void AddExpectedResults(TuningJob& job) {
  const options::Target& target = job.unit.target();
  if (compiler::InterfaceBytes(job.unit.computation) > (target.is_gpu() ? kMaxGpuBytes : kMaxCpuBytes)) {
    job.untuned = "its arrays are too large to measure";
  } else if (compiler::EstimateSeconds(job.unit.computation, target.device()) > kMaxEstimatedSeconds) {
    job.untuned = "it runs too long to measure";
  } else {
    job.expected = SampleResults(job.unit.computation, target.sm, job.effort);
    if (!job.expected.samples.empty()) return;
    job.untuned = "the reference cannot check it";
  }
  job.candidates.resize(1);
  job.fallbacks.clear();
}

}  // namespace hlofarm::autotune
