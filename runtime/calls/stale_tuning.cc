#include "runtime/calls/stale_tuning.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "runtime/calls/handler_table.h"

namespace hlofarm::runtime {
namespace {

constexpr char kRunsUntuned[] = "Untuned code runs in its place; compile the model again for full speed";

// Returns one handler for each library with algorithms, among the handlers that `is_used` accepts.
std::vector<const CallHandler*> Libraries(const std::function<bool(const CallHandler&)>& is_used) {
  std::vector<const CallHandler*> found;
  for (const CallHandler& handler : BuiltInHandlers()) {
    if (!handler.library_version || !is_used(handler)) continue;
    if (std::ranges::count(found, handler.library, &CallHandler::library) == 0) found.push_back(&handler);
  }
  return found;
}

std::vector<const CallHandler*> LibrariesCalledBy(const artifact::CompiledComputation& computation) {
  return Libraries([&](const CallHandler& handler) {
    return std::ranges::any_of(computation.steps, [&](const artifact::ComputationStep& step) {
      const auto* call = std::get_if<artifact::ExternalCall>(&step);
      return call != nullptr && call->handler == handler.name;
    });
  });
}

// Makes a computation safe to run on a host that has not checked it. Returns what to tell the user, if anything has
// changed or remains unchecked.
std::optional<std::string> UseDefaults(artifact::CompiledComputation& computation) {
  if (!computation.fallback_steps.empty()) {
    computation.steps = std::exchange(computation.fallback_steps, {});
    return kRunsUntuned;
  }
  std::optional<std::string> outcome;
  for (artifact::ExternalCall* call : CallsWithAlgorithms(computation)) {
    // Only artifacts before version 3 have no fallback for such a call. Its rank is all that they know of it.
    if (const std::optional<std::string> excess = OutsideEnvelope(*call)) {
      return Cat("No sweep has covered ", *excess, ", so nothing has checked ", computation.choice.computation,
                 " here; compile the model again");
    }
    if (call->algorithm_rank != 0 || !call->algorithm.empty()) outcome = kRunsUntuned;
    call->algorithm_rank = 0;
    call->algorithm.clear();
  }
  return outcome;
}

}  // namespace

GpuHost GpuHost::For(std::span<const artifact::CompiledComputation> computations, int capability) {
  GpuHost host{.capability = capability};
  for (const artifact::CompiledComputation& computation : computations) {
    for (const CallHandler* handler : LibrariesCalledBy(computation)) {
      if (host.libraries.contains(handler->library)) continue;
      const absl::StatusOr<std::string> version = handler->library_version();
      if (version.ok()) host.libraries[handler->library] = *version;
    }
  }
  return host;
}

std::string GpuHost::LibrariesOf(const artifact::CompiledComputation& computation) const {
  std::vector<std::string> versions;
  for (const CallHandler* handler : LibrariesCalledBy(computation)) {
    if (!libraries.contains(handler->library)) return "";
    versions.push_back(libraries.at(handler->library));
  }
  return absl::StrJoin(versions, ", ");
}

std::string DescribeGpuLibraries() {
  std::vector<std::string> versions;
  for (const CallHandler* handler : Libraries([](const CallHandler& /*handler*/) { return true; })) {
    versions.push_back(handler->library_version().value_or("no " + handler->library));
  }
  return absl::StrJoin(versions, ", ");
}

std::optional<std::string> DropStaleTuning(artifact::Artifact& artifact, const GpuHost& host) {
  std::optional<std::string> warning;
  for (artifact::CompiledComputation& computation : artifact.computations) {
    const std::string libraries = host.LibrariesOf(computation);
    // A missing GPU or library is reported when it is needed.
    if (libraries.empty() || host.capability == 0) continue;
    const options::Choice& choice = computation.choice;
    const artifact::ExternalCall& first = *CallsWithAlgorithms(computation).front();
    const bool is_named = !first.algorithm.empty();
    if (is_named && choice.library == libraries && artifact.target.sm == host.capability) continue;
    // A rank that was asked for by its config, and never measured, has no tuning that could go stale.
    const bool is_pinned = !computation.fallback_steps.empty() || first.algorithm_rank > 0;
    if (!is_named && choice.winner.nanoseconds == 0 && is_pinned) continue;
    const std::optional<std::string> outcome = UseDefaults(computation);
    // One warning is enough, unless a later one tells of an unchecked call.
    if (!outcome || (warning && outcome == kRunsUntuned)) continue;
    const std::string cause = is_named ? Cat("it was tuned with ", choice.library, " on sm_", artifact.target.sm,
                                             ", and this host has ", libraries, " on sm_", host.capability)
                                       : "it holds the rank of an algorithm, which may mean another one on this host";
    warning = Cat("its tuning is stale: ", cause, ". ", *outcome);
  }
  return warning;
}

}  // namespace hlofarm::runtime
