// Runs the tuning of one computation again, from a repro file.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "compiler/import/reader.h"
#include "jobs/backend_list.h"
#include "jobs/computation_job.h"
#include "jobs/in_process.h"

namespace hlofarm::jobs {
namespace {

absl::StatusOr<std::vector<autotune::CandidateName>> ChooseCandidates(const backends::CompileUnit& unit,
                                                                      const autotune::CandidateName& wanted) {
  const autotune::BackendSupport support = autotune::QueryBackends(AllBackends(), unit);
  const auto backend = std::ranges::find(support.accepting, wanted.backend, &backends::Backend::name);
  if (backend == support.accepting.end()) {
    const auto refusal = std::ranges::find(support.refusals, wanted.backend, &options::Refusal::backend);
    return Invalid(wanted.backend, " does not take this computation",
                   refusal == support.refusals.end() ? " on this target" : Cat(": ", refusal->reason));
  }
  if (autotune::FindCandidate(unit, support, wanted)) return std::vector{wanted};
  std::vector<autotune::CandidateName> candidates;
  std::vector<std::string> names;
  for (const backends::Config& config : (*backend)->ListConfigs(unit)) {
    candidates.push_back({wanted.backend, config.name});
    names.push_back(config.name);
  }
  if (wanted.config.empty()) return candidates;
  return Invalid(wanted.backend, " has no config '", wanted.config, "' for this computation; it has ",
                 absl::StrJoin(names, "  "));
}

}  // namespace

absl::StatusOr<options::Choice> Replay(std::string_view computation, const options::CompileOptions& options,
                                       std::string_view backend, std::string_view config) {
  HF_ASSIGN_OR_RETURN(compiler::Module module, compiler::ReadModule(computation));
  // Reading the job checks that this host has its toolkit.
  HF_ASSIGN_OR_RETURN(ComputationJob job,
                      ComputationJob::Read(Encode(ComputationJob::For(std::move(module.entry), options))));
  autotune::TuningJob tuning{.unit = std::move(job.unit), .effort = options::Effort::kFull};
  HF_ASSIGN_OR_RETURN(tuning.candidates, ChooseCandidates(tuning.unit, {std::string(backend), std::string(config)}));
  autotune::AddExpectedResults(tuning);
  HF_ASSIGN_OR_RETURN(autotune::Measurement measurement, BuildAndMeasure(tuning));
  return std::move(measurement.winner->compiled.choice);
}

}  // namespace hlofarm::jobs
