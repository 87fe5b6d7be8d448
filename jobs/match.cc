// The match job, which prepares the tuning of one computation without a device.
#include "autotune/tuning_job.h"
#include "jobs/backend_list.h"
#include "jobs/computation_job.h"

namespace hlofarm::jobs {

absl::StatusOr<MatchOutput> RunMatch(std::string_view payload, options::Effort effort) {
  Stopwatch stopwatch;
  HF_ASSIGN_OR_RETURN(ComputationJob job, ComputationJob::Read(payload));
  autotune::TuningJob tuning = autotune::ListCandidates(AllBackends(), job.unit, effort);
  // The default keeps the plan's payload, so an untuned request shares its build.
  MatchOutput output{.candidates = {job.ToInput()}, .timings = {{"list", stopwatch.Lap()}}};
  autotune::AddExpectedResults(tuning);
  output.timings.push_back({"reference", stopwatch.Lap()});
  for (const autotune::CandidateName& candidate : std::span(tuning.candidates).subspan(1)) {
    job.candidate = candidate;
    output.candidates.push_back(job.ToInput());
  }
  output.tuning_job = Encode(tuning);
  return output;
}

}  // namespace hlofarm::jobs
