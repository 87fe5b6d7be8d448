#include "autotune/timing/rounds.h"

#include <algorithm>
#include <numeric>

namespace hlofarm::autotune {
namespace {

// A smaller gain cannot be told from noise.
constexpr double kMinGain = 0.02;
// A first run spends at most this long on setting up, such as for a library to generate code.
constexpr double kSetUpSeconds = 0.02;
// A candidate whose first run is this many times slower than the fastest is not timed.
constexpr double kHopelessRatio = 2;
// A candidate that has beaten the default only once gets this many more rounds.
constexpr int kRoundsToSettleDoubt = 2;
constexpr double kGpuTieSeconds = 2e-6;

constexpr TimingRules kFastRules{
    .min_rounds = 2, .max_rounds = 12, .budget_seconds = 0.02, .first_drop_round = 1, .slack = 0.3};
constexpr TimingRules kFullRules{
    .min_rounds = 6, .max_rounds = 40, .budget_seconds = 0.25, .first_drop_round = 3, .slack = 1.0};

bool BeatsTwice(const CandidateTimes& candidate, const CandidateTimes& baseline) {
  return candidate.seconds.size() > 1 && candidate.seconds[1] < (1 - kMinGain) * baseline.best();
}

}  // namespace

TimingRules TimingRules::For(options::Effort effort, options::DeviceKind device) {
  TimingRules rules = effort == options::Effort::kFull ? kFullRules : kFastRules;
  if (device == options::DeviceKind::kCuda) rules.tie_seconds = kGpuTieSeconds;
  return rules;
}

absl::StatusOr<size_t> TimeAndSelect(std::vector<CandidateTimes>& candidates, const TimingRules& rules,
                                     const std::function<absl::StatusOr<double>(size_t)>& time) {
  const bool any_preferred = std::ranges::any_of(candidates, &CandidateTimes::preferred);
  const auto can_win = [&](size_t i) { return candidates[i].preferred || !any_preferred; };
  const auto best_of = [&](size_t i) { return candidates[i].best(); };
  std::vector<size_t> remaining(candidates.size());
  std::iota(remaining.begin(), remaining.end(), 0);
  const size_t baseline = *std::ranges::find_if(remaining, can_win);
  const auto fastest = [&] {
    return *std::ranges::min_element(remaining, {}, [&](size_t i) { return std::pair(!can_win(i), best_of(i)); });
  };

  const double hopeless = kHopelessRatio * best_of(fastest()) + kSetUpSeconds;
  std::erase_if(remaining, [&](size_t i) { return i != baseline && best_of(i) > hopeless; });
  double spent = 0;
  for (int round = 1; round <= rules.max_rounds; ++round) {
    for (const size_t i : remaining) {
      HF_ASSIGN_OR_RETURN(const double seconds, time(i));
      candidates[i].seconds.insert(std::ranges::upper_bound(candidates[i].seconds, seconds), seconds);
      spent += seconds;
    }
    const double limit = (1 + kMinGain + rules.slack / round) * best_of(fastest()) + rules.tie_seconds;
    std::erase_if(remaining, [&](size_t i) {
      const bool is_slow = best_of(i) > limit && (round > 1 || candidates[i].first_seconds > limit);
      return !can_win(i) || (is_slow && round >= (i == baseline ? rules.min_rounds : rules.first_drop_round));
    });
    const CandidateTimes& ahead = candidates[fastest()];
    const bool is_in_doubt =
        ahead.best() < (1 - kMinGain) * best_of(baseline) && !BeatsTwice(ahead, candidates[baseline]);
    const bool has_enough_rounds = round >= rules.min_rounds + (is_in_doubt ? kRoundsToSettleDoubt : 0);
    if (has_enough_rounds && (remaining.size() == 1 || spent >= rules.budget_seconds)) break;
  }

  const double tied = best_of(fastest()) + rules.tie_seconds;
  const bool baseline_remains = std::ranges::count(remaining, baseline) > 0;
  std::erase_if(remaining, [&](size_t i) {
    const bool is_leaner = candidates[i].scratch_bytes < candidates[baseline].scratch_bytes && rules.tie_seconds > 0;
    const bool displaces_baseline = is_leaner || BeatsTwice(candidates[i], candidates[baseline]);
    return best_of(i) > tied || (baseline_remains && i != baseline && !displaces_baseline);
  });
  if (remaining.empty()) return baseline;
  return *std::ranges::min_element(remaining, {},
                                   [&](size_t i) { return std::pair(candidates[i].scratch_bytes, best_of(i)); });
}

}  // namespace hlofarm::autotune
