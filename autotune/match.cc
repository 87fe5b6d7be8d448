// The match stage: lists a region's candidates, and samples what they must compute.
#include <algorithm>
#include <random>

#include "autotune/reference.h"
#include "autotune/tuning_job.h"
#include "compiler/cost/cost_model.h"
#include "jobs/stages.h"

namespace hlofarm {
namespace {

// A CPU worker also holds two copies of the results.
constexpr int64_t kMaxCpuBytes = int64_t{2} << 30;
constexpr int64_t kMaxGpuBytes = int64_t{16} << 30;
constexpr double kMaxSeconds = 2;
constexpr int kSideOfTile = 8;
constexpr int kMinSamples = 4;
constexpr int64_t kMaxElementsCheckedWhole = 1 << 14;

int64_t WorkForSamples(Effort effort) { return effort == Effort::kFull ? 2'000'000 : 60'000; }

void ListCandidates(const Subject& subject, Contest& contest) {
  const RegionJob& job = contest.job;
  Offers offers = AskBackends(subject, job.prefer);
  const Candidate untuned = ChooseDefault(subject, offers);
  std::vector<RegionJob::Pin>& candidates = contest.candidates;
  candidates = {{std::string(untuned.backend->name()), untuned.config.name}};
  const bool has_preferred = offers.takers[0]->name() == job.prefer;
  for (const Backend* backend : offers.takers) {
    const std::string name(backend->name());
    const bool is_triton = backend == &TritonBackend();
    if (is_triton && job.triton == TritonUse::kNone && backend != offers.takers[0]) continue;
    const bool is_exhaustive = is_triton && job.triton == TritonUse::kExhaustive;
    std::vector<Config> configs = is_exhaustive ? backend->ListEveryConfig(subject) : backend->ListConfigs(subject);
    // The others are then only there to compare with, and to fall back on.
    if (has_preferred && backend != offers.takers[0]) configs.resize(1);
    configs[0].promising |= backend == offers.takers[0];
    for (const Config& config : configs) {
      const RegionJob::Pin pin{name, config.name};
      if (pin != candidates[0] && (config.promising || contest.effort == Effort::kFull || is_exhaustive))
        candidates.push_back(pin);
    }
    if (std::ranges::count(candidates, name, &RegionJob::Pin::backend) == 0)
      contest.fallbacks.push_back({name, configs[0].name});
  }
}

// Where some rows cross some columns, so that the samples share most of what they depend on. The corners come first.
// A small array follows whole.
std::vector<int64_t> PositionsToSample(const Shape& shape) {
  const int64_t count = shape.Count();
  const int64_t columns = shape.rank() < 2 ? count : shape.dims.back();
  std::mt19937_64 random(count);
  const auto lines = [&](int64_t size, int wanted) {
    Dims chosen{0, size - 1};
    while (std::ssize(chosen) < wanted) chosen.push_back(static_cast<int64_t>(random() % size));
    return chosen;
  };
  const Dims rows = lines(count / columns, kSideOfTile);
  const Dims across = lines(columns, count == columns ? kSideOfTile * kSideOfTile : kSideOfTile);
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

// Empty if the NaN reaches the last element of a result, since it may then hide everything else.
std::optional<std::vector<Sample>> TakeSamples(const Subject& subject, std::optional<int> nan_operand, Effort effort) {
  const Computation& region = subject.region;
  const SeededInputs inputs(region, nan_operand);
  Reference reference(region, inputs, subject.target.sm);
  std::vector<std::vector<int64_t>> positions;
  for (int result = 0; result < std::ssize(region.results); ++result) {
    const Shape& shape = region.shape(region.results[result]);
    const Bounded last = reference.Element(result, shape.Count() - 1, MostWorkForSample(effort));
    if (nan_operand && !reference.gave_up() && (std::isnan(last.value) || last.is_open())) return std::nullopt;
    positions.push_back(PositionsToSample(shape));
  }
  std::vector<Sample> samples;
  const size_t rounds = std::ranges::max(positions, {}, &std::vector<int64_t>::size).size();
  for (size_t round = 0;
       round < rounds && !reference.gave_up() && (round < kMinSamples || reference.work() < WorkForSamples(effort));
       ++round) {
    for (int result = 0; result < std::ssize(positions); ++result) {
      if (round >= positions[result].size()) continue;
      const Bounded expected = reference.Element(result, positions[result][round], MostWorkForSample(effort));
      if (!expected.is_open()) samples.push_back({result, positions[result][round], expected});
    }
  }
  return samples;
}

// Fills in the samples, or says why there can be none.
std::string Prepare(const Subject& subject, Contest& contest) {
  const DeviceKind device = subject.target.device;
  if (InterfaceBytes(subject.region) > (device == DeviceKind::kCpu ? kMaxCpuBytes : kMaxGpuBytes))
    return "its arrays are too large to measure";
  if (EstimateSeconds(subject.region, device) > kMaxSeconds) return "it runs too long to measure";
  // A library's fused activation may lose a NaN, which ordinary numbers would not show.
  std::vector<std::optional<int>> nan_operands;
  std::ranges::copy(OperandsOfContraction(subject.region), std::back_inserter(nan_operands));
  nan_operands.emplace_back();
  for (const std::optional<int>& nan_operand : nan_operands) {
    std::optional<std::vector<Sample>> samples = TakeSamples(subject, nan_operand, contest.effort);
    if (!samples) continue;
    contest.nan_operand = nan_operand;
    contest.samples = *std::move(samples);
    break;
  }
  return contest.samples.empty() ? "the reference cannot check it" : "";
}

}  // namespace

absl::StatusOr<MatchOutput> RunMatch(std::string_view payload, Effort effort) {
  Stopwatch stopwatch;
  HF_ASSIGN_OR_RETURN(RegionJob job, RegionJob::Read(payload));
  const Subject subject = job.subject();
  Contest contest{job, effort};
  ListCandidates(subject, contest);
  MatchOutput output{.candidates = {std::string(payload)}, .timings = {{"list", stopwatch.Lap()}}};
  contest.untuned = Prepare(subject, contest);
  output.timings.push_back({"reference", stopwatch.Lap()});
  if (!contest.untuned.empty()) contest.candidates.resize(1);
  // Where generated code has competed and failed, something else is amiss.
  const auto is_generated = [](const RegionJob::Pin& pin) { return pin.backend == LlvmBackend().name(); };
  if (!contest.untuned.empty() || std::ranges::none_of(contest.fallbacks, is_generated)) contest.fallbacks.clear();
  if (job.NeedsTriton()) output.need_triton.push_back(0);
  for (const RegionJob::Pin& candidate : std::span(contest.candidates).subspan(1)) {
    job.pin = candidate;
    if (job.NeedsTriton()) output.need_triton.push_back(output.candidates.size());
    output.candidates.push_back(Encode(job));
  }
  output.contest = Encode(contest);
  return output;
}

}  // namespace hlofarm
