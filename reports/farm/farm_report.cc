#include "reports/farm/farm_report.h"

#include <pugixml.hpp>
#include <set>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "reports/format/json.h"
#include "reports/format/text.h"

namespace hlofarm::reports {
namespace {

using enum protocol::EntryState;

std::string Date(int64_t milliseconds) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::FromUnixMillis(milliseconds), absl::UTCTimeZone());
}

std::string Size(int64_t bytes) { return absl::StrFormat("%.1f MiB", bytes / double{1 << 20}); }

std::string_view StateOf(const protocol::BatchStatus& status) {
  if (status.open() > 0) return Name(kRunning);
  if (status.cancelled > 0) return Name(kCancelled);
  return Name(status.failed > 0 ? kFailed : kDone);
}

std::string StageOf(const protocol::EntryStatus& entry) {
  return entry.outcome.state == kRunning ? StageText(entry.progress) : "";
}

std::string DetailOf(const protocol::EntryStatus& entry) {
  const protocol::EntryOutcome& outcome = entry.outcome;
  if (outcome.state == kFailed) return outcome.error.substr(0, outcome.error.find('\n'));
  if (outcome.state != kDone) return StageOf(entry);
  return absl::StrFormat("%d distinct, %d cached, %.2f s", outcome.compiled.artifact.distinct, outcome.compiled.cached,
                         outcome.seconds);
}

Json JsonOf(const protocol::EntryStatus& entry) {
  const protocol::EntryOutcome& outcome = entry.outcome;
  const protocol::Compiled& compiled = outcome.compiled;
  return {{"model", entry.model},
          {"target", entry.target},
          {"state", Name(outcome.state)},
          {"stage", TextOrNull(StageOf(entry))},
          {"ok", outcome.state == kDone},
          {"error", TextOrNull(FormatError(entry.model, outcome.error))},
          {"seconds", outcome.seconds},
          {"computations", compiled.artifact.computations},
          {"distinct", compiled.artifact.distinct},
          {"cached", compiled.cached},
          {"kernels_compiled", compiled.kernels_compiled},
          {"measured", compiled.measured},
          {"gpu_seconds", compiled.gpu_seconds},
          {"peak_bytes", compiled.artifact.linked.peak_bytes}};
}

Json JsonOf(const protocol::BatchStatus& status) {
  Json json = {{"id", status.id},
               {"name", status.name},
               {"owner", status.owner},
               {"priority", Name(status.priority)},
               {"submitted", Date(status.submitted)},
               {"state", StateOf(status)},
               {"waiting_for", TextOrNull(status.waiting_for)},
               {"total", status.total()},
               {"queued", status.queued},
               {"running", status.running},
               {"done", status.done},
               {"failed", status.failed},
               {"cancelled", status.cancelled}};
  for (const protocol::EntryStatus& entry : status.entries) json["models"].push_back(JsonOf(entry));
  return json;
}

void Set(pugi::xml_node node, const char* name, std::string_view value) {
  node.append_attribute(name).set_value(Printable(value).c_str());
}

// Returns "FILE:LINE:COLUMN: error: ..." for an entry that has failed.
std::string ErrorLines(const protocol::EntryStatus& entry) {
  return FormatError(Printable(entry.model), Printable(entry.outcome.error, /*is_one_line=*/false));
}

}  // namespace

std::string Tally(const protocol::BatchStatus& status) {
  std::string text = Cat(status.done, " of ", status.total(), " done");
  const std::pair<int64_t, protocol::EntryState> counts[] = {
      {status.failed, kFailed}, {status.cancelled, kCancelled}, {status.running, kRunning}, {status.queued, kQueued}};
  for (const auto& [count, state] : counts) {
    if (count > 0) Append(text, ", ", count, " ", Name(state));
  }
  return status.waiting_for.empty() ? text : Cat(text, "; waiting for ", Printable(status.waiting_for));
}

std::string StageText(const protocol::Progress& progress) {
  switch (progress.stage) {
    case protocol::Progress::Stage::kWaiting:
    case protocol::Progress::Stage::kPlanning: return "planning";
    case protocol::Progress::Stage::kBuilding: return Cat("building ", progress.built, "/", progress.distinct);
    case protocol::Progress::Stage::kTuning: return Cat("tuning ", progress.built, "/", progress.distinct);
    case protocol::Progress::Stage::kLinking: return "linking";
  }
  HF_FATAL("unknown stage");
}

