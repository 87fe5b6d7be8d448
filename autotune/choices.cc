#include "autotune/choices.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/printer.h"
#include "options/option_table.h"

namespace hlofarm::autotune {
namespace {

constexpr size_t kKeyDigits = 32;
constexpr size_t kMaxWordsShown = 4;
constexpr size_t kMaxNamedInError = 5;

std::string JoinFirstWords(std::vector<std::string> words) {
  if (words.size() > kMaxWordsShown) {
    words.resize(kMaxWordsShown);
    words.emplace_back("...");
  }
  return absl::StrJoin(words, " ");
}

// An entry that was chosen without a preference also serves a request that prefers its winner.
const options::Choice* FindEntry(const std::vector<options::Choice>& entries, const backends::CompileUnit& unit) {
  const auto find = [&](const options::CompileOptions& options) {
    const std::string key = ChoiceKey(unit.computation, options);
    const auto found = std::ranges::equal_range(entries, key, {}, &options::Choice::key);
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

// The computation enters as text, which changes less between releases than its encoding does. The lock file's format
// fixes how three options enter. Any other enters only when it is set, so that adding an option changes no key.
std::string ChoiceKey(const compiler::Computation& computation, const options::CompileOptions& options) {
  std::string text = Cat(options.target.ToString(), "\n", options.prefer, "\n", options.fusion_roots, "\n",
                         compiler::Print(computation));
  const std::vector<options::OptionSetting> covered =
      options::RecordedSettings({.prefer = options.prefer, .fusion_roots = options.fusion_roots});
  for (const options::OptionSetting& setting : options::RecordedSettings(options)) {
    if (std::ranges::count(covered, setting) == 0) Append(text, "\n", setting.name, "=", setting.value);
  }
  return Digest::Of(text).Hex().substr(0, kKeyDigits);
}

std::string DescribeComputation(const compiler::Computation& computation) {
  std::vector<std::string> ops;
  for (const compiler::Trait trait : {compiler::kControlFlow, compiler::kAlgorithm, compiler::kCostly,
                                      compiler::kElementwise, compiler::kMovesData}) {
    for (const compiler::Instruction& op : computation.instructions) {
      const std::string name(Name(op.opcode));
      if (compiler::Has(op.opcode, trait) && std::ranges::count(ops, name) == 0) ops.push_back(name);
    }
  }
  const auto shapes = [&](const std::vector<compiler::Value>& values) {
    std::vector<std::string> texts;
    for (const compiler::Value value : values) texts.push_back(computation.shape(value).ToString());
    return JoinFirstWords(std::move(texts));
  };
  return Cat(ops.empty() ? "values" : JoinFirstWords(ops), computation.parameters.empty() ? "" : " of ",
             shapes(computation.parameters), " giving ",
             computation.results.empty() ? "nothing" : shapes(computation.results));
}

void SortTrials(std::vector<options::Trial>& trials) {
  std::ranges::sort(trials, {}, [](const options::Trial& trial) {
    return std::tie(trial.rejection, trial.nanoseconds, trial.backend, trial.config);
  });
}

std::vector<options::Trial> SkippedBackends(BackendList backends, const backends::CompileUnit& unit) {
  std::vector<options::Trial> skipped;
  for (const backends::Backend* backend : backends) {
    if (backend->name() == unit.options.prefer) continue;
    std::optional<std::string> reason = backend->WhyNotTuned(unit.options);
    if (reason && backend->Considers(unit)) skipped.push_back({.backend = backend->name(), .rejection = *reason});
  }
  return skipped;
}

void ReportSkippedBackends(artifact::CompiledComputation& computation) {
  for (const options::Trial& trial : computation.choice.others) {
    const bool is_listed = std::ranges::count(computation.refusals, trial.backend, &options::Refusal::backend) > 0;
    if (trial.config.empty() && !is_listed)
      computation.refusals.push_back({.backend = trial.backend, .reason = trial.rejection});
  }
  std::erase_if(computation.choice.others, [](const options::Trial& trial) { return trial.config.empty(); });
}

void WarnOfRejectedBackends(const options::Choice& choice, std::vector<std::string>& warnings) {
  // Rejected trials come last, so a back end that first appears among them has no other trials.
  std::set<std::string> seen{choice.winner.backend};
  for (const options::Trial& trial : choice.others) {
    if (!seen.insert(trial.backend).second || trial.rejection.empty()) continue;
    warnings.push_back(Cat("every candidate of ", trial.backend, " for ", choice.computation, " was rejected, so ",
                           choice.winner.backend, " runs it; ", trial.config, ": ", trial.rejection));
  }
}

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
