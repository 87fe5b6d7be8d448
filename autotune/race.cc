#include "autotune/race.h"

#include <algorithm>
#include <numeric>

namespace hlofarm {
namespace {

// A gain smaller than this is not told from noise.
constexpr double kMinGain = 0.02;
// The most that a first run spends on setting up, such as a library's generating code.
constexpr double kSetUpSeconds = 0.02;
constexpr double kHopelessRatio = 2;
// For a runner that has beaten the default only once.
constexpr int kRoundsToSettleDoubt = 2;

bool BeatsTwice(const CandidateTimes& challenger, const CandidateTimes& holder) {
  return challenger.seconds.size() > 1 && challenger.seconds[1] < (1 - kMinGain) * holder.best();
}

}  // namespace

RaceRules RaceRules::For(Effort effort, DeviceKind device) {
  const double tie_seconds = device == DeviceKind::kCuda ? 2e-6 : 0;
  return effort == Effort::kFull ? RaceRules{6, 40, 0.25, 3, 1.0, tie_seconds}
                                 : RaceRules{2, 12, 0.02, 1, 0.3, tie_seconds};
}

absl::StatusOr<size_t> Race(std::vector<CandidateTimes>& runners, const RaceRules& rules,
                            const std::function<absl::StatusOr<double>(size_t)>& time) {
  const bool any_preferred = std::ranges::any_of(runners, &CandidateTimes::preferred);
  const auto can_win = [&](size_t i) { return runners[i].preferred || !any_preferred; };
  const auto best_of = [&](size_t i) { return runners[i].best(); };
  std::vector<size_t> field(runners.size());
  std::iota(field.begin(), field.end(), 0);
  const size_t holder = *std::ranges::find_if(field, can_win);
  const auto leader = [&] {
    return *std::ranges::min_element(field, {}, [&](size_t i) { return std::pair(!can_win(i), best_of(i)); });
  };

  const double hopeless = kHopelessRatio * best_of(leader()) + kSetUpSeconds;
  std::erase_if(field, [&](size_t i) { return i != holder && best_of(i) > hopeless; });
  double spent = 0;
  for (int round = 1; round <= rules.most_rounds; ++round) {
    for (const size_t i : field) {
      HF_ASSIGN_OR_RETURN(const double seconds, time(i));
      runners[i].seconds.insert(std::ranges::upper_bound(runners[i].seconds, seconds), seconds);
      spent += seconds;
    }
    const double limit = (1 + kMinGain + rules.patience / round) * best_of(leader()) + rules.tie_seconds;
    std::erase_if(field, [&](size_t i) {
      const bool is_slow = best_of(i) > limit && (round > 1 || runners[i].first_seconds > limit);
      return !can_win(i) || (is_slow && round >= (i == holder ? rules.least_rounds : rules.first_cut));
    });
    const CandidateTimes& ahead = runners[leader()];
    const bool is_in_doubt = ahead.best() < (1 - kMinGain) * best_of(holder) && !BeatsTwice(ahead, runners[holder]);
    if (round >= rules.least_rounds + (is_in_doubt ? kRoundsToSettleDoubt : 0) &&
        (field.size() == 1 || spent >= rules.seconds))
      break;
  }

  const double tied = best_of(leader()) + rules.tie_seconds;
  const bool holder_is_in = std::ranges::count(field, holder) > 0;
  std::erase_if(field, [&](size_t i) {
    const bool is_leaner = runners[i].scratch_bytes < runners[holder].scratch_bytes && rules.tie_seconds > 0;
    return best_of(i) > tied || (holder_is_in && i != holder && !is_leaner && !BeatsTwice(runners[i], runners[holder]));
  });
  if (field.empty()) return holder;
  return *std::ranges::min_element(field, {},
                                   [&](size_t i) { return std::pair(runners[i].scratch_bytes, best_of(i)); });
}

}  // namespace hlofarm
