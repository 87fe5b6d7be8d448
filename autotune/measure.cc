// The measure stage: checks each candidate on the device, races those that pass, and gives the winner.
#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "autotune/algorithm_names.h"
#include "autotune/checker.h"
#include "autotune/harness.h"
#include "autotune/in_process.h"
#include "autotune/race.h"
#include "compiler/cost/cost_model.h"
#include "jobs/stages.h"
#include "runtime/calls/stale_tuning.h"

namespace hlofarm {
namespace {

// A candidate may need this much scratch, and twice the default's and the region's own arrays.
constexpr int64_t kFreeScratchBytes = 64 << 20;
// Until one has run, only the cost model says how long a run may take. The first also loads the libraries.
constexpr double kSecondsForFirstRun = 60;
constexpr double kErrorOfEstimate = 1000;
constexpr double kSecondsForAnyRun = 4;
constexpr double kSlowestWorthWaitingFor = 30;

// Those with a time come first, from the fastest on, and then the rejected.
void SortTrials(std::vector<Trial>& trials) {
  std::ranges::sort(trials, {}, [](const Trial& trial) {
    return std::tie(trial.rejection, trial.nanoseconds, trial.backend, trial.config);
  });
}

// The candidates that were built, and what has become of each.
class Measurement {
 public:
  Measurement(const Contest& contest, Supervisor& supervisor)
      : contest_(contest),
        supervisor_(supervisor),
        subject_(contest.job.subject()),
        inputs_(subject_.region, contest.nan_operand) {}

  // Leaves out a candidate that was built to the same steps as an earlier one.
  absl::Status Admit(const std::vector<Contender>& contenders) {
    absl::flat_hash_set<std::string> seen;
    int64_t most_scratch = kFreeScratchBytes + 2 * InterfaceBytes(subject_.region);
    for (int number = 0; number < std::ssize(contenders); ++number) {
      Trial trial{contest_.candidates[number].backend, contest_.candidates[number].config, 0,
                  contenders[number].rejection};
      if (trial.rejection.empty()) {
        HF_ASSIGN_OR_RETURN(BuiltRegion built, Decode<BuiltRegion>(contenders[number].built));
        const int64_t scratch = built.routine.scratch_bytes;
        if (number == 0) most_scratch += 2 * scratch;
        if (!seen.insert(Encode(built.routine.steps, scratch, built.kernels)).second) continue;
        if (scratch <= most_scratch) {
          built_.push_back(std::move(built));
          entries_.push_back({number, std::move(trial)});
          continue;
        }
        trial.rejection = Cat("it needs too much memory: ", scratch >> 20, " MiB of scratch, where ",
                              most_scratch >> 20, " are allowed");
      }
      barred_.push_back(
          {number, std::move(trial),
           contenders[number].rejection.empty() ? Verdict::Kind::kRejectedMemory : contenders[number].cause});
    }
    return absl::OkStatus();
  }

  absl::StatusOr<MeasureOutput> Run() {
    if (built_.empty()) return NoneLeft();
    if (!contest_.untuned.empty()) return Untuned(contest_.untuned);
    Stopwatch stopwatch;
    absl::StatusOr<std::unique_ptr<Bench>> bench = Bench::Open(subject_, inputs_, built_);
    if (absl::IsResourceExhausted(bench.status())) return Untuned("its arrays did not fit in the measuring device");
    HF_ASSIGN_OR_RETURN(bench_, std::move(bench));
    MeasureOutput output{.timings = {{"fill", stopwatch.Lap()}}};
    if (subject_.target.device == DeviceKind::kCuda) HF_RETURN_IF_ERROR(NameAlgorithms());
    HF_RETURN_IF_ERROR(CheckAll());
    output.timings.push_back({"check", stopwatch.Lap()});

    std::vector<int> passed;
    std::vector<CandidateTimes> runners;
    for (int i = 0; i < std::ssize(entries_); ++i) {
      if (!entries_[i].trial.rejection.empty() || entries_[i].is_duplicate) continue;
      passed.push_back(i);
      runners.push_back({entries_[i].first_seconds, built_[i].routine.scratch_bytes,
                         entries_[i].trial.backend == contest_.job.prefer});
    }
    if (passed.empty()) return NoneLeft();
    const auto time = [&](size_t runner) {
      return OnStage(passed[runner], [&] { return bench_->Time(passed[runner]); });
    };
    HF_ASSIGN_OR_RETURN(const size_t winner,
                        Race(runners, RaceRules::For(contest_.effort, subject_.target.device), time));
    for (size_t runner = 0; runner < runners.size(); ++runner) {
      entries_[passed[runner]].trial.nanoseconds = std::max<int64_t>(std::llround(runners[runner].best() * 1e9), 1);
    }
    output.timings.push_back({"time", stopwatch.Lap()});
    output.built = Crown(passed[winner]);
    output.measured = std::ssize(passed);
    output.rejections = Rejections();
    return output;
  }

