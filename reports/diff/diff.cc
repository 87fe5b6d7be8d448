#include "reports/diff/diff.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "reports/format/text.h"
#include "reports/inspect/summary.h"

namespace hlofarm::reports {
namespace {

using Settings = std::map<std::string, std::string>;

// Returns everything that goes into a computation's build besides its own ops.
Settings SettingsOf(const artifact::DescribedArtifact& described, bool with_options) {
  const options::Target& target = described.artifact.target;
  Settings settings = {{"--target", target.ShortName()}};
  if (with_options) {
    // An artifact that is older than an option was built with its default.
    for (const auto& [name, value] : options::RecordedSettings({})) settings["--" + name] = value;
    for (const auto& [name, value] : described.provenance->options) settings["--" + name] = value;
    settings["CPU features"] = absl::StrJoin(target.features, ",");
    settings["CUDA toolkit"] = target.toolkit;
  }
  const std::vector<std::string> versions = absl::StrSplit(described.artifact.compiler, ", ", absl::SkipEmpty());
  for (const std::string& version : versions) {
    settings.insert(std::pair<std::string, std::string>(absl::StrSplit(version, absl::MaxSplits(' ', 1))));
  }
  return settings;
}

void AddChanges(Settings before, Settings after, std::vector<Diff::Setting>& changes) {
  // Different targets have different features, so listing those would only add noise.
  if (before["--target"] != after["--target"]) {
    for (const char* name : {"CPU features", "CUDA toolkit"}) before[name] = after[name];
  }
  for (const auto& [name, value] : before) after.try_emplace(name);
  for (const auto& [name, value] : after) {
    if (before[name] != value) changes.push_back({name, before[name], value});
  }
}

void AddChanges(const char* name, const std::vector<Shape>& before, const std::vector<Shape>& after,
                std::vector<Diff::Setting>& changes) {
  if (before.size() != after.size()) {
    changes.push_back({Cat(name, "s"), Cat(before.size()), Cat(after.size())});
    return;
  }
  for (size_t i = 0; i < before.size(); ++i) {
    if (before[i] != after[i]) changes.push_back({Cat(name, " ", i), before[i].ToString(), after[i].ToString()});
  }
}

// Maps each computation's identity to its number. Without provenance, its key and description identify it.
std::map<std::string, int> NumbersOf(const artifact::DescribedArtifact& described, bool by_text) {
  std::map<std::string, int> numbers;
  for (size_t i = 0; i < described.artifact.computations.size(); ++i) {
    const options::Choice& choice = described.artifact.computations[i].choice;
    numbers.emplace(by_text ? described.provenance->computations[i].text : Cat(choice.key, choice.computation), i + 1);
  }
  return numbers;
}

// Says why a computation that both artifacts have was built again. Returns nothing if it was not.
std::string ReasonForSameOps(const options::Choice& before, const options::Choice& after,
                             const std::string& changed_settings, bool is_same_compiler) {
  std::vector<std::string> reasons;
  if (before.key != after.key || !is_same_compiler) {
    reasons.push_back(Cat(changed_settings.empty() ? "an option" : changed_settings, " changed"));
  }
  if (TrialName(before.winner) != TrialName(after.winner)) {
    reasons.push_back(Cat(TrialName(after.winner), " took over from ", TrialName(before.winner)));
  }
  if (before.library != after.library && !before.library.empty() && !after.library.empty()) {
    reasons.push_back(Cat("it was tuned with ", after.library, ", not ", before.library));
  }
  return absl::StrJoin(reasons, "; ");
}

// Returns the locations of each computation's changed ops.
std::map<int, std::vector<std::string>> LocationsByComputation(const std::vector<OpChange>& ops) {
  std::map<int, std::vector<std::string>> locations;
  std::set<std::pair<int, std::string>> listed;
  for (const OpChange& op : ops) {
    if (!op.location.empty() && listed.emplace(op.computation, op.location).second) {
      locations[op.computation].push_back(op.location);
    }
  }
  return locations;
}

Diff::Side SideOf(const artifact::Artifact& artifact) {
  return {.distinct = std::ssize(artifact.computations),
          .peak_bytes = artifact.PeakBytes(),
          .scratch_bytes = artifact.scratch_bytes};
}

}  // namespace

std::optional<double> Diff::Side::SecondsOf(int computation) const {
  if (!profile.ok() || computation == 0) return std::nullopt;
  return profile->computations[computation - 1].seconds;
}

Diff DiffArtifacts(const artifact::DescribedArtifact& before, const artifact::DescribedArtifact& after) {
  Diff diff{.before = SideOf(before.artifact), .after = SideOf(after.artifact)};
  const bool knows_ops = before.provenance && after.provenance;
  AddChanges(SettingsOf(before, knows_ops), SettingsOf(after, knows_ops), diff.settings);
  const std::string changed_settings = absl::StrJoin(
      diff.settings, ", ", [](std::string* text, const Diff::Setting& setting) { *text += setting.name; });
  AddChanges("parameter", before.artifact.parameters, after.artifact.parameters, diff.settings);
  AddChanges("result", before.artifact.results, after.artifact.results, diff.settings);
  if (knows_ops) diff.ops = FindOpChanges(before, after);

  const OpChanges ops = diff.ops.value_or(OpChanges());
  const auto added_at = LocationsByComputation(ops.added);
  const auto removed_at = LocationsByComputation(ops.removed);
  const auto reason = [&](const auto& locations, int number, const char* verb) -> std::string {
    if (const auto found = locations.find(number); found != locations.end())
      return Cat(verb, ListText(found->second, 2));
    return knows_ops ? "the ops around it changed" : "its ops or the options changed";
  };
  std::map<std::string, int> unmatched = NumbersOf(before, knows_ops);
  for (const auto& [identity, number] : NumbersOf(after, knows_ops)) {
    const options::Choice& choice = after.artifact.computations[number - 1].choice;
    Diff::Computation change{.after = number, .description = choice.computation};
    if (const auto old = unmatched.extract(identity)) {
      change.before = old.mapped();
      change.reason = ReasonForSameOps(before.artifact.computations[change.before - 1].choice, choice, changed_settings,
                                       before.artifact.compiler == after.artifact.compiler);
    } else {
      change.reason = reason(added_at, number, "it has new ops from ");
    }
    if (!change.reason.empty()) diff.rebuilt.push_back(std::move(change));
  }
  for (const auto& [identity, number] : unmatched) {
    diff.gone.push_back({.before = number,
                         .description = before.artifact.computations[number - 1].choice.computation,
                         .reason = reason(removed_at, number, "it had the ops from ")});
  }
  std::ranges::sort(diff.rebuilt, {}, &Diff::Computation::after);
  std::ranges::sort(diff.gone, {}, &Diff::Computation::before);
  return diff;
}

}  // namespace hlofarm::reports
