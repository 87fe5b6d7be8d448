#include "autotune/tuning_job.h"

#include <algorithm>
#include <numeric>

#include "compiler/cost/cost_model.h"
#include "compiler/fusion/fusion.h"

namespace hlofarm::autotune {
namespace {

// `fast` tunes each computation with a major share of the estimated time, and further ones until most of it is covered.
constexpr double kMajorShare = 0.01;
constexpr double kCoveredShare = 0.9;
constexpr size_t kMaxTunedFast = 64;
// A loop without a trip count is assumed to make this many trips.
constexpr double kGuessedTrips = 16;
constexpr double kMaxCountedRuns = 1e15;

// Adds to `runs` how often each computation runs, if `program` runs `times` times.
void CountRuns(const compiler::Computation& program, double times, std::vector<double>& runs) {
  for (const compiler::Instruction& op : program.instructions) {
    if (op.opcode == compiler::Opcode::kCall) runs[op.index()] += times;
    double trips = 1;
    if (op.opcode == compiler::Opcode::kWhile) trips = op.attributes ? static_cast<double>(op.index()) : kGuessedTrips;
    for (const compiler::Body& body : op.bodies) CountRuns(*body, std::min(times * trips, kMaxCountedRuns), runs);
  }
}

// Outside its envelope, a library is replaced by code that can be so slow that the estimate of its share is useless.
bool NeedsCheckToUseLibrary(BackendList backends, const backends::CompileUnit& unit) {
  if (!compiler::FindContraction(unit.computation)) return false;
  BackendSupport support = QueryBackends(backends, unit);
  return ChooseDefault(unit, support).backend != support.accepting[0];
}

// These limit a computation's operands and results. A CPU worker also holds two copies of the results.
constexpr int64_t kMaxCpuBytes = int64_t{2} << 30;
constexpr int64_t kMaxGpuBytes = int64_t{16} << 30;
constexpr double kMaxEstimatedSeconds = 2;

}  // namespace

std::vector<uint32_t> SelectForTuning(BackendList backends, const compiler::Computation& program,
                                      std::span<const backends::CompileUnit> units, const std::vector<bool>& is_decided,
                                      const options::CompileOptions& request) {
  if (request.effort == options::Effort::kOff) return {};
  std::vector<double> seconds(units.size());
  CountRuns(program, 1, seconds);
  for (size_t i = 0; i < units.size(); ++i)
    seconds[i] *= compiler::EstimateSeconds(units[i].computation, request.target.device());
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
