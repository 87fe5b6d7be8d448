#include "autotune/selection.h"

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

}  // namespace hlofarm::autotune
