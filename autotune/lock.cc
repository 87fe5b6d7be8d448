#include "autotune/lock.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "autotune/algorithm_names.h"
#include "autotune/choices.h"
#include "compiler/fusion/fusion.h"

namespace hlofarm::autotune {
namespace {

constexpr size_t kMaxNamedInError = 5;

// An entry that was chosen without a preference also serves a request that prefers its winner.
const options::Choice* FindEntry(const std::vector<options::Choice>& entries, const backends::CompileUnit& unit) {
  const auto find = [&](const options::CompileOptions& options) {
    const auto found =
        std::ranges::equal_range(entries, ChoiceKey(unit.computation, options), {}, &options::Choice::key);
    return found.empty() ? nullptr : &found.front();
  };
  const options::Choice* entry = find(unit.options);
  if (entry || unit.options.prefer.empty()) return entry;
  options::CompileOptions neutral = unit.options;
  neutral.prefer.clear();
  entry = find(neutral);
  return entry && entry->winner.backend == unit.options.prefer ? entry : nullptr;
}

std::string NameOf(const options::Choice& entry) {
  return Cat("the lock file's entry ", entry.key, " for ", entry.computation);
}

// Returns the choice that an entry leads to, if any. Sets `why_stale` if the entry cannot be used as it stands.
std::optional<options::Choice> UseEntry(BackendList backends, const backends::CompileUnit& unit, options::Choice entry,
                                        bool may_tune, std::string& why_stale) {
  const options::Trial& winner = entry.winner;
  if (winner.nanoseconds == 0 && may_tune) return std::nullopt;
  BackendSupport support = QueryBackends(backends, unit);
  const auto refusal = std::ranges::find(support.refusals, winner.backend, &options::Refusal::backend);
  const std::optional<Candidate> candidate = FindCandidate(unit, support, {winner.backend, winner.config});
  if (refusal != support.refusals.end()) {
    why_stale = Cat(winner.backend, " refuses the computation: ", refusal->reason);
  } else if (!candidate) {
    why_stale = Cat("it has a config that this hlofarm lacks (", winner.backend, " ", winner.config, ")");
  } else if (may_tune && candidate->config.algorithm_rank && AlgorithmsInName(winner.config).empty()) {
    why_stale = "it has a rank in place of an algorithm";
  }
  if (!candidate || !why_stale.empty()) return std::nullopt;
  if (winner.nanoseconds > 0) return entry;
  if (const std::optional<std::string> excess = CallOutsideEnvelope(unit, *candidate)) {
    why_stale = Cat("nothing has checked ", winner.backend, " on ", *excess, ", so the default runs instead");
    const CandidateName untuned = ChooseDefault(unit, support).name();
    entry.winner = {untuned.backend, untuned.config};
  }
  return entry;
}

}  // namespace

absl::StatusOr<LockedChoices> ApplyLock(BackendList backends, std::span<const backends::CompileUnit> units,
                                        const options::CompileOptions& request) {
  LockedChoices locked{.choices = std::vector<std::optional<options::Choice>>(units.size())};
  if (!request.has_lock) return locked;
  const bool may_tune = request.effort != options::Effort::kOff && !request.locked;
  std::vector<std::string> problems;
  std::vector<const backends::CompileUnit*> without_entry;
  std::set<const options::Choice*> used;
  for (size_t i = 0; i < units.size(); ++i) {
    if (compiler::FindOpaqueCall(units[i].computation)) continue;
    const options::Choice* entry = FindEntry(request.choices, units[i]);
    if (!entry) {
      without_entry.push_back(&units[i]);
      continue;
    }
    used.insert(entry);
    std::string why_stale;
    locked.choices[i] = UseEntry(backends, units[i], *entry, may_tune, why_stale);
    if (why_stale.empty()) continue;
    locked.warnings.push_back(Cat(NameOf(*entry), " is stale: ", why_stale));
    if (!locked.choices[i]) problems.push_back(locked.warnings.back());
  }

  // A key is a digest, so an entry whose key has changed can only be recognized by its description.
  std::map<std::string_view, const options::Choice*> unused;
  for (const options::Choice& entry : request.choices) {
    if (!used.contains(&entry)) unused.emplace(entry.computation, &entry);
  }
  for (const backends::CompileUnit* unit : without_entry) {
    const std::string description = DescribeComputation(unit->computation);
    problems.push_back(Cat("it has no choice for ", description));
    if (const auto similar = unused.extract(description)) {
      locked.warnings.push_back(
          Cat(NameOf(*similar.mapped()), " is stale, or is for another model, target or options"));
      Append(problems.back(), " (", locked.warnings.back(), ")");
    }
  }

  if (!request.locked || problems.empty()) return locked;
  const size_t count = problems.size();
  problems.resize(std::min(count, kMaxNamedInError));
  return Invalid("the lock file does not decide ", count, " of ", units.size(),
                 " computations for this target and these options: ", absl::StrJoin(problems, "; "),
                 count > problems.size() ? "; and so on" : "", ". Compile once without --locked");
}

}  // namespace hlofarm::autotune
