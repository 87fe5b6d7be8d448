#include "cli/commands.h"
#include "cli/flags/file_flags.h"
#include "reports/json.h"

namespace hlofarm::cli {

Command DiffCommand() {
  struct Flags {
    std::string before;
    std::string after;
    bool json = false;
    ProfileFlags profile;
  };
  const auto run = [](const Flags& flags) {
    HF_ASSIGN_OR_FAIL(auto before, flags.before, LoadDescribedArtifact(flags.before));
    HF_ASSIGN_OR_FAIL(auto after, flags.after, LoadDescribedArtifact(flags.after));
    reports::Diff diff = reports::DiffArtifacts(before, after);
    absl::Status read = TryProfile(flags.before, before.artifact, flags.profile, diff.before.profile);
    if (read.ok()) read = TryProfile(flags.after, after.artifact, flags.profile, diff.after.profile);
    if (!read.ok()) return Fail(flags.profile.inputs, read);
    return Succeed(flags.json ? reports::DiffJson(diff) : reports::DiffText(diff));
  };
  auto flags = std::make_shared<Flags>();
  const std::vector<Flag> own = {{"BEFORE", &flags->before, "The .hfx file from before a change"},
                                 {"AFTER", &flags->after, "The .hfx file from after it"},
                                 JsonFlag(flags->json)};
  return MakeCommand("diff", "Says why computations were rebuilt, and what that did to run time and memory.", flags,
                     run, own + DeclareFlags(flags->profile));
}

}  // namespace hlofarm::cli
