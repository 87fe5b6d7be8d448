// Maintains a store, either directly in its folder or through the coordinator that owns it.
#include "cli/commands.h"
#include "cli/flags/farm_flags.h"
#include "reports/farm/farm_report.h"
#include "storage/maintenance.h"

namespace hlofarm::cli {
namespace {

using Task = protocol::MaintainStore::Task;

struct StoreFlags : FarmFlags {
  std::string store;
  bool store_was_typed = false;
  std::string folder;
  std::string worker;
  int64_t limit_bytes = -1;
  bool dry_run = false;
};

storage::StoreOptions CommandOptions() {
  return {.on_wait = [] { reports::Note("waiting for another process to finish with the store"); },
          .on_notice = reports::Note};
}

// This check is needed because opening a missing store would create it.
absl::Status CheckExists(const std::string& folder) {
  std::error_code error;
  if (std::filesystem::exists(std::filesystem::path(folder) / "FORMAT", error)) return absl::OkStatus();
  return Invalid("there is no store in this folder");
}

absl::StatusOr<std::unique_ptr<storage::Store>> OpenExisting(const std::string& folder) {
  HF_RETURN_IF_ERROR(CheckExists(folder));
  return storage::Store::Open(folder, CommandOptions());
}

ExitStatus Show(const protocol::StoreReport& report, Task task, const StoreFlags& flags, std::string_view location) {
  reports::PrintOutput(reports::FormatStoreReport(report, task, flags.json));
  if (report.damaged == 0 || (task != Task::kVerify && task != Task::kBackUp)) return ExitStatus::kDone;
  return Fail(location, Invalid(report.damaged, " blobs and results are damaged; they were ",
                                task == Task::kVerify ? "dropped" : "left out", ", and are made again when needed"));
}

ExitStatus RunTask(const StoreFlags& flags, Task task) {
  if (task == Task::kPurge && flags.dry_run) task = Task::kTrace;
  protocol::MaintainStore request{.task = task,
                                  .has_limit = flags.limit_bytes >= 0,
                                  .limit_bytes = std::max<int64_t>(flags.limit_bytes, 0),
                                  .folder = flags.folder,
                                  .worker = flags.worker};
  if (flags.store_was_typed && flags.coordinator_was_typed)
    return FailUsage(Invalid("name either --store or --coordinator"));
  if (const std::string& address = flags.coordinator; !flags.store_was_typed && !address.empty()) {
    return WithClient(flags, [&](client::FarmClient& client) {
      const auto report = client.Call<protocol::StoreReport>(request);
      return report.ok() ? Show(*report, task, flags, address) : FailOnFarm(flags, address, report.status());
    });
  }
  const absl::StatusOr<std::string> folder = ChooseStore(flags.store);
  if (!folder.ok()) return FailUsage(folder.status());
  if (task == Task::kCollect && !request.has_limit) request.limit_bytes = storage::kDefaultStoreLimitBytes;
  const auto store = OpenExisting(*folder);
  const auto report = store.ok() ? storage::RunMaintenance(**store, request, {}) : store.status();
  return report.ok() ? Show(*report, task, flags, *folder) : Fail(*folder, report.status());
}

ExitStatus RunRestore(const StoreFlags& flags) {
  HF_ASSIGN_OR_FAIL(const auto backup, flags.folder, OpenExisting(flags.folder));
  const auto report = storage::CopyStore(*backup, flags.store);
  return report.ok() ? Show(*report, Task::kBackUp, flags, flags.folder) : Fail(flags.store, report.status());
}

ExitStatus RunRepair(const StoreFlags& flags) {
  HF_FAIL_IF_ERROR(flags.store, CheckExists(flags.store));
  HF_ASSIGN_OR_FAIL(const auto report, flags.store, storage::Store::Repair(flags.store, CommandOptions()));
  reports::PrintOutput(reports::FormatRepairReport(report, flags.json));
  if (report.lost.empty() && report.without_models.empty()) return ExitStatus::kDone;
  return Fail(flags.store, Invalid("the store is sound again, but batches that are lost or have lost a model must be "
                                   "submitted again"));
}

}  // namespace

Command StoreCommand() {
  // Only one of the subcommands runs, so they can share their flags' values.
  const auto flags = std::make_shared<StoreFlags>();
  flags->admin = true;
  Flag store{"--store", &flags->store, "Use this store, which no coordinator owns (default: ~/.cache/hlofarm/store)",
             "DIR"};
  store.typed = &flags->store_was_typed;
  const auto task_command = [&](Task task, std::string name, std::string help, std::vector<Flag> own = {}) {
    own.push_back(store);
    return Command{std::move(name), std::move(help), own + DeclareFlags(*flags, /*is_optional=*/true),
                   [flags, task] { return RunTask(*flags, task); }};
  };
  const Flag json = JsonFlag(flags->json);
  std::vector<Command> subcommands = {
      task_command(Task::kCount, "stats", "Counts what the store holds."),
      task_command(Task::kCollect, "gc", "Evicts the least recently used results, and frees their space.",
                   {{"--limit", &flags->limit_bytes, "Shrink the store to this size, such as 10G (default: its limit)",
                     "SIZE"}}),
      task_command(Task::kVerify, "verify", "Checks the database and every digest, and drops damaged blobs."),
      MakeCommand("repair", "Rebuilds a damaged store from all that can be read, and names the batches that are lost.",
                  flags, RunRepair,
                  {Required({"--store", &flags->store, "Repair this store, which no coordinator owns", "DIR"}), json}),
      task_command(Task::kBackUp, "backup", "Copies the store, including its batches.",
                   {{"BACKUP", &flags->folder, "A new folder on the store's host"}}),
      MakeCommand("restore", "Makes a store from a backup, checking every digest.", flags, RunRestore,
                  {{"BACKUP", &flags->folder, "The folder that `hlofarm store backup` made"},
                   Required({"--store", &flags->store, "Make the store in this new folder", "DIR"}),
                   json}),
      task_command(Task::kPurge, "purge", "Drops a worker's results, and all that may be built on them.",
                   {{"WORKER", &flags->worker, "The name of a worker, or of its key"},
                    {"--dry-run", &flags->dry_run, "List the worker's results, and drop nothing"}})};
  return {.name = "store", .help = "Maintains a store.", .subcommands = std::move(subcommands)};
}

}  // namespace hlofarm::cli
