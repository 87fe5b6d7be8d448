#include "cli/program_files.h"

#include "absl/strings/str_format.h"
#include "base/file.h"
#include "compiler/ir/limits.h"
#include "runtime/calls/stale_tuning.h"

namespace hlofarm {

absl::StatusOr<Model> LoadModel(const std::string& path) {
  HF_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxModelBytes));
  return ReadModule(text, Shardings::kIgnore);
}

absl::StatusOr<Artifact> LoadArtifact(const std::string& path) {
  HF_ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  return ReadArtifact(file);
}

absl::StatusOr<DescribedArtifact> LoadDescribedArtifact(const std::string& path) {
  HF_ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  return ReadDescribedArtifact(file);
}

absl::Status AdaptToHost(const std::string& path, Artifact& artifact) {
  HF_ASSIGN_OR_RETURN(const std::optional<std::string> warning, DropStaleTuning(artifact));
  if (warning) absl::FPrintF(stderr, "%s: warning: %s\n", path, *warning);
  return absl::OkStatus();
}

absl::Status CheckDistinct(const std::string& output, const std::vector<std::string>& inputs) {
  namespace fs = std::filesystem;
  for (const std::string& input : inputs) {
    std::error_code error;
    if (fs::path(input).lexically_normal() == fs::path(output).lexically_normal() ||
        fs::equivalent(input, output, error)) {
      return Invalid("writing ", output, " would replace ", input);
    }
  }
  return absl::OkStatus();
}

}  // namespace hlofarm
