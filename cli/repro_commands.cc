// `repro` writes the file that `replay` reads.
#include "base/file.h"
#include "cli/program_files.h"
#include "cli/report_commands.h"
#include "compiler/ir/limits.h"
#include "options/hardware.h"
#include "reports/json.h"
#include "reports/repro.h"
#include "reports/summary.h"

namespace hlofarm {
namespace {

struct ReproFlags {
  std::string artifact;
  int computation = 0;
  std::string output;
};

ExitStatus RunRepro(const ReproFlags& flags) {
  if (const absl::Status apart = CheckDistinct(flags.output, {flags.artifact}); !apart.ok()) {
    return Fail("hlofarm", apart, ExitStatus::kUsage);
  }
  const auto described = LoadDescribedArtifact(flags.artifact);
  const absl::StatusOr<std::string> file =
      described.ok() ? WriteRepro(*described, flags.computation) : described.status();
  if (!file.ok()) return Fail(flags.artifact, file.status());
  if (flags.output.empty()) {
    Print(*file);
  } else if (const absl::Status saved = WriteFile(flags.output, *file); !saved.ok()) {
    return Fail(flags.output, saved);
  }
  return ExitStatus::kDone;
}

struct ReplayFlags {
  std::string file;
  std::string target;
  std::string backend;
  std::string config;
  bool json = false;
};

absl::StatusOr<Choice> ReplayFile(const ReplayFlags& flags, const Compiler& compiler) {
  HF_ASSIGN_OR_RETURN(const std::string file, ReadFile(flags.file, kMaxModelBytes));
  HF_ASSIGN_OR_RETURN(const Repro repro, ReadRepro(file));
  ReplayOptions options{repro.target, repro.starters, repro.backend, repro.config};
  if (!flags.backend.empty()) options.backend = flags.backend;
  if (!flags.backend.empty() || !flags.config.empty()) options.config = flags.config;
  if (!flags.target.empty()) {
    if (IsGpu(flags.target) != IsGpu(repro.target)) {
      return Invalid("the computation was cut for ", ShortName(repro.target), ", so --target must be of that kind");
    }
    HF_ASSIGN_OR_RETURN(options.target, compiler.resolve_target(flags.target));
  }
  HF_ASSIGN_OR_RETURN(const std::string own, compiler.resolve_target(IsGpu(options.target) ? "cuda" : "cpu"));
  if (!CanMeasure(own, options.target)) {
    return Invalid("the computation is for ", ShortName(options.target), ", and this host has ", ShortName(own),
                   "; --target ", IsGpu(own) ? "cuda" : "cpu", " builds it for this host");
  }
  return compiler.replay(repro.region, options);
}

ExitStatus RunReplay(const ReplayFlags& flags, const Compiler& compiler) {
  const absl::StatusOr<Choice> choice = ReplayFile(flags, compiler);
  if (!choice.ok()) return Fail(flags.file, choice.status());
  Print(flags.json ? CandidatesJson(*choice) : CandidatesText(*choice));
  return ExitStatus::kDone;
}

}  // namespace

Command ReproCommand() {
  auto flags = std::make_shared<ReproFlags>();
  return {.name = "repro",
          .help = "Cuts one computation out of an artifact, as a file for replay.",
          .flags = {{.names = "ARTIFACT", .value = &flags->artifact, .help = "A .hfx file", .required = true},
                    {.names = "NUMBER",
                     .value = &flags->computation,
                     .help = "The computation, as inspect and the reports number it",
                     .required = true},
                    {"-o,--output", &flags->output, "Write it to this file (default: standard output)", "FILE"}},
          .run = [flags] { return RunRepro(*flags); }};
}

Command ReplayCommand(const Compiler& compiler) {
  auto flags = std::make_shared<ReplayFlags>();
  return {.name = "replay",
          .help = "Builds, checks and times the computation of a repro file, in this process.",
          .flags = {{.names = "FILE", .value = &flags->file, .help = "From hlofarm repro", .required = true},
                    {"--backend", &flags->backend, "Try every config of this back end, not the recorded one", "NAME"},
                    {"--config", &flags->config, "Try this config alone", "CONFIG"},
                    {"--target", &flags->target, "Build for another CPU or GPU than the recorded one", "TARGET"},
                    {"--json", &flags->json, "Print one JSON object"}},
          .run = [flags, &compiler] { return RunReplay(*flags, compiler); }};
}

}  // namespace hlofarm