 private:
  struct Entry {
    int number;  // In the contest.
    Trial trial;
    Verdict::Kind cause = Verdict::Kind::kRejectedWrong;  // Of its rejection, if it has one.
    double first_seconds = 0;
    bool is_duplicate = false;  // Its rank means the same algorithm as an earlier one's.
  };

  // An error leaves the candidate on the stage, so that the supervisor holds it responsible.
  template <typename Run>
  std::invoke_result_t<Run> OnStage(int i, const Run& run) {
    const double estimate = EstimateSeconds(subject_.region, subject_.target.device);
    supervisor_.Enter(entries_[i].number, usual_seconds_ ? kSecondsForAnyRun + kSlowestWorthWaitingFor * *usual_seconds_
                                                         : kSecondsForFirstRun + kErrorOfEstimate * estimate);
    auto result = run();
    if (result.ok()) supervisor_.Leave();
    return result;
  }

  // A library that has no plan for a candidate has done the process no harm.
  bool RejectIfUnsupported(int i, const absl::Status& status) {
    if (!absl::IsUnimplemented(status)) return false;
    supervisor_.Leave();
    entries_[i].trial.rejection = Cat("it does not load: ", status.message());
    entries_[i].cause = Verdict::Kind::kRejectedUnbuilt;
    return true;
  }

  // From here on a candidate runs by the names of its algorithms, so what is checked is what an artifact will run.
  absl::Status NameAlgorithms() {
    absl::flat_hash_set<std::string> seen;
    for (int i = 0; i < std::ssize(entries_); ++i) {
      if (AlgorithmChoicesOf(built_[i].routine).empty()) continue;
      const absl::StatusOr<std::vector<Algorithm>> algorithms = OnStage(i, [&] { return bench_->FixAlgorithms(i); });
      if (RejectIfUnsupported(i, algorithms.status())) continue;
      HF_RETURN_IF_ERROR(algorithms.status());
      HF_RETURN_IF_ERROR(SetAlgorithms(*algorithms, built_[i].routine));
      Trial& trial = entries_[i].trial;
      trial.config = NameWithAlgorithms(trial.config, *algorithms);
      entries_[i].is_duplicate = !seen.insert(Encode(trial.backend, trial.config)).second;
    }
    return absl::OkStatus();
  }

  // Reading the operands back is slow, so at first it is done once for all candidates.
  absl::Status CheckAll() {
    Judge judge(contest_, inputs_, subject_.target.sm);
    HF_RETURN_IF_ERROR(CheckEach(judge, /*watch_operands=*/false));
    HF_ASSIGN_OR_RETURN(const bool intact, bench_->OperandsAreIntact());
    if (intact) return absl::OkStatus();
    for (Entry& entry : entries_) {
      if (entry.cause != Verdict::Kind::kRejectedUnbuilt) entry.trial.rejection.clear();
    }
    HF_RETURN_IF_ERROR(bench_->FillOperands());
    return CheckEach(judge, /*watch_operands=*/true);
  }

  absl::Status CheckEach(Judge& judge, bool watch_operands) {
    std::optional<Results> first_passed;
    int first = -1;
    for (int i = 0; i < std::ssize(entries_); ++i) {
      std::string& rejection = entries_[i].trial.rejection;
      if (!rejection.empty() || entries_[i].is_duplicate) continue;
      const absl::StatusOr<double> seconds = OnStage(i, [&] { return bench_->RunOnJunk(i); });
      if (RejectIfUnsupported(i, seconds.status())) continue;
      HF_ASSIGN_OR_RETURN(entries_[i].first_seconds, seconds);
      HF_ASSIGN_OR_RETURN(std::optional<std::string> fault, bench_->FindTrespass(i));
      HF_ASSIGN_OR_RETURN(const bool intact, watch_operands ? bench_->OperandsAreIntact() : true);
      if (!intact) {
        fault = "it overwrites an operand";
        HF_RETURN_IF_ERROR(bench_->FillOperands());
      }
      entries_[i].cause = fault ? Verdict::Kind::kRejectedTrespass : Verdict::Kind::kRejectedWrong;
      if (!fault) {
        Results results = bench_->LastResults();
        HF_RETURN_IF_ERROR(judge.SampleSuspects(*bench_, results, first_passed ? *first_passed : results));
        HF_ASSIGN_OR_RETURN(fault, judge.FindFault(results));
      }
      rejection = fault.value_or("");
      if (first_passed) {
        HF_ASSIGN_OR_RETURN(const std::optional<std::string> late_fault, judge.FindFault(*first_passed));
        if (!late_fault) continue;
        // Those that agreed with it must be looked at again.
        entries_[first].trial.rejection = *late_fault;
        first_passed.reset();
        i = first;
      } else if (!fault) {
        first = i;
        HF_ASSIGN_OR_RETURN(first_passed, bench_->KeepResults());
        usual_seconds_ = entries_[i].first_seconds;
      }
    }
    return absl::OkStatus();
  }

