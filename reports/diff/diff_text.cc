#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_format.h"
#include "reports/diff/diff.h"
#include "reports/format/text.h"

namespace hlofarm::reports {
namespace {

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

std::string Change(double before, double after, std::string (*text_of)(double)) {
  if (before == after) return Cat(text_of(before), ", as before");
  return Cat(text_of(before), " -> ", text_of(after),
             before > 0 ? absl::StrFormat(" (%+.1f%%)", 100 * (after / before - 1)) : "");
}

std::string RunTimeText(const Diff& diff) {
  for (const Diff::Side* side : {&diff.before, &diff.after}) {
    if (!side->profile.ok()) return Cat("not measured: ", side->profile.status().message());
  }
  return Change(diff.before.profile->whole_seconds, diff.after.profile->whole_seconds, TimeText);
}

}  // namespace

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
                    {"peak memory", Change(diff.before.peak_bytes, diff.after.peak_bytes, SizeText)},
                    {"scratch", Change(diff.before.scratch_bytes, diff.after.scratch_bytes, SizeText)}}));
}

}  // namespace hlofarm::reports
