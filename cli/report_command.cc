#include "base/file.h"
#include "cli/commands.h"
#include "cli/flags/file_flags.h"
#include "reports/compile/trace.h"
#include "reports/json.h"

namespace hlofarm::cli {
namespace {

struct ReportFlags {
  std::string artifact;
  std::string output;
  std::string trace;
  ProfileFlags profile;
};

ExitStatus RunReport(const ReportFlags& flags) {
  const std::filesystem::path name = std::filesystem::path(flags.artifact).filename();
  const std::string output = flags.output.empty() ? Cat(name.stem().string(), ".html") : flags.output;
  const absl::Status distinct = CheckDistinct(output, {flags.artifact, flags.trace, flags.profile.inputs});
  if (!distinct.ok()) return FailUsage(distinct);
  HF_ASSIGN_OR_FAIL(const std::string file, flags.artifact, ReadFile(flags.artifact));
  reports::PageContents contents{.name = name};
  HF_ASSIGN_OR_FAIL(contents.described, flags.artifact, artifact::ReadDescribedArtifact(file));
  if (!flags.trace.empty()) {
    HF_ASSIGN_OR_FAIL(const std::string trace, flags.trace, ReadFile(flags.trace, reports::kMaxTraceBytes));
    HF_ASSIGN_OR_FAIL(contents.timeline, flags.trace, reports::ReadTrace(trace, Digest::Of(file)));
  }
  const absl::Status read = TryProfile(flags.artifact, contents.described.artifact, flags.profile, contents.profile);
  if (!read.ok()) return Fail(flags.profile.inputs, read);
  if (contents.profile.ok()) {
    reports::AddRoofline(contents.described, *contents.profile);
  } else if (!flags.profile.no_run) {
    reports::Note(Cat("the page has no run times: ", contents.profile.status().message()));
  }
  HF_FAIL_IF_ERROR(output, WriteFile(output, reports::WritePage(contents)));
  reports::Note(Cat("wrote ", output));
  return ExitStatus::kDone;
}

}  // namespace

Command ReportCommand() {
  auto flags = std::make_shared<ReportFlags>();
  const std::vector<Flag> own = {
      ArtifactArgument(flags->artifact),
      {"-o,--output", &flags->output, "Write the page to this file (default: STEM.html)", "FILE"},
      {"--trace", &flags->trace, "Show the compile from this file, which `compile --trace` wrote", "FILE"}};
  return MakeCommand("report", "Writes one HTML page on where an artifact's compile time, run time and memory go.",
                     flags, RunReport, own + DeclareFlags(flags->profile));
}

}  // namespace hlofarm::cli
