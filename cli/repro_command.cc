#include "base/file.h"
#include "cli/commands.h"
#include "cli/flags/file_flags.h"
#include "reports/inspect/repro.h"

namespace hlofarm::cli {
namespace {

struct ReproFlags {
  std::string artifact;
  int computation = 0;
  std::string output;
};

ExitStatus RunRepro(const ReproFlags& flags) {
  if (const absl::Status distinct = CheckDistinct(flags.output, {flags.artifact}); !distinct.ok()) {
    return FailUsage(distinct);
  }
  HF_ASSIGN_OR_FAIL(const auto described, flags.artifact, LoadDescribedArtifact(flags.artifact));
  HF_ASSIGN_OR_FAIL(const auto file, flags.artifact, reports::WriteRepro(described, flags.computation));
  return flags.output.empty() ? Succeed(file) : Finish(flags.output, WriteFile(flags.output, file));
}

}  // namespace

Command ReproCommand() {
  const auto flags = std::make_shared<ReproFlags>();
  return {.name = "repro",
          .help = "Extracts one computation from an artifact, as a file for `hlofarm replay`.",
          .flags = {ArtifactArgument(flags->artifact),
                    Required({"NUMBER", &flags->computation, "The computation's number in `inspect` and the reports"}),
                    {"-o,--output", &flags->output, "Write to this file (default: standard output)", "FILE"}},
          .run = [flags] { return RunRepro(*flags); }};
}

}  // namespace hlofarm::cli