  std::vector<Trial> TrialsBut(int winner) const {
    std::vector<Trial> trials;
    for (int i = 0; i < std::ssize(entries_); ++i) {
      if (i != winner && !entries_[i].is_duplicate) trials.push_back(entries_[i].trial);
    }
    for (const Entry& entry : barred_) trials.push_back(entry.trial);
    SortTrials(trials);
    return trials;
  }

  std::vector<Verdict> Rejections() const {
    std::vector<Verdict> verdicts;
    for (const std::vector<Entry>* list : {&entries_, &barred_}) {
      for (const Entry& entry : *list) {
        if (!entry.trial.rejection.empty()) verdicts.push_back({entry.trial.backend, entry.cause});
      }
    }
    return verdicts;
  }

  std::string Crown(int winner) {
    Choice& choice = built_[winner].routine.choice;
    choice.winner = entries_[winner].trial;
    choice.others = TrialsBut(winner);
    if (subject_.target.device == DeviceKind::kCuda)
      choice.library = GpuHost::For({built_[winner].routine}).LibrariesOf(built_[winner].routine);
    return Encode(built_[winner]);
  }

  MeasureOutput Untuned(const std::string& why) {
    built_[0].routine.choice.untuned = why;
    return {Encode(built_[0])};
  }

  // Gives the fallbacks their turn. The choice keeps the rejections.
  absl::StatusOr<MeasureOutput> NoneLeft() {
    std::string reasons;
    for (const Trial& trial : TrialsBut(-1))
      Append(reasons, "; ", trial.backend, " ", trial.config, ": ", trial.rejection);
    if (contest_.fallbacks.empty())
      return Internal("every candidate for ", contest_.job.Named().computation, " was rejected", reasons);
    bench_.reset();
    Contest second = contest_;
    second.candidates = std::exchange(second.fallbacks, {});
    absl::StatusOr<MeasureOutput> output = BuildAndMeasure(second);
    if (!output.ok()) return Internal(output.status().message(), reasons);
    HF_ASSIGN_OR_RETURN(BuiltRegion winner, Decode<BuiltRegion>(output->built));
    std::ranges::copy(TrialsBut(-1), std::back_inserter(winner.routine.choice.others));
    SortTrials(winner.routine.choice.others);
    std::ranges::copy(Rejections(), std::back_inserter(output->rejections));
    output->built = Encode(winner);
    return output;
  }

  const Contest& contest_;
  Supervisor& supervisor_;
  const Subject subject_;
  const SeededInputs inputs_;
  std::vector<BuiltRegion> built_;
  std::vector<Entry> entries_;  // One for each of those.
  std::vector<Entry> barred_;   // Rejected without a run.
  std::unique_ptr<Bench> bench_;
  std::optional<double> usual_seconds_;
};

}  // namespace

absl::StatusOr<MeasureOutput> RunMeasure(std::string_view contest_bytes, const std::vector<Contender>& contenders,
                                         Supervisor& supervisor) {
  HF_ASSIGN_OR_RETURN(const Contest contest, Decode<Contest>(contest_bytes));
  HF_ASSIGN_OR_RETURN(const Target target, Target::Parse(contest.job.target));
  if (contenders.size() != contest.candidates.size())
    return Internal("measure did not get the candidates of its match");
  Measurement measurement(contest, supervisor);
  HF_RETURN_IF_ERROR(measurement.Admit(contenders));
  HF_ASSIGN_OR_RETURN(MeasureOutput output, measurement.Run());
  if (target.device == DeviceKind::kCuda) {
    HF_ASSIGN_OR_RETURN(output.platform, DescribeGpuPlatform());
  }
  return output;
}

}  // namespace hlofarm
