#include "reports/diff/diff.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "reports/format/text.h"
#include "reports/inspect/summary.h"

namespace hlofarm::reports {
namespace {

// Gives computations with equal text the same id in both artifacts.
using ComputationIds = absl::flat_hash_map<std::string, int>;

// Walks the calls of one artifact in order.
class CallWalk {
 public:
  CallWalk(const artifact::DescribedArtifact& described, ComputationIds& ids)
      : provenance_(*described.provenance), calls_(artifact::CallsInOrder(described.artifact)) {
    for (const artifact::Provenance::Body& body : provenance_.computations) {
      ids_.push_back(ids.try_emplace(body.text, static_cast<int>(ids.size())).first->second);
    }
    for (const artifact::CallStep* call : calls_) ++left_[ids_[call->computation]];
  }

  void CountSurplusOver(const CallWalk& other) {
    surplus_ = left_;
    for (const auto& [id, count] : other.left_) surplus_[id] -= count;
  }

  bool done() const { return next_ == calls_.size(); }
  int id() const { return done() ? -1 : ids_[calls_[next_]->computation]; }

  // Records the ops of the next call as changed if this side has more calls of its computation than the other side.
  // If both sides are at the same computation, it prefers to match them while enough calls remain.
  bool TakeUnmatched(const CallWalk& other, std::vector<OpChange>& ops) {
    if (done()) return false;
    int64_t& surplus = surplus_[id()];
    if (surplus <= 0 || (id() == other.id() && surplus < left_[id()])) return false;
    --surplus;
    for (const artifact::Provenance::Use& use : provenance_.calls[next_].uses) {
      const artifact::Provenance::Op& op = provenance_.ops[use.op];
      ops.push_back({LocationOf(provenance_, use), op.name, op.detail, /*computation=*/calls_[next_]->computation + 1});
    }
    Advance();
    return true;
  }

  void Advance() {
    if (done()) return;
    --left_[id()];
    ++next_;
  }

