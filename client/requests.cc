#include "client/requests.h"

#include <map>

#include "absl/strings/str_format.h"
#include "client/files/lock_file.h"
#include "protocol/session.h"

namespace hlofarm {

absl::StatusOr<CompileRequest> MakeCompileRequest(const UserOptions& options, const Compiler& compiler) {
  const std::chrono::milliseconds deadline = std::chrono::seconds(options.deadline_seconds);
  CompileRequest request{.deadline_milliseconds = deadline.count()};
  HF_ASSIGN_OR_RETURN(Target target, compiler.resolve_target(options.target));
  HF_ASSIGN_OR_RETURN(request.options, ToCompileOptions(options, std::move(target)));
  request.options = compiler.resolve_search_levels(std::move(request.options));
  return request;
}

absl::StatusOr<std::vector<Choice>> ReadLockedChoices(const UserOptions& options) {
  if (options.lock_file.empty()) return std::vector<Choice>{};
  std::error_code error;
  if (options.compile.locked && !std::filesystem::exists(options.lock_file, error) && !error) {
    return Invalid("there is no such lock file; compile without --locked to write it");
  }
  return ReadLockFile(options.lock_file);
}

std::string ModelStem(const std::string& model_path) {
  return model_path == "-" ? "stdin" : std::filesystem::path(model_path).stem().string();
}

absl::StatusOr<std::vector<BatchTarget>> MakeBatchTargets(const BatchFile& batch, const Compiler& compiler) {
  std::vector<BatchTarget> targets;
  UserOptions options = batch.options;
  for (const auto& [name, position] : batch.targets) {
    if (std::ranges::count(targets, name, &BatchTarget::name) > 0) {
      return At(position, Invalid("the target ", name, " appears twice"));
    }
    options.target = name;
    absl::StatusOr<CompileRequest> request = MakeCompileRequest(options, compiler);
    if (!request.ok()) return At(position, request.status());
    targets.push_back({name, *std::move(request)});
  }
  return targets;
}

absl::StatusOr<BatchSpec> MakeBatchSpec(const BatchFile& batch, std::vector<BatchTarget> targets) {
  BatchSpec spec{.id = absl::StrFormat("%0*x", kBatchIdLength, RandomNumber()),
                 .name = batch.name,
                 .priority = batch.priority,
                 .targets = std::move(targets)};
  std::map<std::string, std::string> path_by_stem;
  for (const std::string& path : batch.models) {
    const BatchModel& model = spec.models.emplace_back(path, ModelStem(path));
    if (const auto [other, is_new] = path_by_stem.emplace(model.stem, path); !is_new) {
      return Invalid(other->second, " and ", path, " would both be fetched as ", model.stem,
                     ".hfx; rename one, or submit them separately");
    }
  }
  HF_RETURN_IF_ERROR(CheckBatch(spec));
  return spec;
}

}  // namespace hlofarm
