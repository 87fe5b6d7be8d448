#include "cli/commands.h"
#include "cli/flags/farm_flags.h"
#include "reports/farm/farm_report.h"

namespace hlofarm::cli {

Command WorkersCommand() {
  const auto flags = std::make_shared<FarmFlags>();
  const auto list = [flags](client::FarmClient& client) {
    const auto workers = client.Call<protocol::WorkerList>(protocol::ListWorkers{});
    if (!workers.ok()) return FailOnFarm(*flags, flags->coordinator, workers.status());
    reports::PrintOutput(reports::FormatWorkers(*workers, ProgramCompiler().capability_names(), flags->json));
    return ExitStatus::kDone;
  };
  return {"workers", "Lists a farm's workers.", DeclareFlags(*flags), [=] { return WithClient(*flags, list); }};
}

}  // namespace hlofarm::cli
