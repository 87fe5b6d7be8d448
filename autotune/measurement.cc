#include "autotune/measurement.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "autotune/candidate_runner.h"
#include "autotune/candidates.h"
#include "autotune/checking/algorithms/algorithms.h"
#include "autotune/checking/reference.h"
#include "autotune/choices.h"
#include "autotune/timing/rounds.h"
#include "compiler/cost/cost_model.h"
#include "runtime/calls/handler_table.h"
#include "runtime/calls/host_needs.h"
#include "runtime/calls/stale_tuning.h"

namespace hlofarm::autotune {
namespace {

namespace interpreter = compiler::interpreter;
using enum options::Refusal::Kind;

// A candidate may use this much scratch, plus twice the default's scratch and twice the computation's own arrays.
constexpr int64_t kFreeScratchBytes = 64 << 20;
// Until a candidate has passed, the time limit of a run comes from the cost model. The first run also loads libraries.
constexpr double kSecondsForFirstRun = 60;
constexpr double kMaxErrorOfEstimate = 1000;
// After that, it comes from the time of that candidate.
constexpr double kSecondsForAnyRun = 4;
constexpr double kMaxSlowdown = 30;

constexpr size_t kMaxOutliers = 4;
constexpr int64_t kElementsComparedAtOnce = 256;
// Poison can be a right answer too, so it counts for less than a real difference.
constexpr double kExcessOfPoison = 2;

double Median(std::vector<double> numbers) {
  if (numbers.empty()) return 0;
  std::ranges::nth_element(numbers, numbers.begin() + std::ssize(numbers) / 2);
  return numbers[numbers.size() / 2];
}

// This loop is vectorized, for the types that large results have. `Bits` holds the high bits of an f32.
template <typename Bits>
bool AreClose(const Tensor& a, const Tensor& b, int64_t first, int64_t end, float absolute, float relative) {
  const auto at = [](const Tensor& tensor, int64_t i) {
    return std::bit_cast<float>(uint32_t{reinterpret_cast<const Bits*>(tensor.data())[i]} << (32 - 8 * sizeof(Bits)));
  };
  int close = 1;
  for (int64_t i = first; i < end; ++i)
    close &= static_cast<int>(std::abs(at(a, i) - at(b, i)) <= absolute + relative * std::abs(at(b, i)));
  return close != 0;
}

// Holds the excess and the position of each outlier. An excess is a multiple of the usual difference.
using Outliers = std::vector<std::pair<double, int64_t>>;

// Updates `worst` from one block, which starts at the position `origin`.
void AddOutliers(const Tensor& result, const Tensor& passed, int64_t origin, UsualDifference usual, Outliers& worst) {
  const Type type = result.type();
  const int64_t count = result.shape().Count();
  const uint64_t poison = uint64_t{kPoisonByte} * 0x0101010101010101 >> (64 - 8 * ByteWidth(type));
  for (int64_t first = 0; first < count; first += kElementsComparedAtOnce) {
    const int64_t end = std::min(first + kElementsComparedAtOnce, count);
    if (type == Type::kF32 && AreClose<uint32_t>(result, passed, first, end, usual.absolute, usual.relative)) continue;
    if (type == Type::kBF16 && AreClose<uint16_t>(result, passed, first, end, usual.absolute, usual.relative)) continue;
    for (int64_t i = first; i < end; ++i) {
      const interpreter::Element a = interpreter::Load(result, i);
      const interpreter::Element b = interpreter::Load(passed, i);
      double excess = a.low != b.low ? INFINITY : a.low == poison ? kExcessOfPoison : 0;
      if (IsFloat(type) && a.low != b.low && a.low != poison) {
        const double x = interpreter::FloatValue(type, a);
        const double y = interpreter::FloatValue(type, b);
        if (x == y || (std::isnan(x) && std::isnan(y))) continue;
        if (std::isfinite(x - y)) excess = std::abs(x - y) / (usual.absolute + usual.relative * std::abs(y));
      }
      if (const auto least = std::ranges::min_element(worst); excess > least->first) *least = {excess, origin + i};
    }
  }
}

std::string Spell(Type type, const ValueWithError& number) {
  if (IsFloat(type)) return absl::StrFormat("%.7g", number.value);
  return IsSigned(type) ? Cat(interpreter::IntegerValue(type, {number.bits})) : Cat(number.bits);
}

// Checks candidates' results against samples from the reference. It also compares every element with that of a
// candidate that has passed, and where the two differ most, the reference decides which is wrong. The job and the
// inputs must outlive it. Not thread-safe.
class ResultChecker {
 public:
  ResultChecker(const TuningJob& job, const SeededInputs& inputs)
      : max_work_(MaxWorkPerSample(job.effort)),
        reference_(job.unit.computation, inputs, job.unit.target().sm),
        samples_(job.expected.samples) {
    for (int result = 0; result < std::ssize(job.unit.computation.results); ++result) {
      std::vector<double> absolute;
      std::vector<double> relative;
      for (const Sample& sample : samples_) {
        if (sample.result != result || !std::isfinite(sample.expected.value)) continue;
        absolute.push_back(sample.expected.error);
        if (std::abs(sample.expected.value) > sample.expected.error)
          relative.push_back(sample.expected.error / std::abs(sample.expected.value));
      }
      usual_differences_.push_back({Median(std::move(absolute)) / 2, Median(std::move(relative)) / 2});
    }
  }

