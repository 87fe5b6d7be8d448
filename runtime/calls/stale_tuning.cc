#include "runtime/calls/stale_tuning.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "runtime/calls/handler_table.h"
#include "runtime/calls/host_needs.h"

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

// Fallback steps that are there only for a missing library are much slower than a default algorithm.
bool NeedsFallback(const artifact::CompiledComputation& computation) {
  const auto is_outside = [](const auto& step) { return OutsideEnvelope(step).has_value(); };
  return !computation.fallback_steps.empty() && (std::ranges::any_of(computation.steps, is_outside) ||
                                                 !HostsMayLackLibrary(computation.steps, options::DeviceKind::kCuda));
}

// Makes a computation that needs no fallback safe to run on a host that has not checked it. Returns what to tell the
// user, if anything has changed or remains unchecked.
std::optional<std::string> UseDefaults(artifact::CompiledComputation& computation) {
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
  std::vector<int> replaced;
  for (int index = 0; index < std::ssize(artifact.computations); ++index) {
    artifact::CompiledComputation& computation = artifact.computations[index];
    const std::string libraries = host.LibrariesOf(computation);
    // A missing GPU or library is reported when it is needed.
    if (libraries.empty() || host.capability == 0) continue;
    const options::Choice& choice = computation.choice;
    const artifact::ExternalCall& first = *CallsWithAlgorithms(computation).front();
    const bool is_named = !first.algorithm.empty();
    if (is_named && choice.library == libraries && artifact.target.sm == host.capability) continue;
    // A rank that was asked for by its config, and never measured, has no tuning that could go stale.
    const bool needs_fallback = NeedsFallback(computation);
    const bool is_pinned = needs_fallback || first.algorithm_rank > 0;
    if (!is_named && choice.winner.nanoseconds == 0 && is_pinned) continue;
    if (needs_fallback) replaced.push_back(index);
    const std::optional<std::string> outcome = needs_fallback ? kRunsUntuned : UseDefaults(computation);
    // One warning is enough, unless a later one tells of an unchecked call.
    if (!outcome || (warning && outcome == kRunsUntuned)) continue;
    const std::string cause = is_named ? Cat("it was tuned with ", choice.library, " on sm_", artifact.target.sm,
                                             ", and this host has ", libraries, " on sm_", host.capability)
                                       : "it holds the rank of an algorithm, which may mean another one on this host";
    warning = Cat("its tuning is stale: ", cause, ". ", *outcome);
  }
  UseFallbackSteps(replaced, artifact);
  return warning;
}

}  // namespace hlofarm::runtime
