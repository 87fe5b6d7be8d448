// A hidden command that rewrites an artifact so that its last parameters become constants. The Python package uses it
// for weights that are too large for a model's text.
#include "base/file.h"
#include "cli/commands.h"
#include "cli/flags/file_flags.h"

namespace hlofarm::cli {
namespace {

struct EmbedFlags {
  std::string artifact;
  std::vector<std::string> values;
  bool json = false;
};

void ForEachSlice(std::vector<artifact::Step>& steps, const std::function<void(artifact::Slice&)>& visit) {
  for (artifact::Step& step : steps) {
    if (auto* call = std::get_if<artifact::CallStep>(&step.action)) {
      for (artifact::Slice& slice : call->buffers) visit(slice);
    } else if (auto* copy = std::get_if<artifact::CopyStep>(&step.action)) {
      visit(copy->from);
      visit(copy->to);
    } else if (auto* loop = std::get_if<artifact::LoopStep>(&step.action)) {
      visit(loop->predicate);
      ForEachSlice(loop->condition, visit);
      ForEachSlice(loop->body, visit);
    } else {
      auto& branch = std::get<artifact::BranchStep>(step.action);
      visit(branch.index);
      for (std::vector<artifact::Step>& taken : branch.branches) ForEachSlice(taken, visit);
    }
  }
}

absl::Status EmbedValues(const std::vector<std::string>& files, artifact::Artifact& artifact) {
  const auto parameters = static_cast<int>(artifact.parameters.size());
  const int kept = parameters - static_cast<int>(files.size());
  if (kept < 0) return Invalid("it has ", parameters, " parameters, and ", files.size(), " values were given");
  for (const int donor : artifact.donors) {
    if (donor >= kept) return Invalid("parameter ", donor, " is donated, so it cannot become a constant");
  }
  const auto first_constant = static_cast<int>(artifact.constants.size());
  for (int i = kept; i < parameters; ++i) {
    const Shape& shape = artifact.parameters[i];
    absl::StatusOr<std::string> value = ReadFile(files[i - kept], artifact.BytesOf(shape));
    if (!value.ok()) return Invalid(files[i - kept], ": ", value.status().message());
    if (std::ssize(*value) != artifact.BytesOf(shape))
      return Invalid(files[i - kept], " is too short for ", shape.ToString());
    artifact.constants.push_back(*std::move(value));
  }
  artifact.parameters.resize(kept);
  ForEachSlice(artifact.steps, [&](artifact::Slice& slice) {
    if (slice.space != artifact::Space::kArgument || slice.index < kept) return;
    const bool is_seed = slice.index == parameters;
    slice.space = is_seed ? artifact::Space::kArgument : artifact::Space::kConstant;
    slice.index = is_seed ? kept : first_constant + slice.index - kept;
  });
  return artifact::CheckArtifact(artifact);
}

ExitStatus Embed(const EmbedFlags& flags) {
  const std::string& path = flags.artifact;
  HF_ASSIGN_OR_FAIL(artifact::DescribedArtifact described, path, LoadDescribedArtifact(path));
  auto& [artifact, provenance] = described;
  HF_FAIL_IF_ERROR(path, EmbedValues(flags.values, artifact));
  HF_FAIL_IF_ERROR(path, WriteFile(path, provenance ? WriteArtifact(artifact, *provenance) : WriteArtifact(artifact)));
  return flags.json ? Succeed(Cat("{\"peak_bytes\":", artifact.PeakBytes(), "}\n")) : ExitStatus::kDone;
}

}  // namespace

Command EmbedCommand() {
  const auto flags = std::make_shared<EmbedFlags>();
  return MakeCommand("embed", /*help=*/"", flags, Embed,
                     {ArtifactArgument(flags->artifact),
                      {"VALUE", &flags->values, "A file with the raw bytes of one parameter"},
                      {"--json", &flags->json, "Print the new peak of memory"}});
}

}  // namespace hlofarm::cli
