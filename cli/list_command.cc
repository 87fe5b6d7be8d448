#include "cli/commands.h"
#include "cli/flags/farm_flags.h"
#include "reports/farm/farm_report.h"

namespace hlofarm::cli {

Command ListCommand() {
  const auto list = [](const FarmFlags& flags, client::FarmClient& client) {
    const auto batches = client.Call<protocol::BatchList>(protocol::ListBatches{});
    if (!batches.ok()) return FailOnFarm(flags, flags.coordinator, batches.status());
    return Succeed(reports::FormatBatchList(*batches, flags.json));
  };
  return ClientCommand("list", "Lists a farm's batches, the newest first.", std::make_shared<FarmFlags>(), {}, list);
}

}  // namespace hlofarm::cli
