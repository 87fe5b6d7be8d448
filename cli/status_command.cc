#include <thread>

#include "cli/commands.h"
#include "cli/flags/farm_flags.h"
#include "reports/farm/farm_report.h"

namespace hlofarm::cli {

Command StatusCommand() {
  static constexpr std::chrono::seconds kWatchPeriod{1};
  struct StatusFlags : FarmFlags {
    std::string id;
    bool watch = false;
  };
  const auto run = [](const StatusFlags& flags, client::FarmClient& client) {
    const bool redraws = flags.watch && !flags.json && isatty(STDOUT_FILENO) != 0;
    std::string shown;
    while (true) {
      const absl::StatusOr<protocol::BatchStatus> status = client.GetStatus(flags.id);
      if (!status.ok()) return FailOnFarm(flags, flags.id, status.status());
      const bool is_last = !flags.watch || status->open() == 0;
      // A whole table each second would flood a log, and scroll out of a terminal.
      const std::string text =
          is_last || flags.json ? reports::FormatBatch(*status, flags.json) : reports::Tally(*status) + "\n";
      if (text != shown) reports::PrintOutput(redraws && !shown.empty() ? reports::kErasePreviousLine + text : text);
      if (is_last || std::ferror(stdout) != 0) return ExitStatus::kDone;
      shown = text;
      client.set_timeout(std::chrono::seconds(flags.reconnect_timeout_seconds));
      std::this_thread::sleep_for(kWatchPeriod);
    }
  };

  const auto flags = std::make_shared<StatusFlags>();
  const Flag watch{"--watch", &flags->watch, "Keep showing the progress until the batch has finished"};
  return ClientCommand("status", "Shows the progress of a batch.", flags,
                       {BatchIdArgument(flags->id), watch, ReconnectFlag(*flags)}, run);
}

}  // namespace hlofarm::cli
