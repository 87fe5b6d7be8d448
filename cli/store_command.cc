// `hlofarm store`, on a folder or through the coordinator that owns it.
#include "cli/farm_commands.h"
#include "cli/farm_flags.h"
#include "client/user_folders.h"
#include "reports/farm_report.h"
#include "storage/upkeep.h"

namespace hlofarm {
namespace {

namespace fs = std::filesystem;
using Task = TendStore::Task;

struct StoreFlags {
  std::string store;
  bool store_was_typed = false;
  std::string folder;
  std::string worker;
  int64_t limit_bytes = -1;
  bool dry_run = false;
  FarmFlags farm{.admin = true};
};

StoreOptions CommandOptions() {
  return {.on_wait = [] { Note("waiting for another process to finish with the store"); }, .on_notice = Note};
}

// Opening would make a store where there is none.
absl::Status CheckExists(const std::string& folder) {
  std::error_code error;
  return fs::exists(fs::path(folder) / "FORMAT", error) ? absl::OkStatus()
                                                        : Invalid("there is no store in this folder");
}

absl::StatusOr<std::unique_ptr<Store>> OpenExisting(const std::string& folder) {
  HF_RETURN_IF_ERROR(CheckExists(folder));
  return Store::Open(folder, CommandOptions());
}

ExitStatus Show(const StoreReport& report, Task task, const StoreFlags& flags, std::string_view place) {
  Print(FormatStoreReport(report, task, flags.farm.json));
  if (report.damaged == 0 || (task != Task::kVerify && task != Task::kBackUp)) return ExitStatus::kDone;
  return Fail(place, Invalid("damaged blobs and results: ", report.damaged, "; they were ",
                             task == Task::kVerify ? "dropped" : "left out", ", and are made again when needed"));
}

ExitStatus RunTask(StoreFlags flags, Task task, const Compiler& compiler) {
  if (task == Task::kPurge && flags.dry_run) task = Task::kTrace;
  TendStore request{task, flags.limit_bytes >= 0, std::max<int64_t>(flags.limit_bytes, 0), flags.folder, flags.worker};
  if (flags.store_was_typed && flags.farm.coordinator_was_typed) {
    return Fail("hlofarm", Invalid("name either --store or --coordinator"), ExitStatus::kUsage);
  }
  if (!flags.store_was_typed && !flags.farm.coordinator.empty()) {
    if (flags.farm.keys.empty()) {
      return Fail("hlofarm", Invalid("a running farm needs --keys DIR, or HLOFARM_KEYS"), ExitStatus::kUsage);
    }
    return WithFarm(flags.farm, compiler, [&](Session& session) {
      const auto report = session.CallFor<StoreReport>(request);
      const std::string& place = flags.farm.coordinator;
      return report.ok() ? Show(*report, task, flags, place) : FailOnFarm(flags.farm, place, report.status());
    });
  }
  if (flags.store.empty()) flags.store = CacheFolder("store");
  if (flags.store.empty())
    return Fail("hlofarm", Invalid("HOME is not set; name the store with --store DIR"), ExitStatus::kUsage);
  if (task == Task::kCollect && !request.has_limit) request.limit_bytes = kDefaultStoreLimitBytes;
  const auto store = OpenExisting(flags.store);
  const auto report = store.ok() ? Tend(**store, request, {}) : store.status();
  return report.ok() ? Show(*report, task, flags, flags.store) : Fail(flags.store, report.status());
}

ExitStatus RunRestore(const StoreFlags& flags) {
  const auto backup = OpenExisting(flags.folder);
  if (!backup.ok()) return Fail(flags.folder, backup.status());
  const auto report = CopyStore(**backup, flags.store);
  return report.ok() ? Show(*report, Task::kBackUp, flags, flags.folder) : Fail(flags.store, report.status());
}

ExitStatus RunRepair(const StoreFlags& flags) {
  if (const absl::Status found = CheckExists(flags.store); !found.ok()) return Fail(flags.store, found);
  const auto report = Store::Repair(flags.store, CommandOptions());
  if (!report.ok()) return Fail(flags.store, report.status());
  Print(FormatRepairReport(*report, flags.farm.json));
  if (report->lost.empty() && report->without_models.empty()) return ExitStatus::kDone;
  return Fail(flags.store, Invalid("the store is sound again, but batches that are lost or have lost a model must be "
                                   "submitted again"));
}

}  // namespace

Command StoreCommand(const Compiler& compiler) {
  // Only one of the commands runs, so they can share their flags' values.
  const auto flags = std::make_shared<StoreFlags>();
  const auto command = [&](std::string name, std::string help, std::vector<Flag> own, Task task) {
    own.push_back(
        {"--store", &flags->store, "A store that no coordinator owns (default: ~/.cache/hlofarm/store)", "DIR"});
    own.back().typed = &flags->store_was_typed;
    std::ranges::move(DeclareFlags(flags->farm, /*is_optional=*/true), std::back_inserter(own));
    return Command{std::move(name), std::move(help), std::move(own),
                   [flags, task, &compiler] { return RunTask(*flags, task, compiler); }};
  };
  return {.name = "store",
          .help = "Looks after a store.",
          .subcommands = {
              command("stats", "Counts what the store holds.", {}, Task::kCount),
              command("gc", "Evicts what was used longest ago, and gives the space back.",
                      {{"--limit", &flags->limit_bytes, "The size to get down to, such as 10G (default: the limit)",
                        "SIZE"}},
                      Task::kCollect),
              command("verify", "Checks the database and every digest, and drops damaged blobs.", {}, Task::kVerify),
              {"repair",
               "Rebuilds a damaged store from all that can be read, and names the batches that are lost.",
               {{"--store", &flags->store, "A store that no coordinator owns", "DIR", /*required=*/true},
                {"--json", &flags->farm.json, "Print JSON"}},
               [flags] { return RunRepair(*flags); }},
              command("backup", "Copies the store, batches included.",
                      {{"BACKUP", &flags->folder, "A new folder, on the host of the store", "", /*required=*/true}},
                      Task::kBackUp),
              {"restore",
               "Makes a store from a backup, checking every digest.",
               {{"BACKUP", &flags->folder, "The folder from `hlofarm store backup`", "", /*required=*/true},
                {"--store", &flags->store, "A new folder for the store", "DIR", /*required=*/true},
                {"--json", &flags->farm.json, "Print JSON"}},
               [flags] { return RunRestore(*flags); }},
              command("purge", "Drops a worker's results, and all that may be built on them.",
                      {{"WORKER", &flags->worker, "The name of a worker, or of its key", "", /*required=*/true},
                       {"--dry-run", &flags->dry_run, "List the worker's results, and drop nothing"}},
                      Task::kPurge)}};
}

}  // namespace hlofarm
