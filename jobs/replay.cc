#include "jobs/replay.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "autotune/in_process.h"
#include "backends/routine.h"
#include "compiler/import/reader.h"

namespace hlofarm {
namespace {

absl::StatusOr<std::vector<RegionJob::Pin>> ChooseCandidates(const Subject& subject, const ReplayOptions& options) {
  const Offers offers = AskBackends(subject, "");
  const auto backend = std::ranges::find(offers.takers, options.backend, &Backend::name);
  if (backend == offers.takers.end()) {
    const auto refusal = std::ranges::find(offers.refusals, options.backend, &Refusal::backend);
    return Invalid(options.backend, " does not take this computation",
                   refusal == offers.refusals.end() ? " on this target" : Cat(": ", refusal->reason));
  }
  if (FindCandidate(subject, offers, {options.backend, options.config})) {
    return std::vector<RegionJob::Pin>{{options.backend, options.config}};
  }
  std::vector<RegionJob::Pin> candidates;
  std::vector<std::string> names;
  for (const Config& config : (*backend)->ListConfigs(subject)) {
    candidates.push_back({options.backend, config.name});
    names.push_back(config.name);
  }
  if (options.config.empty()) return candidates;
  return Invalid(options.backend, " has no config '", options.config, "' for this computation; it has ",
                 absl::StrJoin(names, "  "));
}

}  // namespace

absl::StatusOr<Choice> Replay(std::string_view region, const ReplayOptions& options) {
  HF_ASSIGN_OR_RETURN(Module module, ReadModule(region));
  const RegionJob job{std::string(CompilerVersion()), options.target, "", options.starters, std::move(module.entry)};
  HF_ASSIGN_OR_RETURN(const MatchOutput matched, RunMatch(Encode(job), Effort::kFull));
  HF_ASSIGN_OR_RETURN(Contest contest, Decode<Contest>(matched.contest));
  HF_ASSIGN_OR_RETURN(contest.candidates, ChooseCandidates(job.subject(), options));
  contest.fallbacks.clear();
  HF_ASSIGN_OR_RETURN(const MeasureOutput measured, BuildAndMeasure(contest));
  HF_ASSIGN_OR_RETURN(BuiltRegion winner, Decode<BuiltRegion>(measured.built));
  return std::move(winner.routine.choice);
}

}  // namespace hlofarm
