#include "base/file.h"
#include "cli/commands.h"
#include "cli/flags/file_flags.h"
#include "reports/inspect/repro.h"

namespace hlofarm::cli {

Command ReproCommand() {
  struct Flags {
    std::string artifact;
    int computation = 0;
    std::string output;
  };
  const auto run = [](const Flags& flags) {
    const absl::Status distinct = CheckDistinct(flags.output, {flags.artifact});
    if (!distinct.ok()) return FailUsage(distinct);
    HF_ASSIGN_OR_FAIL(const auto described, flags.artifact, LoadDescribedArtifact(flags.artifact));
    HF_ASSIGN_OR_FAIL(const auto file, flags.artifact, reports::WriteRepro(described, flags.computation));
    return flags.output.empty() ? Succeed(file) : Finish(flags.output, WriteFile(flags.output, file));
  };
  const auto flags = std::make_shared<Flags>();
  return MakeCommand("repro", "Extracts one computation from an artifact, as a file for `hlofarm replay`.", flags, run,
                     {ArtifactArgument(flags->artifact),
                      {"NUMBER", &flags->computation, "The computation's number in `inspect` and the reports"},
                      {"-o,--output", &flags->output, "Write to this file (default: standard output)", "FILE"}});
}

}  // namespace hlofarm::cli
