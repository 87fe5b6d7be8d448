#include "base/file.h"
#include "cli/commands.h"
#include "options/compile_options.h"
#include "options/target.h"
#include "reports/inspect/repro.h"
#include "reports/inspect/summary.h"
#include "reports/json.h"

namespace hlofarm::cli {
namespace {

struct ReplayFlags {
  std::string file;
  std::string target;
  std::string backend;
  std::string config;
  bool json = false;
};

absl::StatusOr<options::Choice> ReplayFile(const ReplayFlags& flags) {
  const worker::Compiler& compiler = ProgramCompiler();
  HF_ASSIGN_OR_RETURN(const std::string file, ReadFile(flags.file, options::kMaxModelBytes));
  HF_ASSIGN_OR_RETURN(reports::Repro repro, reports::ReadRepro(file));
  if (!flags.backend.empty()) repro.backend = flags.backend;
  if (!flags.backend.empty() || !flags.config.empty()) repro.config = flags.config;
  options::Target& target = repro.options.target;
  const char* const kind = target.is_gpu() ? "cuda" : "cpu";
  if (!flags.target.empty()) {
    if (flags.target.starts_with("cuda") != target.is_gpu()) {
      return Invalid("the computation was partitioned for ", target.ShortName(), ", so --target must be of that kind");
    }
    HF_ASSIGN_OR_RETURN(target, compiler.resolve_target(flags.target));
  }
  HF_ASSIGN_OR_RETURN(const options::Target own, compiler.resolve_target(kind));
  if (!options::CanMeasure(own, target)) {
    return Invalid("the computation is for ", target.ShortName(), ", and this host has ", own.ShortName(),
                   "; --target ", kind, " builds it for this host");
  }
  return compiler.replay(repro.computation, repro.options, repro.backend, repro.config);
}

}  // namespace

Command ReplayCommand() {
  const auto run = [](const ReplayFlags& flags) {
    HF_ASSIGN_OR_FAIL(const options::Choice choice, flags.file, ReplayFile(flags));
    return Succeed(flags.json ? reports::CandidatesJson(choice) : reports::CandidatesText(choice));
  };
  const auto flags = std::make_shared<ReplayFlags>();
  return MakeCommand("replay", "Builds, checks and times the computation of a repro file, in this process.", flags, run,
                     {{"FILE", &flags->file, "The file that `hlofarm repro` wrote"},
                      {"--backend", &flags->backend, "Try every config of this back end, not the recorded one", "NAME"},
                      {"--config", &flags->config, "Try only this config", "CONFIG"},
                      {"--target", &flags->target, "Build for another CPU or GPU than the recorded one", "TARGET"},
                      JsonFlag(flags->json)});
}

}  // namespace hlofarm::cli
