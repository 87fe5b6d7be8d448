#include "cli/commands.h"
#include "cli/flags/farm_flags.h"
#include "reports/farm/farm_report.h"

namespace hlofarm::cli {

Command ListCommand() {
  const auto flags = std::make_shared<FarmFlags>();
  const auto list = [flags](client::FarmClient& client) {
    const auto batches = client.Call<protocol::BatchList>(protocol::ListBatches{});
    if (!batches.ok()) return FailOnFarm(*flags, flags->coordinator, batches.status());
    reports::PrintOutput(reports::FormatBatchList(*batches, flags->json));
    return ExitStatus::kDone;
  };
  return {"list", "Lists a farm's batches, the newest first.", DeclareFlags(*flags),
          [=] { return WithClient(*flags, list); }};
}

}  // namespace hlofarm::cli
