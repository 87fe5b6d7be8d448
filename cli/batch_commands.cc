// The commands that look at a running farm's batches and workers, or change a batch.
#include <cstdio>
#include <thread>

#include "base/file.h"
#include "cli/farm_commands.h"
#include "cli/farm_flags.h"
#include "options/hardware.h"
#include "reports/farm_report.h"
#include "reports/junit.h"

namespace hlofarm {
namespace {

constexpr std::chrono::seconds kWatchPeriod{1};

struct BatchFlags {
  std::string id;
  bool watch = false;
  std::string junit;
  int reconnect_timeout_seconds = 120;
  FarmFlags farm;
};

ExitStatus Status(const BatchFlags& flags, Session& session) {
  const bool redraws = flags.watch && !flags.farm.json && isatty(STDOUT_FILENO) != 0;
  std::string shown;
  while (true) {
    const absl::StatusOr<BatchStatus> status = FetchStatus(session, flags.id);
    if (!status.ok()) return FailOnFarm(flags.farm, flags.id, status.status());
    const bool is_last = !flags.watch || status->open() == 0;
    // A whole table each second would flood a log, and scroll out of a terminal.
    const std::string text = is_last || flags.farm.json ? FormatBatch(*status, flags.farm.json) : Tally(*status) + "\n";
    if (text != shown) Print(redraws && !shown.empty() ? "\033[A\033[K" + text : text);
    if (is_last || std::ferror(stdout) != 0) return ExitStatus::kDone;
    shown = text;
    session.set_patience(std::chrono::seconds(flags.reconnect_timeout_seconds));
    std::this_thread::sleep_for(kWatchPeriod);
  }
}

absl::StatusOr<BatchStatus> AwaitEnd(const BatchFlags& flags, Session& session) {
  const bool draws = isatty(STDERR_FILENO) != 0;
  const auto erase = [&] { std::fputs(draws ? "\r\033[K" : "", stderr); };
  std::string named_need;
  const auto on_progress = [&](const Progress& progress) {
    if (progress.distinct == 0) return;
    erase();
    std::string need =
        progress.waiting_for.empty() ? "" : Cat("a worker with ", Printable(ShortName(progress.waiting_for)));
    if (progress.slots == 0) need = "a worker";
    if (std::exchange(named_need, need) != need && !need.empty()) Note(Cat("waiting for ", need));
    if (draws) std::fputs(Cat(progress.built, " of ", progress.distinct, " models").c_str(), stderr);
  };
  while (true) {
    HF_ASSIGN_OR_RETURN(BatchStatus status, FetchStatus(session, flags.id));
    if (status.open() == 0) return status;
    session.set_patience(std::chrono::seconds(flags.reconnect_timeout_seconds));
    const absl::Status ended = session.CallFor<Done>(AwaitBatch{flags.id}, on_progress).status();
    erase();
    HF_RETURN_IF_ERROR(ended);
  }
}

absl::Status WriteJunit(const std::filesystem::path& path, const BatchStatus& status) {
  std::error_code error;
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path(), error);
  return WriteFile(path, JunitReport(status));
}

ExitStatus Wait(const BatchFlags& flags, Session& session) {
  absl::StatusOr<BatchStatus> status = AwaitEnd(flags, session);
  if (!status.ok()) return FailOnFarm(flags.farm, flags.id, status.status());
  for (const EntryStatus& entry : status->entries) {
    if (entry.outcome.state != EntryState::kFailed) continue;
    const std::string target = status->targets > 1 ? Cat(" (for ", Printable(entry.target), ")") : "";
    std::fputs(Cat(ErrorLines(entry), target, "\n").c_str(), stderr);
  }
  const absl::Status written = flags.junit.empty() ? absl::OkStatus() : WriteJunit(flags.junit, *status);
  if (!flags.farm.json) status->entries.clear();
  Print(FormatBatch(*status, flags.farm.json));
  if (!written.ok()) return Fail(flags.junit, written);
  return status->done == status->total() ? ExitStatus::kDone : ExitStatus::kFailed;
}

template <ChangeBatch::Change kChange>
ExitStatus Change(const BatchFlags& flags, Session& session) {
  const auto status = session.CallFor<BatchStatus>(ChangeBatch{flags.id, kChange});
  if (!status.ok()) return FailOnFarm(flags.farm, flags.id, status.status());
  const bool is_gone = kChange == ChangeBatch::Change::kRemove && !flags.farm.json;
  Print(is_gone ? Cat("batch ", status->id, " is removed\n") : FormatBatch(*status, flags.farm.json));
  return ExitStatus::kDone;
}

template <typename Question, typename Answer, std::string (*kFormat)(const Answer&, bool)>
ExitStatus List(const BatchFlags& flags, Session& session) {
  const auto list = session.CallFor<Answer>(Question{});
  if (!list.ok()) return FailOnFarm(flags.farm, flags.farm.coordinator, list.status());
  Print(kFormat(*list, flags.farm.json));
  return ExitStatus::kDone;
}

}  // namespace

std::vector<Command> BatchCommands(const Compiler& compiler) {
  // Only one of the commands runs, so they can share their flags' values.
  const auto flags = std::make_shared<BatchFlags>();
  const auto command = [&](std::string name, std::string help, std::vector<Flag> own,
                           ExitStatus (*action)(const BatchFlags&, Session&)) {
    std::ranges::move(DeclareFlags(flags->farm), std::back_inserter(own));
    return Command{std::move(name), std::move(help), std::move(own), [flags, action, &compiler] {
                     return WithFarm(flags->farm, compiler, [&](Session& session) { return action(*flags, session); });
                   }};
  };
  const Flag id{"BATCH_ID", &flags->id, "What `hlofarm submit` printed", "", /*required=*/true};
  const Flag admin{"--admin", &flags->farm.admin, "Use the admin's key, which can change any batch"};
  const Flag reconnect = SecondsFlag("--reconnect-timeout", flags->reconnect_timeout_seconds,
                                     "Give up on a coordinator that has answered, and is then silent this long");
  using enum ChangeBatch::Change;
  return {
      command("status", "Shows how far a batch is.",
              {id, {"--watch", &flags->watch, "Go on showing it until it has finished"}, reconnect}, Status),
      command("wait", "Waits until a batch has finished, and fails unless all its models compiled.",
              {id, {"--junit", &flags->junit, "Write a JUnit XML report", "FILE"}, reconnect}, Wait),
      command("cancel", "Stops a batch's unfinished models.", {id, admin}, Change<kCancel>),
      command("retry", "Queues a batch's failed and cancelled models again.", {id, admin}, Change<kRetry>),
      command("remove", "Forgets a finished batch, so that its artifacts can be evicted.", {id, admin},
              Change<kRemove>),
      command("list", "Lists a farm's batches, the newest first.", {}, List<ListBatches, BatchList, FormatBatchList>),
      command("workers", "Lists a farm's workers.", {}, List<ListWorkers, WorkerList, FormatWorkers>)};
}

}  // namespace hlofarm
