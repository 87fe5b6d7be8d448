#include "autotune/selection.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "absl/strings/str_join.h"
#include "autotune/algorithm_names.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/fusion.h"

namespace hlofarm {
namespace {

// `fast` tunes a region with this share of the estimated time, and further ones until it has covered most of it.
constexpr double kMajorShare = 0.01;
constexpr double kCoveredShare = 0.9;
constexpr size_t kMaxTunedFast = 64;
constexpr double kGuessedTrips = 16;
constexpr size_t kMaxNamedInError = 5;

void CountRuns(const Computation& program, double times, std::vector<double>& runs) {
  for (const Instruction& op : program.instructions) {
    if (op.opcode == Opcode::kCall) runs[op.index()] += times;
    const double trips = op.opcode != Opcode::kWhile ? 1
                         : op.attributes             ? static_cast<double>(op.index())
                                                     : kGuessedTrips;
    for (const Body& body : op.bodies) CountRuns(*body, std::min(times * trips, 1e15), runs);
  }
}

// The lock file's choice for a job, or why it has none that can be used.
absl::StatusOr<Choice> LockedChoice(const RegionJob& job, const TuningOptions& options) {
  const Choice named = job.Named();
  const auto choice = std::ranges::lower_bound(options.choices, named.key, {}, &Choice::key);
  if (choice == options.choices.end() || choice->key != named.key) return Invalid("no choice for ", named.computation);
  const Trial& winner = choice->winner;
  if (winner.nanoseconds == 0 && options.effort != Effort::kOff)
    return Invalid("an untuned choice for ", named.computation);
  const Subject subject = job.subject();
  Offers offers = AskBackends(subject, job.prefer);
  if (const auto refusal = std::ranges::find(offers.refusals, winner.backend, &Refusal::backend);
      refusal != offers.refusals.end()) {
    return Invalid(winner.backend, " for ", named.computation, ", which is refused: ", refusal->reason);
  }
  const std::optional<Candidate> candidate = FindCandidate(subject, offers, {winner.backend, winner.config});
  if (!candidate)
    return Invalid("a config for ", named.key, " that this hlofarm lacks (", winner.backend, " ", winner.config, ")");
  if (candidate->config.rank && AlgorithmsInName(winner.config).empty() && options.effort != Effort::kOff)
    return Invalid("a rank in place of an algorithm for ", named.computation);
  if (winner.nanoseconds > 0 || !CallOutsideEnvelope(subject, *candidate->backend, candidate->config)) return *choice;
  // Nothing has checked it, so the default of today takes its place.
  const Candidate untuned = ChooseDefault(subject, offers);
  Choice safe = *choice;
  safe.winner = {std::string(untuned.backend->name()), untuned.config.name};
  return safe;
}

// What runs in a library's place outside its envelope can be so slow that no estimate of its share holds.
bool NeedsCheckToUseLibrary(const RegionJob& job) {
  if (!FindContraction(job.region)) return false;
  const Subject subject = job.subject();
  Offers offers = AskBackends(subject, job.prefer);
  return ChooseDefault(subject, offers).backend != offers.takers[0];
}

absl::Status PinLocked(const TuningOptions& options, std::vector<RegionJob>& jobs, Agenda& agenda) {
  std::vector<std::string> lacking;
  for (size_t i = 0; i < jobs.size(); ++i) {
    absl::StatusOr<Choice> choice = LockedChoice(jobs[i], options);
    if (choice.ok()) {
      jobs[i].pin = {choice->winner.backend, choice->winner.config};
      agenda.decisions[i].locked = *std::move(choice);
    } else {
      lacking.emplace_back(choice.status().message());
    }
  }
  if (!options.locked || lacking.empty()) return absl::OkStatus();
  const size_t count = lacking.size();
  lacking.resize(std::min(count, kMaxNamedInError));
  return Invalid("the lock file does not decide ", count, " of ", jobs.size(),
                 " computations for this target and these options: it has ", absl::StrJoin(lacking, "; "),
                 count > lacking.size() ? "; and so on" : "", ". Compile once without --locked");
}

}  // namespace

void Decision::Complete(Choice& choice) const {
  if (locked) {
    choice = *locked;
  } else if (choice.winner.nanoseconds == 0 && choice.untuned.empty()) {
    choice.untuned = why_untuned;
  } else if (lacks_triton) {
    choice.others.push_back({.backend = std::string(TritonBackend().name()),
                             .rejection = "the host that asked has no Triton, or --triton was off"});
  }
}

void StateAbsences(Routine& routine) {
  std::erase_if(routine.choice.others, [&](const Trial& trial) {
    const bool has_refused = std::ranges::count(routine.refusals, trial.backend, &Refusal::backend) > 0;
    if (trial.config.empty() && !has_refused) routine.refusals.push_back({trial.backend, trial.rejection});
    return trial.config.empty();
  });
}

void WarnOfRejectedBackends(const Choice& choice, std::vector<std::string>& warnings) {
  // The rejected come last, so a back end that is first seen among them has no other.
  std::set<std::string> seen{choice.winner.backend};
  for (const Trial& trial : choice.others) {
    if (!seen.insert(trial.backend).second || trial.rejection.empty()) continue;
    warnings.push_back(Cat("every candidate of ", trial.backend, " for ", choice.computation, " was rejected, so ",
                           choice.winner.backend, " runs it; ", trial.config, ": ", trial.rejection));
  }
}

absl::StatusOr<Agenda> PlanTuning(const Computation& program, DeviceKind device, const TuningOptions& options,
                                  std::vector<RegionJob>& jobs) {
  Agenda agenda;
  agenda.decisions.resize(
      jobs.size(), {.why_untuned = options.effort == Effort::kOff ? "tuning is off" : "a minor share of the run time"});
  if (options.has_lock) HF_RETURN_IF_ERROR(PinLocked(options, jobs, agenda));
  if (options.effort == Effort::kOff) return agenda;

  std::vector<double> seconds(jobs.size());
  CountRuns(program, 1, seconds);
  for (size_t i = 0; i < jobs.size(); ++i) seconds[i] *= EstimateSeconds(jobs[i].region, device);
  const double total = std::accumulate(seconds.begin(), seconds.end(), 0.0);
  std::vector<uint32_t> order(jobs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](uint32_t i) { return std::pair(-seconds[i], i); });
  double covered = 0;
  for (const uint32_t i : order) {
    const bool matters =
        (seconds[i] >= kMajorShare * total || covered < kCoveredShare * total) && agenda.to_tune.size() < kMaxTunedFast;
    covered += seconds[i];
    agenda.decisions[i].lacks_triton =
        jobs[i].triton == TritonUse::kNone && !jobs[i].NeedsTriton() && TritonBackend().Considers(jobs[i].subject());
    if (jobs[i].pin) continue;
    if (!matters && options.effort != Effort::kFull && !options.has_lock && !NeedsCheckToUseLibrary(jobs[i])) continue;
    agenda.to_tune.push_back(i);
    agenda.decisions[i].why_untuned = "the deadline came first";
  }
  return agenda;
}

}  // namespace hlofarm
