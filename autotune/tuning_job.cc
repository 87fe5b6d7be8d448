#include "autotune/tuning_job.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "autotune/checking/algorithms/algorithms.h"
#include "autotune/checking/reference.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/loops/fused_loop.h"
#include "compiler/ir/counted_loops.h"

namespace hlofarm::autotune {
namespace {

// `fast` tunes each computation with a major share of the estimated time, and further ones until most of it is covered.
constexpr double kMajorShare = 0.01;
constexpr double kCoveredShare = 0.9;
constexpr size_t kMaxTunedFast = 64;
// A loop without a trip count is assumed to make this many trips.
constexpr int64_t kGuessedTrips = 16;
constexpr double kMaxCountedRuns = 1e15;

// Adds to `runs` how often each computation runs, if `program` runs `times` times.
void CountRuns(const compiler::Computation& program, double times, std::vector<double>& runs) {
  for (const compiler::Instruction& op : program.instructions) {
    if (op.opcode == compiler::Opcode::kCall) runs[op.index()] += times;
    double trips = 1;
    if (op.opcode == compiler::Opcode::kWhile)
      trips = static_cast<double>(compiler::CountedTrips(op).value_or(kGuessedTrips));
    for (const compiler::Body& body : op.bodies) CountRuns(*body, std::min(times * trips, kMaxCountedRuns), runs);
  }
}

// Outside its envelope, a library is replaced by code that can be so slow that the estimate of its share is useless.
bool NeedsCheckToUseLibrary(BackendList backends, const backends::CompileUnit& unit) {
  if (!compiler::FindContraction(unit.computation) && !compiler::FindAlgorithm(unit.computation)) return false;
  BackendSupport support = QueryBackends(backends, unit);
  return ChooseDefault(unit, support).backend != support.accepting[0];
}

// These limit a computation's operands and results. A CPU worker also holds two copies of the results.
constexpr int64_t kMaxCpuBytes = int64_t{2} << 30;
constexpr int64_t kMaxGpuBytes = int64_t{16} << 30;
constexpr double kMaxEstimatedSeconds = 2;

constexpr int kSideOfGrid = 8;
constexpr int kMinSamples = 4;
constexpr int64_t kMaxElementsCheckedWhole = 1 << 14;

// Once the reference has evaluated this many ops, it takes no samples beyond the minimum.
int64_t WorkBudget(options::Effort effort) { return effort == options::Effort::kFull ? 2'000'000 : 60'000; }

// Lists the positions where a few rows cross a few columns, so that the samples share most of what they depend on. The
// corners come first. For a small array, all other positions follow.
std::vector<int64_t> PositionsToSample(const Shape& shape) {
  const int64_t count = shape.Count();
  const int64_t columns = shape.rank() < 2 ? count : shape.dims.back();
  std::mt19937_64 random(count);
  const auto lines = [&](int64_t size, int wanted) {
    Dims chosen{0, size - 1};
    while (std::ssize(chosen) < wanted) chosen.push_back(static_cast<int64_t>(random() % size));
    return chosen;
  };
  const Dims rows = lines(count / columns, kSideOfGrid);
  const Dims across = lines(columns, count == columns ? kSideOfGrid * kSideOfGrid : kSideOfGrid);
  std::vector<int64_t> positions;
  std::vector<bool> is_taken(count <= kMaxElementsCheckedWhole ? count : 0);
  const auto take = [&](int64_t position) {
    if (!is_taken.empty() && is_taken[position]) return;
    if (!is_taken.empty()) is_taken[position] = true;
    positions.push_back(position);
  };
  for (size_t side = 0; side < across.size(); ++side) {
    for (size_t other = 0; other <= std::min(side, rows.size() - 1) && (other == 0 || count > columns); ++other) {
      take(rows[other] * columns + across[side]);
      if (other < side && count > columns) take(rows[side] * columns + across[other]);
    }
  }
  for (int64_t position = 0; position < std::ssize(is_taken); ++position) take(position);
  return positions;
}

// Returns nothing if the NaN reaches the last element of a result, since it may then hide everything else.
std::optional<std::vector<Sample>> TakeSamples(const compiler::Computation& computation, int sm,
                                               std::optional<int> nan_operand, options::Effort effort) {
  const SeededInputs inputs(computation, nan_operand);
  Reference reference(computation, inputs, sm);
  std::vector<std::vector<int64_t>> positions;
  for (int result = 0; result < std::ssize(computation.results); ++result) {
    const Shape& shape = computation.shape(computation.results[result]);
    const ValueWithError last = reference.Element(result, shape.Count() - 1, MaxWorkPerSample(effort));
    if (nan_operand && !reference.gave_up() && (std::isnan(last.value) || last.is_unknown())) return std::nullopt;
    positions.push_back(PositionsToSample(shape));
  }
  std::vector<Sample> samples;
  const size_t rounds = std::ranges::max(positions, {}, &std::vector<int64_t>::size).size();
  for (size_t round = 0; round < rounds && !reference.gave_up(); ++round) {
    if (round >= kMinSamples && reference.work() >= WorkBudget(effort)) break;
    for (int result = 0; result < std::ssize(positions); ++result) {
      if (round >= positions[result].size()) continue;
      const ValueWithError expected = reference.Element(result, positions[result][round], MaxWorkPerSample(effort));
      if (!expected.is_unknown()) samples.push_back({result, positions[result][round], expected});
    }
  }
  return samples;
}

// `sm` is the target GPU's compute capability, or zero for a CPU.
SampleSet SampleResults(const compiler::Computation& computation, int sm, options::Effort effort) {
  // A library's fused activation may lose a NaN, which ordinary numbers would not show.
  for (const int operand : OperandsOfContraction(computation)) {
    if (auto samples = TakeSamples(computation, sm, operand, effort)) return {operand, *std::move(samples)};
  }
  return {.samples = TakeSamples(computation, sm, std::nullopt, effort).value_or(std::vector<Sample>{})};
}

}  // namespace

std::vector<uint32_t> SelectForTuning(BackendList backends, const compiler::Computation& program,
                                      std::span<const backends::CompileUnit> units, const std::vector<bool>& is_decided,
                                      const options::CompileOptions& request) {
  if (request.effort == options::Effort::kOff) return {};
  std::vector<double> seconds(units.size());
  CountRuns(program, 1, seconds);
  for (size_t i = 0; i < units.size(); ++i)
    seconds[i] *= compiler::CostModel(request.target).EstimateSeconds(units[i].computation);
  const double total = std::accumulate(seconds.begin(), seconds.end(), 0.0);
  std::vector<uint32_t> order(units.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](uint32_t i) { return std::pair(-seconds[i], i); });