std::string FormatBatch(const protocol::BatchStatus& status, bool json) {
  if (json) return JsonLine(JsonOf(status));
  std::string text = Cat("batch ", status.id, status.name.empty() ? "" : Cat(" (", Printable(status.name), ")"), ": ",
                         Tally(status), "\n");
  Rows rows = {{"MODEL", "TARGET", "STATE", ""}};
  for (const protocol::EntryStatus& entry : status.entries) {
    rows.push_back({entry.model, entry.target, Cat(Name(entry.outcome.state)), DetailOf(entry)});
  }
  return status.entries.empty() ? text : text + Table(rows);
}

std::string FormatDryRun(const protocol::BatchStatus& status, bool json) {
  Json models = Json::array();
  Rows rows = {{"MODEL", "TARGET", ""}};
  for (const protocol::EntryStatus& entry : status.entries) {
    const bool is_stored = entry.outcome.state == kDone;
    const std::string& error = entry.outcome.error;
    models.push_back({{"model", entry.model},
                      {"target", entry.target},
                      {"cached", is_stored},
                      {"error", TextOrNull(FormatError(entry.model, error))}});
    rows.push_back({entry.model, entry.target, is_stored ? "cached" : error.empty() ? "to compile" : error});
  }
  if (json) return JsonLine({{"total", status.total()}, {"cached", status.done}, {"models", models}});
  return Cat(Table(rows), status.done, " of ", status.total(), " cached; nothing was submitted\n");
}

std::string FormatBatchList(const protocol::BatchList& list, bool json) {
  std::string lines;
  Rows rows = {{"ID", "SUBMITTED", "OWNER", "NAME", "PRIORITY", "STATE", ""}};
  for (const protocol::BatchStatus& status : list.batches) {
    lines += JsonLine(JsonOf(status));
    rows.push_back({status.id, Date(status.submitted), status.owner, status.name, Cat(Name(status.priority)),
                    Cat(StateOf(status)), Tally(status)});
  }
  return json ? lines : Table(rows);
}

std::string FormatWorkers(const protocol::WorkerList& list, const std::vector<std::string>& capabilities, bool json) {
  std::string lines;
  Rows rows = {{"WORKER", "MEASURES", "SLOTS", "BUSY", "DONE", "FAILED"}};
  for (const std::string& capability : capabilities) rows[0].push_back(absl::AsciiStrToUpper(capability));
  for (const protocol::WorkerStatus& worker : list.workers) {
    Json fields = {{"name", worker.name},
                   {"measures", TextOrNull(worker.hardware)},
                   {"slots", worker.slots},
                   {"busy", worker.busy},
                   {"done", worker.done},
                   {"failed", worker.failed},
                   {"set_aside", worker.is_set_aside}};
    rows.push_back(
        {worker.name, worker.hardware, Cat(worker.slots), Cat(worker.busy), Cat(worker.done), Cat(worker.failed)});
    for (const std::string& capability : capabilities) {
      const bool has_it = std::ranges::count(worker.capabilities, capability) > 0;
      fields[capability] = has_it;
      rows.back().emplace_back(has_it ? "yes" : "no");
    }
    if (worker.is_set_aside) rows.back().emplace_back("set aside");
    lines += JsonLine(fields);
  }
  return json ? lines : Table(rows);
}

std::string FormatStoreReport(const protocol::StoreReport& report, protocol::MaintainStore::Task task, bool json) {
  using Task = protocol::MaintainStore::Task;
  Json fields = {{"blobs", report.blobs}, {"results", report.results},           {"batches", report.batches},
                 {"bytes", report.bytes}, {"pinned_bytes", report.pinned_bytes}, {"disk_bytes", report.disk_bytes}};
  if (report.limit_bytes > 0) fields["limit_bytes"] = report.limit_bytes;
  if (task == Task::kVerify || task == Task::kBackUp) fields["damaged"] = report.damaged;
  if (task == Task::kTrace || task == Task::kPurge) fields["suspect_results"] = report.suspect_results;
  if (task == Task::kCollect || task == Task::kVerify || task == Task::kPurge) {
    fields["dropped_blobs"] = report.dropped_blobs;
    fields["dropped_results"] = report.dropped_results;
    fields["dropped_bytes"] = report.dropped_bytes;
  }
  Rows rows;
  for (const auto& [name, value] : fields.items()) {
    rows.push_back({absl::StrReplaceAll(name, {{"_", " "}}), name.ends_with("bytes") ? Size(value) : value.dump()});
  }
  for (const Digest& key : report.traced) {
    fields["own_results"].push_back(key.Hex());
    if (task == Task::kTrace) rows.push_back({"own result", key.Hex()});
  }
  return json ? JsonLine(fields) : Table(rows);
}

