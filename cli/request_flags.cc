#include "cli/request_flags.h"

#include <map>

#include "absl/strings/str_split.h"
#include "cli/farm_commands.h"
#include "client/lock_file.h"
#include "options/hardware.h"

namespace hlofarm {
namespace {

// Only a request that tunes for a GPU says anything, so that no other depends on what this host has.
TritonUse TritonUseOf(const RequestFlags& flags, const CompileRequest& request, const Compiler& compiler) {
  if (!IsGpu(request.target) || request.tuning.effort == Effort::kOff || flags.triton == "off") return TritonUse::kNone;
  if (flags.triton == "exhaustive") return TritonUse::kExhaustive;
  const bool is_wanted = flags.triton == "on" || flags.prefer == "triton";
  return is_wanted || compiler.find_triton().ok() ? TritonUse::kHints : TritonUse::kNone;
}

}  // namespace

absl::StatusOr<uint32_t> ParseStarters(const std::string& list) {
  if (list == "none") return 0;
  const std::map<absl::string_view, Starter> by_name = {
      {"dot", kStartAtDots}, {"reduce", kStartAtReductions}, {"elementwise", kStartAtElementwise}};
  uint32_t starters = 0;
  for (const absl::string_view name : absl::StrSplit(list, ',')) {
    if (!by_name.contains(name)) {
      return Invalid("--library-fusion takes none, or a list of dot, reduce and elementwise; not '", name, "'");
    }
    starters |= by_name.at(name);
  }
  return starters;
}

std::vector<Flag> DeclareFlags(RequestFlags& flags, const Compiler& compiler) {
  return {{"--target", &flags.target, "cpu (this host's, the default), cpu:NAME, cuda or cuda:sm_NN", "TARGET"},
          {.names = "--tune",
           .value = &flags.tune,
           .help = "How much to measure (default: fast)",
           .placeholder = "LEVEL",
           .choices = {"off", "fast", "full"}},
          {.names = "--deadline",
           .value = &flags.deadline_seconds,
           .help = "Stop tuning a model after this long, and leave the rest of it untuned",
           .placeholder = "SECONDS",
           .maximum = kMaxSeconds},
          {"--lock", &flags.lock, "Use the tuning choices in this file, and write new ones to it", "FILE"},
          {"--locked", &flags.locked, "Measure nothing: a choice that the lock file lacks is an error"},
          {.names = "--prefer",
           .value = &flags.prefer,
           .help = "A back end that wins wherever it has a valid candidate",
           .placeholder = "BACKEND",
           .choices = compiler.backend_names()},
          {"--library-fusion", &flags.library_fusion,
           Cat("The ops that may start a CPU library's fusion, or none (default: ", flags.library_fusion, ")"), "LIST"},
          {.names = "--triton",
           .value = &flags.triton,
           .help = "Whether tuning tries Triton (default: auto, which is on if this host has it)",
           .placeholder = "USE",
           .choices = TritonSettings()},
          {.names = "--matmul-precision",
           .value = &flags.matmul_precision,
           .help = "highest forbids TF32 in f32 dots and convolutions",
           .placeholder = "LEVEL",
           .choices = {"default", "highest"}}};
}

std::string StemOf(const std::string& model) {
  return model == "-" ? "stdin" : std::filesystem::path(model).stem().string();
}

absl::StatusOr<std::vector<Choice>> ChoicesOf(const RequestFlags& flags) {
  if (flags.lock.empty()) return std::vector<Choice>{};
  std::error_code error;
  if (flags.locked && !std::filesystem::exists(flags.lock, error) && !error) {
    return Invalid("there is no such lock file; compile without --locked to write it");
  }
  return ReadLockFile(flags.lock);
}

absl::StatusOr<CompileRequest> RequestOf(const RequestFlags& flags, const Compiler& compiler) {
  if (flags.locked && flags.lock.empty()) return Invalid("--locked needs --lock FILE");
  if (flags.lock == "-") return Invalid("--lock names a file, which is both read and written");
  if (flags.prefer == "triton" && flags.triton == "off") return Invalid("--prefer triton contradicts --triton off");
  const Effort effort = flags.locked || flags.tune == "off" ? Effort::kOff
                        : flags.tune == "full"              ? Effort::kFull
                                                            : Effort::kFast;
  CompileRequest request{.highest_matmul_precision = flags.matmul_precision == "highest",
                         .prefer = flags.prefer,
                         .tuning = {.effort = effort, .has_lock = !flags.lock.empty(), .locked = flags.locked},
                         .deadline_milliseconds = int64_t{1000} * flags.deadline_seconds};
  HF_ASSIGN_OR_RETURN(request.tuning.starters, ParseStarters(flags.library_fusion));
  HF_ASSIGN_OR_RETURN(request.target, compiler.resolve_target(flags.target));
  request.triton = TritonUseOf(flags, request, compiler);
  return request;
}

}  // namespace hlofarm
