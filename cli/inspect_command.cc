#include "cli/commands.h"
#include "cli/flags/file_flags.h"
#include "reports/inspect/summary.h"
#include "reports/json.h"

namespace hlofarm::cli {
namespace {

struct InspectFlags {
  std::string artifact;
  bool json = false;
};

ExitStatus Inspect(const InspectFlags& flags) {
  HF_ASSIGN_OR_FAIL(const auto described, flags.artifact, LoadDescribedArtifact(flags.artifact));
  return Succeed(flags.json ? reports::SummaryJson(described) : reports::SummaryText(described));
}

}  // namespace

Command InspectCommand() {
  const auto flags = std::make_shared<InspectFlags>();
  return {.name = "inspect",
          .help = "Shows an artifact's planned memory, and how each computation was built.",
          .flags = {ArtifactArgument(flags->artifact), JsonFlag(flags->json)},
          .run = [flags] { return Inspect(*flags); }};
}

}  // namespace hlofarm::cli