  // Adds samples where `results` differ most from `passed`, or still hold poison. The two may be the same.
  absl::Status SampleOutliers(CandidateRunner& runner, const DeviceResults& results, const DeviceResults& passed) {
    for (int result = 0; result < std::ssize(usual_differences_); ++result) {
      Outliers worst(kMaxOutliers, {1.0, -1});
      HF_ASSIGN_OR_RETURN(const Dims blocks,
                          runner.BlocksToCompare(results, passed, result, usual_differences_[result], kMaxOutliers));
      for (const int64_t block : blocks) {
        HF_ASSIGN_OR_RETURN(const Tensor actual, results.Block(result, block));
        HF_ASSIGN_OR_RETURN(const Tensor accepted, passed.Block(result, block));
        AddOutliers(actual, accepted, block * kElementsInBlock, usual_differences_[result], worst);
      }
      for (const auto& [excess, position] : worst) {
        if (position >= 0) samples_.push_back({result, position, reference_.Element(result, position, max_work_)});
      }
    }
    return absl::OkStatus();
  }

  // Describes the first sample that the results get wrong, if there is one.
  absl::StatusOr<std::optional<std::string>> FindMismatch(DeviceResults& results) const {
    for (const auto& [result, position, expected] : samples_) {
      const Type type = results.shapes()[result].type;
      HF_ASSIGN_OR_RETURN(const interpreter::Element actual, results.At(result, position));
      if (expected.Admits(type, actual)) continue;
      return Cat("it is wrong: element ", position, " of result ", result, " is ",
                 Spell(type, ValueWithError::Exactly(type, actual)), ", not ", Spell(type, expected),
                 expected.is_exact() ? "" : absl::StrFormat(" within %.2g", expected.error));
    }
    return std::nullopt;
  }

 private:
  const int64_t max_work_;
  Reference reference_;
  std::vector<Sample> samples_;
  std::vector<UsualDifference> usual_differences_;  // One for each result.
};

// Takes the candidates of one job through their checks and their timing.
class Tuner {
 public:
  Tuner(const TuningJob& job, Supervisor& supervisor)
      : job_(job), unit_(job.unit), supervisor_(supervisor), inputs_(unit_.computation, job.expected.nan_operand) {}

  // Drops a candidate that was built to the same steps as an earlier one, and rejects one that needs too much memory.
  void Admit(std::vector<BuildOutcome> builds) {
    absl::flat_hash_set<std::string> seen;
    int64_t max_scratch = kFreeScratchBytes + 2 * compiler::InterfaceBytes(unit_.computation);
    for (int number = 0; number < std::ssize(builds); ++number) {
      Entry entry{.number = number, .trial = {job_.candidates[number].backend, job_.candidates[number].config}};
      if (const auto* refusal = std::get_if<options::Refusal>(&builds[number])) {
        never_run_.emplace_back(std::move(entry)).Reject(refusal->kind, refusal->reason);
        continue;
      }
      auto& built = std::get<backends::BuiltComputation>(builds[number]);
      const int64_t scratch = built.compiled.scratch_bytes;
      if (number == 0) max_scratch += 2 * scratch;
      if (!seen.insert(Encode(built.compiled.steps, scratch, built.kernels)).second) continue;
      if (scratch > max_scratch) {
        entry.Reject(kRejectedMemory, Cat("it needs too much memory: ", scratch >> 20, " MiB of scratch, where ",
                                          max_scratch >> 20, " are allowed"));
        never_run_.push_back(std::move(entry));
      } else {
        built_.push_back(std::move(built));
        entries_.push_back(std::move(entry));
      }
    }
  }

