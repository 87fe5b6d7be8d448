#include "client/requests.h"

#include <map>

#include "absl/strings/str_format.h"
#include "client/files/lock_file.h"
#include "protocol/session.h"

namespace hlofarm::client {

absl::StatusOr<protocol::CompileRequest> MakeCompileRequest(const options::UserOptions& options,
                                                            const worker::Compiler& compiler) {
  const std::chrono::milliseconds deadline = std::chrono::seconds(options.deadline_seconds);
  protocol::CompileRequest request{.deadline_milliseconds = deadline.count()};
  HF_ASSIGN_OR_RETURN(options::Target target, compiler.resolve_target(options.target));
  HF_ASSIGN_OR_RETURN(request.options, options::ToCompileOptions(options, std::move(target)));
  request.options = compiler.resolve_search_levels(std::move(request.options));
  return request;
}

absl::StatusOr<std::vector<options::Choice>> ReadLockedChoices(const options::UserOptions& options) {
  if (options.lock_file.empty()) return std::vector<options::Choice>{};
  std::error_code error;
  if (options.compile.locked && !std::filesystem::exists(options.lock_file, error) && !error) {
    return Invalid("there is no such lock file; compile without --locked to write it");
  }
  return ReadLockFile(options.lock_file);
}

std::string ModelStem(const std::string& model_path) {
  return model_path == "-" ? "stdin" : std::filesystem::path(model_path).stem().string();
}

absl::StatusOr<std::vector<protocol::BatchTarget>> MakeBatchTargets(const BatchFile& batch,
                                                                    const worker::Compiler& compiler) {
  std::vector<protocol::BatchTarget> targets;
  options::UserOptions options = batch.options;
  for (const auto& [name, position] : batch.targets) {
    if (std::ranges::count(targets, name, &protocol::BatchTarget::name) > 0) {
      return At(position, Invalid("the target ", name, " appears twice"));
    }
    options.target = name;
    absl::StatusOr<protocol::CompileRequest> request = MakeCompileRequest(options, compiler);
    if (!request.ok()) return At(position, request.status());
    targets.push_back({name, *std::move(request)});
  }
  return targets;
}

absl::StatusOr<protocol::BatchSpec> MakeBatchSpec(const BatchFile& batch, std::vector<protocol::BatchTarget> targets) {
  protocol::BatchSpec spec{.id = absl::StrFormat("%0*x", protocol::kBatchIdLength, protocol::RandomNumber()),
                           .name = batch.name,
                           .priority = batch.priority,
                           .targets = std::move(targets)};
  std::map<std::string, std::string> path_by_stem;
  for (const std::string& path : batch.models) {
    const protocol::BatchModel& model = spec.models.emplace_back(path, ModelStem(path));
    if (const auto [other, is_new] = path_by_stem.emplace(model.stem, path); !is_new) {
      return Invalid(other->second, " and ", path, " would both be fetched as ", model.stem,
                     ".hfx; rename one, or submit them separately");
    }
  }
  HF_RETURN_IF_ERROR(protocol::CheckBatch(spec));
  return spec;
}

}  // namespace hlofarm::client