std::string FormatRepairReport(const storage::RepairReport& report, bool json) {
  if (json) {
    return JsonLine({{"damage", TextOrNull(report.damage)},
                     {"damaged_database", TextOrNull(report.damaged_database)},
                     {"batches", report.store.batches},
                     {"results", report.store.results},
                     {"blobs", report.store.blobs},
                     {"damaged", report.store.damaged},
                     {"restored_batches", report.restored},
                     {"batches_without_models", report.without_models},
                     {"lost_batches", report.lost},
                     {"may_have_lost_more", report.may_have_lost_more}});
  }
  Rows rows = {{"found", report.damage.empty() ? "no damage to the database" : report.damage},
               {"kept batches", Cat(report.store.batches)},
               {"kept results", Cat(report.store.results)},
               {"kept blobs", Cat(report.store.blobs)},
               {"damaged", Cat(report.store.damaged)}};
  for (const std::string& id : report.restored) rows.push_back({"restored batch", id});
  for (const std::string& id : report.without_models) rows.push_back({"lost a model of batch", id});
  for (const std::string& id : report.lost) rows.push_back({"lost batch", id});
  if (report.may_have_lost_more) rows.push_back({"unknown", "the store had no list of its batches to check against"});
  if (!report.damaged_database.empty()) rows.push_back({"old files, to delete", report.damaged_database});
  return Table(rows);
}

std::string FormatAllowList(const protocol::AllowList& allowed) {
  std::set<std::string> lines;
  for (const auto& [key, holder] : allowed.holders())
    lines.insert(Cat(holder.name, " ", Name(holder.role), " ", key, "\n"));
  return absl::StrJoin(lines, "");
}

void PrintFailedEntries(const protocol::BatchStatus& status) {
  for (const protocol::EntryStatus& entry : status.entries) {
    if (entry.outcome.state != kFailed) continue;
    PrintErrorLine(Cat(ErrorLines(entry), status.targets > 1 ? Cat(" (for ", Printable(entry.target), ")") : ""));
  }
}

void PrintFetched(const protocol::EntryStatus& entry, const std::string& artifact, const absl::Status& fetched,
                  bool json) {
  const std::string error = ErrorLines({.model = entry.model, .outcome = {.error = std::string(fetched.message())}});
  if (!fetched.ok()) PrintErrorLine(error);
  if (!json) return;
  PrintOutput(JsonLine({{"model", entry.model},
                        {"target", entry.target},
                        {"artifact", fetched.ok() ? Json(artifact) : Json()},
                        {"ok", fetched.ok()},
                        {"error", TextOrNull(error)}}));
}

BatchProgressLine::~BatchProgressLine() {
  if (isatty(STDERR_FILENO) != 0) std::fputs(kEraseLine, stderr);
}

void BatchProgressLine::Show(const protocol::Progress& progress) {
  if (progress.distinct == 0) return;
  const bool is_terminal = isatty(STDERR_FILENO) != 0;
  if (is_terminal) std::fputs(kEraseLine, stderr);
  std::string need = progress.waiting_for.empty() ? "" : Cat("a worker with ", Printable(progress.waiting_for));
  if (progress.slots == 0) need = "a worker";
  if (std::exchange(noted_need_, need) != need && !need.empty()) Note(Cat("waiting for ", need));
  if (is_terminal) std::fputs(Cat(progress.built, " of ", progress.distinct, " models").c_str(), stderr);
}

std::string JunitReport(const protocol::BatchStatus& status) {
  pugi::xml_document document;
  pugi::xml_node suite = document.append_child("testsuites").append_child("testsuite");
  Set(suite, "name", status.name.empty() ? status.id : status.name);
  Set(suite, "id", status.id);
  Set(suite, "tests", Cat(status.total()));
  Set(suite, "failures", Cat(status.failed));
  Set(suite, "errors", "0");
  Set(suite, "skipped", Cat(status.cancelled + status.open()));
  double seconds = 0;
  for (const protocol::EntryStatus& entry : status.entries) {
    seconds += entry.outcome.seconds;
    pugi::xml_node test = suite.append_child("testcase");
    Set(test, "classname", entry.target);
    Set(test, "name", entry.model);
    Set(test, "time", absl::StrFormat("%.3f", entry.outcome.seconds));
    if (entry.outcome.state == kFailed) {
      const std::string error = ErrorLines(entry);
      const pugi::xml_node failure = test.append_child("failure");
      Set(failure, "message", error.substr(0, error.find('\n')));
      failure.text().set(error.c_str());
    } else if (entry.outcome.state != kDone) {
      Set(test.append_child("skipped"), "message", Name(entry.outcome.state));
    }
  }
  Set(suite, "time", absl::StrFormat("%.3f", seconds));
  std::ostringstream text;
  document.save(text, "  ");
  return text.str();
}

}  // namespace hlofarm::reports
