#include "base/file.h"
#include "cli/commands.h"
#include "cli/flags/farm_flags.h"
#include "reports/farm/farm_report.h"

namespace hlofarm::cli {
namespace {

struct WaitFlags : FarmFlags {
  std::string id;
  std::string junit;
};

absl::Status WriteJunit(const std::filesystem::path& path, const protocol::BatchStatus& status) {
  std::error_code error;
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path(), error);
  return WriteFile(path, reports::JunitReport(status));
}

ExitStatus RunWait(const WaitFlags& flags, client::FarmClient& client) {
  absl::StatusOr<protocol::BatchStatus> status = client.GetStatus(flags.id);
  if (status.ok() && status->open() > 0) {
    client.set_timeout(std::chrono::seconds(flags.reconnect_timeout_seconds));
    reports::BatchProgressLine line;
    status = client.Wait(flags.id, [&](const protocol::Progress& progress) { line.Show(progress); });
  }
  if (!status.ok()) return FailOnFarm(flags, flags.id, status.status());
  reports::PrintFailedEntries(*status);
  const absl::Status written = flags.junit.empty() ? absl::OkStatus() : WriteJunit(flags.junit, *status);
  if (!flags.json) status->entries.clear();
  reports::PrintOutput(reports::FormatBatch(*status, flags.json));
  if (!written.ok()) return Fail(flags.junit, written);
  return status->done == status->total() ? ExitStatus::kDone : ExitStatus::kFailed;
}

}  // namespace

Command WaitCommand() {
  const auto flags = std::make_shared<WaitFlags>();
  const Flag junit{"--junit", &flags->junit, "Write a JUnit XML report to this file", "FILE"};
  return ClientCommand("wait", "Waits until a batch has finished, and fails unless all its models compiled.", flags,
                       {BatchIdArgument(flags->id), junit, ReconnectFlag(*flags)}, RunWait);
}

}  // namespace hlofarm::cli