  const bool tunes_all = request.effort == options::Effort::kFull || request.has_lock;
  std::vector<uint32_t> selected;
  double covered = 0;
  for (const uint32_t i : order) {
    const bool matters =
        (seconds[i] >= kMajorShare * total || covered < kCoveredShare * total) && selected.size() < kMaxTunedFast;
    covered += seconds[i];
    if (!is_decided[i] && (matters || tunes_all || NeedsCheckToUseLibrary(backends, units[i]))) selected.push_back(i);
  }
  return selected;
}

TuningJob ListCandidates(BackendList backends, backends::CompileUnit unit, options::Effort effort) {
  BackendSupport support = QueryBackends(backends, unit);
  std::vector<CandidateName> candidates{ChooseDefault(unit, support).name()};
  std::vector<CandidateName> fallbacks;
  bool has_universal_fallback = false;
  const backends::Backend* const first = support.accepting[0];
  // Any kernel of an algorithm's own is likely to beat its expansion.
  const bool is_only_expanded = first->info().takes_everything && first->name() != unit.options.prefer &&
                                compiler::FindAlgorithm(unit.computation) != nullptr;
  for (const backends::Backend* backend : support.accepting) {
    if (backend != first && backend->WhyNotTuned(unit.options)) continue;
    std::vector<backends::Config> configs = backend->ListConfigs(unit);
    // Beside a preferred back end, the others are only there to compare with and to fall back on.
    if (backend != first && first->name() == unit.options.prefer) configs.resize(1);
    configs[0].promising |= backend == first || is_only_expanded;
    for (const backends::Config& config : configs) {
      const CandidateName name{backend->name(), config.name};
      if (name != candidates[0] && (config.promising || effort == options::Effort::kFull)) candidates.push_back(name);
    }
    if (std::ranges::count(candidates, backend->name(), &CandidateName::backend) == 0) {
      fallbacks.push_back({backend->name(), configs[0].name});
      has_universal_fallback |= backend->info().takes_everything;
    }
  }
  // If even the back end that takes everything is measured and rejected, the fault lies elsewhere.
  if (!has_universal_fallback) fallbacks.clear();
  return {std::move(unit), effort, std::move(candidates), std::move(fallbacks)};
}

void AddExpectedResults(TuningJob& job) {
  const options::Target& target = job.unit.target();
  if (compiler::IsFusedLoop(job.unit.computation)) {
    job.untuned = "a fused loop has only one config";
  } else if (compiler::InterfaceBytes(job.unit.computation) > (target.is_gpu() ? kMaxGpuBytes : kMaxCpuBytes)) {
    job.untuned = "its arrays are too large to measure";
  } else if (compiler::CostModel(target).EstimateSeconds(job.unit.computation) > kMaxEstimatedSeconds) {
    job.untuned = "it runs too long to measure";
  } else if (compiler::FindAlgorithm(job.unit.computation)) {
    job.untuned = WhyAlgorithmIsNotChecked(job.unit.computation).value_or("");
    if (job.untuned.empty()) return;
  } else {
    job.expected = SampleResults(job.unit.computation, target.sm, job.effort);
    if (!job.expected.samples.empty()) return;
    job.untuned = "the reference cannot check it";
  }
  job.candidates.resize(1);
  job.fallbacks.clear();
}

}  // namespace hlofarm::autotune
