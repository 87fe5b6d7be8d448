#include "cli/commands.h"
#include "cli/flags/farm_flags.h"
#include "reports/farm/farm_report.h"

namespace hlofarm {

Command WorkersCommand() {
  const auto flags = std::make_shared<FarmFlags>();
  const auto list = [flags](FarmClient& client) {
    const auto workers = client.Call<WorkerList>(ListWorkers{});
    if (!workers.ok()) return FailOnFarm(*flags, flags->coordinator, workers.status());
    PrintOutput(FormatWorkers(*workers, ProgramCompiler().capability_names(), flags->json));
    return ExitStatus::kDone;
  };
  return {"workers", "Lists a farm's workers.", DeclareFlags(*flags), [=] { return WithClient(*flags, list); }};
}

}  // namespace hlofarm
