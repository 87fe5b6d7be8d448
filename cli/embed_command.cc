// A hidden command that rewrites an artifact so that its last parameters become constants. The Python package uses it
// for weights that are too large for a model's text.
#include "base/file.h"
#include "cli/commands.h"
#include "cli/flags/file_flags.h"

namespace hlofarm {
namespace {

struct EmbedFlags {
  std::string artifact;
  std::vector<std::string> values;
  bool json = false;
};

void ForEachSlice(std::vector<Step>& steps, const std::function<void(Slice&)>& visit) {
  for (Step& step : steps) {
    if (auto* call = std::get_if<CallStep>(&step.action)) {
      for (Slice& slice : call->buffers) visit(slice);
    } else if (auto* copy = std::get_if<CopyStep>(&step.action)) {
      visit(copy->from);
      visit(copy->to);
    } else if (auto* loop = std::get_if<LoopStep>(&step.action)) {
      visit(loop->predicate);
      ForEachSlice(loop->condition, visit);
      ForEachSlice(loop->body, visit);
    } else {
      auto& branch = std::get<BranchStep>(step.action);
      visit(branch.index);
      for (std::vector<Step>& taken : branch.branches) ForEachSlice(taken, visit);
    }
  }
}

absl::Status EmbedValues(const std::vector<std::string>& files, Artifact& artifact) {
  const auto parameters = static_cast<int>(artifact.parameters.size());
  const int kept = parameters - static_cast<int>(files.size());
  if (kept < 0) return Invalid("it has ", parameters, " parameters, and ", files.size(), " values were given");
  for (const int donor : artifact.donors) {
    if (donor >= kept) return Invalid("parameter ", donor, " is donated, so it cannot become a constant");
  }
  const auto first_constant = static_cast<int>(artifact.constants.size());
  for (int i = kept; i < parameters; ++i) {
    const Shape& shape = artifact.parameters[i];
    absl::StatusOr<std::string> value = ReadFile(files[i - kept], shape.Bytes());
    if (!value.ok()) return Invalid(files[i - kept], ": ", value.status().message());
    if (std::ssize(*value) != shape.Bytes()) return Invalid(files[i - kept], " is too short for ", shape.ToString());
    artifact.constants.push_back(*std::move(value));
  }
  artifact.parameters.resize(kept);
  ForEachSlice(artifact.steps, [&](Slice& slice) {
    if (slice.space != Space::kArgument || slice.index < kept) return;
    const bool is_seed = slice.index == parameters;
    slice.space = is_seed ? Space::kArgument : Space::kConstant;
    slice.index = is_seed ? kept : first_constant + slice.index - kept;
  });
  return CheckArtifact(artifact);
}

absl::Status Embed(const EmbedFlags& flags) {
  HF_ASSIGN_OR_RETURN(DescribedArtifact described, LoadDescribedArtifact(flags.artifact));
  auto& [artifact, provenance] = described;
  HF_RETURN_IF_ERROR(EmbedValues(flags.values, artifact));
  HF_RETURN_IF_ERROR(
      WriteFile(flags.artifact, provenance ? WriteArtifact(artifact, *provenance) : WriteArtifact(artifact)));
  if (flags.json) PrintOutput(Cat("{\"peak_bytes\":", artifact.PeakBytes(), "}\n"));
  return absl::OkStatus();
}

}  // namespace

Command EmbedCommand() {
  const auto flags = std::make_shared<EmbedFlags>();
  return {.name = "embed",
          .flags = {ArtifactArgument(flags->artifact),
                    Required({"VALUE", &flags->values, "A file with the raw bytes of one parameter"}),
                    {"--json", &flags->json, "Print the new peak of memory"}},
          .run = [flags] { return Finish(flags->artifact, Embed(*flags)); }};
}

}  // namespace hlofarm
