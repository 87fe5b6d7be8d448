#include "runtime/calls/host_needs.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "runtime/calls/handler_table.h"

namespace hlofarm::runtime {
namespace {

std::vector<const CallHandler*> HandlersOf(const std::vector<artifact::ComputationStep>& steps,
                                           options::DeviceKind device, std::span<const CallHandler> extra) {
  std::vector<const CallHandler*> handlers;
  for (const artifact::ComputationStep& step : steps) {
    const auto* call = std::get_if<artifact::ExternalCall>(&step);
    if (call == nullptr) continue;
    if (const auto handler = FindHandler(*call, device, extra); handler.ok()) handlers.push_back(*handler);
  }
  return handlers;
}

}  // namespace

bool WaitsForDevice(const std::vector<artifact::ComputationStep>& steps, options::DeviceKind device,
                    std::span<const CallHandler> extra) {
  return std::ranges::any_of(HandlersOf(steps, device, extra), &CallHandler::waits_for_device);
}

bool HostsMayLackLibrary(const std::vector<artifact::ComputationStep>& steps, options::DeviceKind device) {
  return std::ranges::any_of(HandlersOf(steps, device, {}),
                             [](const CallHandler* handler) { return handler->check_host != nullptr; });
}

absl::Status CheckHostHasLibraries(const std::vector<artifact::ComputationStep>& steps, options::DeviceKind device,
                                   std::span<const CallHandler> extra) {
  for (const CallHandler* handler : HandlersOf(steps, device, extra)) {
    if (handler->check_host) HF_RETURN_IF_ERROR(handler->check_host());
  }
  return absl::OkStatus();
}

// Scratch lives only as long as its call, so all the computations can share one addition to the arena.
void UseFallbackSteps(std::span<const int> computations, artifact::Artifact& artifact) {
  std::vector<int64_t> needs(artifact.computations.size());
  for (const int index : computations) {
    artifact::CompiledComputation& computation = artifact.computations[index];
    computation.steps = std::exchange(computation.fallback_steps, {});
    // A profile must not credit these steps to the library.
    computation.choice.winner.backend = "fallback";
    needs[index] = std::exchange(computation.fallback_scratch_bytes, 0);
    computation.scratch_bytes = std::max(computation.scratch_bytes, needs[index]);
  }
  const int64_t start = RoundUp(artifact.scratch_bytes, artifact.target.alignment());
  for (const artifact::CallStep* call : CallsInOrder(artifact)) {
    const int64_t bytes = needs[call->computation];
    if (bytes == 0) continue;
    // The call is part of the artifact, which is not const.
    const_cast<artifact::CallStep*>(call)->buffers.back() = {.offset = start, .bytes = bytes};
    artifact.scratch_bytes = std::max(artifact.scratch_bytes, start + bytes);
  }
}

absl::StatusOr<std::optional<std::string>> ReplaceMissingLibraries(artifact::Artifact& artifact,
                                                                   std::span<const CallHandler> extra) {
  const options::DeviceKind device = artifact.target.device();
  std::vector<int> lacking;
  std::vector<std::string> causes;
  for (int index = 0; index < std::ssize(artifact.computations); ++index) {
    const artifact::CompiledComputation& computation = artifact.computations[index];
    const absl::Status found = CheckHostHasLibraries(computation.steps, device, extra);
    if (found.ok()) continue;
    if (computation.fallback_steps.empty() || !CheckHostHasLibraries(computation.fallback_steps, device, extra).ok()) {
      return absl::FailedPreconditionError(
          Cat("only a library can run ", computation.choice.computation, ": ", found.message()));
    }
    lacking.push_back(index);
    if (std::ranges::count(causes, found.message()) == 0) causes.emplace_back(found.message());
  }
  if (lacking.empty()) return std::nullopt;
  UseFallbackSteps(lacking, artifact);
  return Cat("slower code runs in place of a library: ", absl::StrJoin(causes, "; "));
}

}  // namespace hlofarm::runtime