  absl::StatusOr<Measurement> Run() {
    if (built_.empty()) return Summarize(std::nullopt);
    if (!job_.untuned.empty()) return KeepDefault(job_.untuned);
    Stopwatch stopwatch;
    HF_ASSIGN_OR_RETURN(runtime::Device* const device, runtime::Device::Get(unit_.target().device()));
    const absl::Status loaded = runner_.emplace(unit_, inputs_, *device).Load(built_);
    if (absl::IsResourceExhausted(loaded)) return KeepDefault("its arrays did not fit in the measuring device");
    HF_RETURN_IF_ERROR(loaded);
    timings_.push_back({"fill", stopwatch.Lap()});
    RejectMissingLibraries();
    HF_RETURN_IF_ERROR(ResolveAlgorithms());
    HF_RETURN_IF_ERROR(CheckAll());
    timings_.push_back({"check", stopwatch.Lap()});

    std::vector<int> passed;
    std::vector<CandidateTimes> times;
    for (int i = 0; i < std::ssize(entries_); ++i) {
      if (!entries_[i].is_active()) continue;
      passed.push_back(i);
      times.push_back({.first_seconds = entries_[i].first_seconds,
                       .scratch_bytes = built_[i].compiled.scratch_bytes,
                       .preferred = entries_[i].trial.backend == unit_.options.prefer});
    }
    if (passed.empty()) return Summarize(std::nullopt);
    const auto time = [&](size_t k) { return Supervised(passed[k], [&] { return runner_->Time(passed[k]); }); };
    HF_ASSIGN_OR_RETURN(const size_t winner,
                        TimeAndSelect(times, TimingRules::For(job_.effort, unit_.target().device()), time));
    for (size_t k = 0; k < passed.size(); ++k) {
      entries_[passed[k]].trial.nanoseconds = std::max<int64_t>(std::llround(times[k].best() * 1e9), 1);
    }
    timings_.push_back({"time", stopwatch.Lap()});
    return Summarize(passed[winner]);
  }

 private:
  // The state of one candidate.
  struct Entry {
    int number = 0;  // Its index among the job's candidates.
    options::Trial trial;
    options::Refusal::Kind cause = kRejectedWrong;  // The kind of its rejection, if it has one.
    double first_seconds = 0;
    bool is_duplicate = false;  // Whether its rank stands for the same algorithm as an earlier candidate's.

    bool is_active() const { return trial.rejection.empty() && !is_duplicate; }
    void Reject(options::Refusal::Kind kind, std::string reason) {
      cause = kind;
      trial.rejection = std::move(reason);
    }
  };

  // Calls `run` under the supervisor's time limit. After an error it does not call Leave, so the candidate is blamed.
  template <typename Run>
  std::invoke_result_t<Run> Supervised(int i, const Run& run) {
    const double estimate = compiler::CostModel(unit_.target()).EstimateSeconds(unit_.computation);
    supervisor_.Enter(entries_[i].number, usual_seconds_ ? kSecondsForAnyRun + kMaxSlowdown * *usual_seconds_
                                                         : kSecondsForFirstRun + kMaxErrorOfEstimate * estimate);
    auto result = run();
    if (result.ok()) supervisor_.Leave();
    return result;
  }

  // A library that has no plan for a candidate has not harmed the process, so measuring can go on in it.
  bool RejectIfUnsupported(int i, const absl::Status& status) {
    if (!absl::IsUnimplemented(status)) return false;
    supervisor_.Leave();
    entries_[i].Reject(kRejectedUnbuilt, Cat("it does not load: ", status.message()));
    return true;
  }

  void RejectMissingLibraries() {
    for (size_t i = 0; i < entries_.size(); ++i) {
      const absl::Status found = runtime::CheckHostHasLibraries(built_[i].compiled.steps, unit_.target().device());
      if (!found.ok()) entries_[i].Reject(kRejectedUnbuilt, Cat("it does not load: ", found.message()));
    }
  }

  // Replaces ranks with algorithms before any check, so that what is checked is what an artifact will run.
  absl::Status ResolveAlgorithms() {
    absl::flat_hash_set<std::string> seen;
    for (int i = 0; i < std::ssize(entries_); ++i) {
      if (!entries_[i].is_active() || runtime::CallsWithAlgorithms(built_[i].compiled).empty()) continue;
      const auto algorithms = Supervised(i, [&] { return runner_->ResolveAlgorithms(i); });
      if (RejectIfUnsupported(i, algorithms.status())) continue;
      HF_RETURN_IF_ERROR(algorithms.status());
      HF_RETURN_IF_ERROR(SetAlgorithms(*algorithms, built_[i].compiled));
      options::Trial& trial = entries_[i].trial;
      trial.config = NameWithAlgorithms(trial.config, *algorithms);
      entries_[i].is_duplicate = !seen.insert(Encode(trial.backend, trial.config)).second;
    }
    return absl::OkStatus();
  }

  // Reading the operands back is slow, so it is done after each candidate only once some candidate has damaged them.
  absl::Status CheckAll() {
    ResultChecker checker(job_, inputs_);
    HF_RETURN_IF_ERROR(CheckEach(checker, /*watch_operands=*/false));
    HF_ASSIGN_OR_RETURN(const bool intact, runner_->OperandsAreIntact());
    if (intact) return absl::OkStatus();
    for (Entry& entry : entries_) {
      if (entry.cause != kRejectedUnbuilt) entry.trial.rejection.clear();
    }
    HF_RETURN_IF_ERROR(runner_->FillOperands());
    return CheckEach(checker, /*watch_operands=*/true);
  }

