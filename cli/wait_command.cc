#include "base/file.h"
#include "cli/commands.h"
#include "cli/flags/farm_flags.h"
#include "reports/farm/farm_report.h"

namespace hlofarm::cli {

Command WaitCommand() {
  struct WaitFlags : FarmFlags {
    std::string id;
    std::string junit;
  };
  const auto run = [](const WaitFlags& flags, client::FarmClient& client) {
    absl::StatusOr<protocol::BatchStatus> status = client.GetStatus(flags.id);
    if (status.ok() && status->open() > 0) {
      client.set_timeout(std::chrono::seconds(flags.reconnect_timeout_seconds));
      reports::BatchProgressLine line;
      status = client.Wait(flags.id, [&](const protocol::Progress& progress) { line.Show(progress); });
    }
    if (!status.ok()) return FailOnFarm(flags, flags.id, status.status());
    reports::PrintFailedEntries(*status);
    std::error_code error;
    const std::filesystem::path junit = flags.junit;
    if (junit.has_parent_path()) std::filesystem::create_directories(junit.parent_path(), error);
    const absl::Status written = junit.empty() ? absl::OkStatus() : WriteFile(junit, reports::JunitReport(*status));
    if (!flags.json) status->entries.clear();
    reports::PrintOutput(reports::FormatBatch(*status, flags.json));
    if (!written.ok()) return Fail(flags.junit, written);
    return status->done == status->total() ? ExitStatus::kDone : ExitStatus::kFailed;
  };

  const auto flags = std::make_shared<WaitFlags>();
  const Flag junit{"--junit", &flags->junit, "Write a JUnit XML report to this file", "FILE"};
  return ClientCommand("wait", "Waits until a batch has finished, and fails unless all its models compiled.", flags,
                       {BatchIdArgument(flags->id), junit, ReconnectFlag(*flags)}, run);
}

}  // namespace hlofarm::cli
