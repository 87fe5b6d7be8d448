#include "runtime/calls/stale_tuning.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "runtime/calls/algorithm.h"
#include "runtime/calls/envelope.h"
#include "runtime/executor/executable.h"

namespace hlofarm {
namespace {

constexpr char kRunsUntuned[] = "Untuned code runs in its place; compile the model again for full speed";

bool UsesCublasLt(const Routine& routine) {
  return std::ranges::any_of(routine.steps, [](const auto& step) { return std::holds_alternative<MatmulStep>(step); });
}

absl::Status RefuseKnownFaults(const Artifact& artifact) {
  for (const Routine& routine : artifact.routines) {
    for (const RoutineStep& step : routine.steps) {
      const auto* graph = std::get_if<GraphStep>(&step);
      if (const std::optional<std::string> fault = graph != nullptr ? KnownCudnnFault(*graph) : std::nullopt) {
        return Invalid("it gives cuDNN ", *fault, ", which cuDNN computes wrongly (in ", routine.choice.computation,
                       "); compile the model again");
      }
    }
  }
  return absl::OkStatus();
}

// Makes a routine safe to run on a host that has not checked it. Returns what to tell the user, if anything has changed
// or remains unchecked.
std::optional<std::string> UseDefaults(Routine& routine) {
  if (!routine.fallback_steps.empty()) {
    routine.steps = std::exchange(routine.fallback_steps, {});
    return kRunsUntuned;
  }
  std::optional<std::string> outcome;
  for (const auto& [step, rank, algorithm] : AlgorithmChoicesOf(routine)) {
    // Only artifacts before version 3 have no fallback for such a call. Their rank is all that is known of it.
    if (const std::optional<std::string> excess = OutsideEnvelope(*step)) {
      return Cat("No sweep has covered ", *excess, ", so nothing has checked ", routine.choice.computation,
                 " here; compile the model again");
    }
    if (*rank != 0 || !algorithm->empty()) outcome = kRunsUntuned;
    *rank = 0;
    algorithm->clear();
  }
  return outcome;
}

}  // namespace

absl::StatusOr<std::string> NameOfCudnn(size_t version) {
  // From 9 on, the minor version has two digits.
  const size_t major_unit = version < 10000 ? 1000 : 10000;
  std::string name = Cat("cuDNN ", version / major_unit, ".", version % major_unit / 100, ".", version % 100);
  if (version / major_unit >= 9) return name;
  return absl::FailedPreconditionError(
      Cat("this host has ", name, "; install cuDNN 9 or later, or compile the model again with --prefer cublaslt"));
}

GpuHost GpuHost::For(const std::vector<Routine>& routines) {
  return {.capability = LocalGpuCapability().value_or(0),
          .cublaslt = std::ranges::any_of(routines, UsesCublasLt) ? LocalCublasLt().value_or("") : "",
          .cudnn = std::ranges::any_of(routines, &Routine::UsesCudnn) ? LocalCudnn().value_or("") : ""};
}

std::string GpuHost::LibrariesOf(const Routine& routine) const {
  std::vector<std::string> names;
  if (UsesCublasLt(routine)) names.push_back(cublaslt);
  if (routine.UsesCudnn()) names.push_back(cudnn);
  return std::ranges::count(names, "") > 0 ? "" : absl::StrJoin(names, ", ");
}

absl::StatusOr<std::optional<std::string>> DropStaleTuning(Artifact& artifact) {
  if (artifact.device != DeviceKind::kCuda) return std::nullopt;
  return DropStaleTuning(artifact, GpuHost::For(artifact.routines));
}

absl::StatusOr<std::optional<std::string>> DropStaleTuning(Artifact& artifact, const GpuHost& host) {
  HF_RETURN_IF_ERROR(RefuseKnownFaults(artifact));
  std::string_view tuned_on = std::string_view(artifact.target).substr(artifact.target.find(':') + 1);
  while (!tuned_on.empty() && absl::ascii_isalpha(tuned_on.back())) tuned_on.remove_suffix(1);
  const std::string gpu = Cat("sm_", host.capability);
  std::optional<std::string> warning;
  for (Routine& routine : artifact.routines) {
    const std::string libraries = host.LibrariesOf(routine);
    // Loading goes on to report a GPU or a library that is missing.
    if (libraries.empty() || host.capability == 0) continue;
    const bool is_named = !AlgorithmChoicesOf(routine).front().algorithm->empty();
    if (is_named && routine.choice.library == libraries && tuned_on == gpu) continue;
    // Someone has asked for an untuned rank by its config, and it has no tuning to go stale.
    const bool is_pinned = !routine.fallback_steps.empty() || *AlgorithmChoicesOf(routine).front().rank > 0;
    if (!is_named && routine.choice.winner.nanoseconds == 0 && is_pinned) continue;
    const std::optional<std::string> outcome = UseDefaults(routine);
    // One warning is enough, unless a later one tells of an unchecked call.
    if (!outcome || (warning && outcome == kRunsUntuned)) continue;
    warning = is_named ? Cat("its tuning is stale: it was tuned with ", routine.choice.library, " on ", tuned_on,
                             ", and this host has ", libraries, " on ", gpu, ". ", *outcome)
                       : Cat("its tuning is stale: it holds the rank of an algorithm, which may mean another one on "
                             "this host. ",
                             *outcome);
  }
  return warning;
}

}  // namespace hlofarm
