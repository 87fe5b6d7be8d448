#include "cli/commands.h"
#include "cli/flags/farm_flags.h"
#include "reports/farm/farm_report.h"

namespace hlofarm::cli {

Command WorkersCommand() {
  const auto list = [](const FarmFlags& flags, client::FarmClient& client) {
    const auto workers = client.Call<protocol::WorkerList>(protocol::ListWorkers{});
    if (!workers.ok()) return FailOnFarm(flags, flags.coordinator, workers.status());
    return Succeed(reports::FormatWorkers(*workers, ProgramCompiler().capability_names(), flags.json));
  };
  return ClientCommand("workers", "Lists a farm's workers.", std::make_shared<FarmFlags>(), {}, list);
}

}  // namespace hlofarm::cli