  absl::Status CheckEach(ResultChecker& checker, bool watch_operands) {
    std::optional<DeviceResults> first_passed;
    int first = -1;
    // Two right candidates of an algorithm may differ in every element and vastly in time, so neither judges the other.
    const bool is_algorithm = compiler::FindAlgorithm(unit_.computation) != nullptr;
    for (int i = 0; i < std::ssize(entries_); ++i) {
      if (!entries_[i].is_active()) continue;
      const absl::StatusOr<double> seconds = Supervised(i, [&] { return runner_->RunOnPoison(i); });
      if (RejectIfUnsupported(i, seconds.status())) continue;
      HF_ASSIGN_OR_RETURN(entries_[i].first_seconds, seconds);
      HF_ASSIGN_OR_RETURN(std::optional<std::string> fault, runner_->FindRedzoneViolation(i));
      HF_ASSIGN_OR_RETURN(const bool intact, watch_operands ? runner_->OperandsAreIntact() : true);
      if (!intact) {
        fault = "it overwrites an operand";
        HF_RETURN_IF_ERROR(runner_->FillOperands());
      }
      entries_[i].cause = fault ? kRejectedRedzone : kRejectedWrong;
      if (!fault && is_algorithm) {
        HF_ASSIGN_OR_RETURN(
            fault, FindAlgorithmFault(unit_.computation, unit_.target().device(), inputs_, runner_->LastResults()));
      } else if (!fault) {
        DeviceResults results = runner_->LastResults();
        HF_RETURN_IF_ERROR(checker.SampleOutliers(*runner_, results, first_passed ? *first_passed : results));
        HF_ASSIGN_OR_RETURN(fault, checker.FindMismatch(results));
      }
      entries_[i].trial.rejection = fault.value_or("");
      if (first_passed) {
        HF_ASSIGN_OR_RETURN(const std::optional<std::string> late_fault, checker.FindMismatch(*first_passed));
        if (!late_fault) continue;
        // A new sample shows that the first to pass is wrong, so those that agreed with it are checked again.
        entries_[first].trial.rejection = *late_fault;
        first_passed.reset();
        i = first;
      } else if (!fault && !is_algorithm) {
        first = i;
        HF_ASSIGN_OR_RETURN(first_passed, runner_->SaveResults());
        usual_seconds_ = entries_[i].first_seconds;
      }
    }
    return absl::OkStatus();
  }

  Measurement KeepDefault(const std::string& why) {
    built_[0].compiled.choice.untuned = why;
    return {.winner = std::move(built_[0])};
  }

  Measurement Summarize(std::optional<int> winner) {
    Measurement measurement{.timed = std::ranges::count_if(entries_, &Entry::is_active), .timings = timings_};
    std::ranges::move(never_run_, std::back_inserter(entries_));
    for (int i = 0; i < std::ssize(entries_); ++i) {
      const options::Trial& trial = entries_[i].trial;
      if (i != winner && !entries_[i].is_duplicate) measurement.others.push_back(trial);
      if (!trial.rejection.empty())
        measurement.rejections.push_back({trial.backend, entries_[i].cause, trial.rejection});
    }
    SortTrials(measurement.others);
    if (!winner) return measurement;
    artifact::CompiledComputation& compiled = measurement.winner.emplace(std::move(built_[*winner])).compiled;
    compiled.choice.winner = entries_[*winner].trial;
    if (unit_.target().is_gpu()) {
      compiled.choice.library = runtime::GpuHost::For({&compiled, 1}, unit_.target().sm).LibrariesOf(compiled);
    }
    return measurement;
  }

  const TuningJob& job_;
  const backends::CompileUnit& unit_;
  Supervisor& supervisor_;
  const SeededInputs inputs_;
  std::vector<backends::BuiltComputation> built_;
  std::vector<Entry> entries_;    // One for each of `built_`.
  std::vector<Entry> never_run_;  // The candidates that were rejected without a run.
  std::optional<CandidateRunner> runner_;
  std::optional<double> usual_seconds_;  // The time of the first candidate that passed.
  std::vector<Timing> timings_;
};

}  // namespace

absl::StatusOr<Measurement> MeasureCandidates(const TuningJob& job, std::vector<BuildOutcome> builds,
                                              Supervisor& supervisor) {
  if (builds.size() != job.candidates.size()) return Internal("measure did not get the candidates of its match");
  Tuner tuner(job, supervisor);
  tuner.Admit(std::move(builds));
  return tuner.Run();
}

}  // namespace hlofarm::autotune
