#include "backends/replay.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "backends/routine.h"
#include "backends/tuner/contest.h"
#include "compiler/text/reader.h"

namespace hlofarm {
namespace {

class NoCache final : public KernelCache {
  std::optional<std::string> Find(const Digest& /*key*/) override { return std::nullopt; }
  void Insert(const Digest& /*key*/, std::string_view /*kernel*/) override {}
};

class NoSupervisor final : public Supervisor {
  void Enter(int /*candidate*/, double /*most_seconds*/) override {}
  void Leave() override {}
};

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
  RegionJob job{std::string(CompilerVersion()), options.target, "", options.starters, std::move(module.entry)};
  HF_ASSIGN_OR_RETURN(const MatchOutput matched, RunMatch(Encode(job), Effort::kFull));
  HF_ASSIGN_OR_RETURN(Contest contest, Decode<Contest>(matched.contest));
  HF_ASSIGN_OR_RETURN(contest.candidates, ChooseCandidates(job.subject(), options));

  NoCache cache;
  std::vector<std::string> built(contest.candidates.size());
  std::vector<Contender> contenders;
  for (size_t i = 0; i < built.size(); ++i) {
    job.pin = contest.candidates[i];
    absl::StatusOr<BuildOutput> output = RunBuild(Encode(job), cache);
    if (output.ok()) built[i] = std::move(output->built);
    contenders.push_back({built[i], output.ok() ? "" : Cat("it does not build: ", output.status().message())});
  }
  NoSupervisor supervisor;
  HF_ASSIGN_OR_RETURN(const MeasureOutput measured, RunMeasure(Encode(contest), contenders, supervisor));
  HF_ASSIGN_OR_RETURN(BuiltRegion winner, Decode<BuiltRegion>(measured.built));
  return std::move(winner.routine.choice);
}

}  // namespace hlofarm
