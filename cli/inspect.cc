#include "cli/execution_commands.h"
#include "cli/program_files.h"
#include "reports/json.h"
#include "reports/summary.h"

namespace hlofarm {
namespace {

struct InspectOptions {
  std::string artifact;
  bool json = false;
};

ExitStatus Inspect(const InspectOptions& options) {
  const auto described = LoadDescribedArtifact(options.artifact);
  if (!described.ok()) return Fail(options.artifact, described.status());
  Print(options.json ? SummaryJson(*described) : SummaryText(*described));
  return ExitStatus::kDone;
}

}  // namespace

Command InspectCommand() {
  auto options = std::make_shared<InspectOptions>();
  return {.name = "inspect",
          .help = "Shows an artifact's planned memory, and how each computation was built.",
          .flags = {{.names = "ARTIFACT", .value = &options->artifact, .help = "A .hfx file", .required = true},
                    {"--json", &options->json, "Print one JSON object"}},
          .run = [options] { return Inspect(*options); }};
}

}  // namespace hlofarm
