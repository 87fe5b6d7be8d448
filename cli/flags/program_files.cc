#include "cli/flags/program_files.h"

#include "base/file.h"

namespace hlofarm {

Flag ModelArgument(std::string& path) {
  return Required({"MODEL", &path, "A file of HLO or StableHLO text, or - for standard input"});
}

Flag ArtifactArgument(std::string& path) { return Required({"ARTIFACT", &path, "A .hfx file"}); }

absl::StatusOr<DescribedArtifact> LoadDescribedArtifact(const std::string& path) {
  HF_ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  return ReadDescribedArtifact(file);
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

absl::Status MakeFolder(const std::filesystem::path& folder) {
  std::error_code error;
  if (!folder.empty()) std::filesystem::create_directories(folder, error);
  return error ? Invalid("cannot make the folder ", folder.string(), ": ", error.message()) : absl::OkStatus();
}

}  // namespace hlofarm