 private:
  const artifact::Provenance& provenance_;
  const std::vector<const artifact::CallStep*> calls_;
  std::vector<int> ids_;
  absl::flat_hash_map<int, int64_t> left_;
  absl::flat_hash_map<int, int64_t> surplus_;
  size_t next_ = 0;
};

// Drops each pair of a removed and an added op that have equal keys, the earliest first.
template <typename KeyOf>
void CancelPairs(OpChanges& changes, KeyOf key_of) {
  absl::flat_hash_map<std::string, int64_t> removed;
  absl::flat_hash_map<std::string, int64_t> added;
  for (const OpChange& op : changes.removed) ++removed[key_of(op)];
  for (const OpChange& op : changes.added) ++added[key_of(op)];
  std::erase_if(changes.removed, [&](const OpChange& op) { return added[key_of(op)]-- > 0; });
  std::erase_if(changes.added, [&](const OpChange& op) { return removed[key_of(op)]-- > 0; });
}

// Merges equal changes into one with a count, and sorts them by file and line.
std::vector<OpChange> Merged(const std::vector<OpChange>& ops) {
  std::map<std::tuple<std::string, size_t, std::string, std::string, std::string, int>, OpChange> sorted;
  for (const OpChange& op : ops) {
    const std::string file = op.location.substr(0, op.location.find_last_not_of("0123456789"));
    const std::tuple key(file, op.location.size(), op.location, op.op, op.detail, op.computation);
    ++sorted.try_emplace(key, op).first->second.count;
  }
  std::vector<OpChange> merged;
  for (auto& [key, op] : sorted) merged.push_back(std::move(op));
  return merged;
}

// Both artifacts must have provenance. Only the calls that the other artifact lacks are searched. An op that merely
// moved to another line or another computation does not count as a change.
OpChanges FindOpChanges(const artifact::DescribedArtifact& before, const artifact::DescribedArtifact& after) {
  ComputationIds ids;
  CallWalk old_calls(before, ids);
  CallWalk new_calls(after, ids);
  old_calls.CountSurplusOver(new_calls);
  new_calls.CountSurplusOver(old_calls);
  OpChanges changes;
  while (!old_calls.done() || !new_calls.done()) {
    if (old_calls.TakeUnmatched(new_calls, changes.removed)) continue;
    if (new_calls.TakeUnmatched(old_calls, changes.added)) continue;
    old_calls.Advance();
    new_calls.Advance();
  }
  CancelPairs(changes, [](const OpChange& op) { return Cat(op.op, " ", op.detail, " ", op.location); });
  CancelPairs(changes, [](const OpChange& op) { return Cat(op.op, " ", op.detail); });
  return {Merged(changes.removed), Merged(changes.added)};
}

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
  for (const absl::string_view version : absl::StrSplit(described.artifact.compiler, ", ", absl::SkipEmpty())) {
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
  if (before.size() != after.size()) return changes.push_back({Cat(name, "s"), Cat(before.size()), Cat(after.size())});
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
  return {std::ssize(artifact.computations), artifact.PeakBytes(), artifact.scratch_bytes};
}

std::string Section(const std::string& title, Rows rows) {
  constexpr size_t kMaxRows = 24;
  if (rows.empty()) return "";
  const size_t hidden = rows.size() - std::min(rows.size(), kMaxRows);
  rows.resize(rows.size() - hidden);
  for (std::vector<std::string>& row : rows) row.insert(row.begin(), "");
  return Cat(title, "\n", Table(rows), hidden > 0 ? Cat("  and ", hidden, " more; --json has them all\n") : "", "\n");
}

// Returns a row for each location. An op shows its shapes and attributes if its name alone would be ambiguous.
Rows OpRows(const std::vector<OpChange>& ops, const std::vector<OpChange>& others) {
  std::set<std::string> ambiguous = {"constant"};
  for (const OpChange& op : others) ambiguous.insert(op.op);
  std::vector<std::string> locations;
  std::map<std::string, std::vector<std::string>> names;
  std::set<std::pair<std::string, std::string>> listed;
  for (const OpChange& op : ops) {
    const std::string name = ambiguous.contains(op.op) ? Cat(op.op, " ", op.detail) : op.op;
    if (!names.contains(op.location)) locations.push_back(op.location);
    if (listed.emplace(op.location, name).second) names[op.location].push_back(name);
  }
  constexpr size_t kOpsShown = 8;
  Rows rows;
  for (const std::string& location : locations) rows.push_back({location, ListText(names[location], kOpsShown)});
  return rows;
}

Rows ComputationRows(const Diff& diff, const std::vector<Diff::Computation>& computations) {
  Rows rows;
  for (const Diff::Computation& computation : computations) {
    const std::optional<double> before = diff.before.SecondsOf(computation.before);
    const std::optional<double> after = diff.after.SecondsOf(computation.after);
    rows.push_back({Cat(computation.after > 0 ? computation.after : computation.before),
                    Cat(before ? TimeText(*before) : "", before && after ? " -> " : "", after ? TimeText(*after) : ""),
                    computation.description, computation.reason});
  }
  return rows;
}

std::string ChangeText(double before, double after, std::string (*text_of)(double)) {
  if (before == after) return Cat(text_of(before), ", as before");
  return Cat(text_of(before), " -> ", text_of(after),
             before > 0 ? absl::StrFormat(" (%+.1f%%)", 100 * (after / before - 1)) : "");
}

std::string RunTimeText(const Diff& diff) {
  if (!diff.before.profile.ok()) return Cat("not measured: ", diff.before.profile.status().message());
  if (!diff.after.profile.ok()) return Cat("not measured: ", diff.after.profile.status().message());
  return ChangeText(diff.before.profile->whole_seconds, diff.after.profile->whole_seconds, TimeText);
}

}  // namespace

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
    if (locations.contains(number)) return Cat(verb, ListText(locations.at(number), 2));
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
    const std::string& description = before.artifact.computations[number - 1].choice.computation;
    diff.gone.push_back({number, /*after=*/0, description, reason(removed_at, number, "it had the ops from ")});
  }
  std::ranges::sort(diff.rebuilt, {}, &Diff::Computation::after);
  std::ranges::sort(diff.gone, {}, &Diff::Computation::before);
  return diff;
}

std::string DiffText(const Diff& diff) {
  Rows settings;
  for (const auto& [name, before, after] : diff.settings) {
    settings.push_back({name, Cat(before.empty() ? "none" : before, " -> ", after.empty() ? "none" : after)});
  }
  std::string text = Section("Changed settings", std::move(settings));
  if (diff.ops) {
    Append(text, Section("Removed ops", OpRows(diff.ops->removed, diff.ops->added)),
           Section("Added ops", OpRows(diff.ops->added, diff.ops->removed)));
  } else {
    text += "An artifact does not record its ops; compile its model again to see which changed.\n\n";
  }
  return Cat(text, Section("Rebuilt computations", ComputationRows(diff, diff.rebuilt)),
             Section("Computations that are gone", ComputationRows(diff, diff.gone)),
             Table({{"rebuilt", Cat(diff.rebuilt.size(), " of ", diff.after.distinct, " distinct computations")},
                    {"run time", RunTimeText(diff)},
                    {"peak memory", ChangeText(diff.before.peak_bytes, diff.after.peak_bytes, SizeText)},
                    {"scratch", ChangeText(diff.before.scratch_bytes, diff.after.scratch_bytes, SizeText)}}));
}

}  // namespace hlofarm::reports
