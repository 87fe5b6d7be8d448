#include "cli/commands.h"
#include "cli/flags/file_flags.h"
#include "reports/inspect/summary.h"
#include "reports/json.h"

namespace hlofarm::cli {

Command InspectCommand() {
  struct Flags {
    std::string artifact;
    bool json = false;
  };
  const auto run = [](const Flags& flags) {
    HF_ASSIGN_OR_FAIL(const auto described, flags.artifact, LoadDescribedArtifact(flags.artifact));
    return Succeed(flags.json ? reports::SummaryJson(described) : reports::SummaryText(described));
  };
  const auto flags = std::make_shared<Flags>();
  return MakeCommand("inspect", "Shows an artifact's planned memory, and how each computation was built.", flags, run,
                     {ArtifactArgument(flags->artifact), JsonFlag(flags->json)});
}

}  // namespace hlofarm::cli
