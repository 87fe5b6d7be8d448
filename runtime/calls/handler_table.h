// Finds the handlers of external calls. All of these functions are thread-safe, and none opens a device.
// `extra` holds the handlers that the loading program supplies. They cannot replace a built-in one.
#pragma once

#include <span>
#include <vector>

#include "runtime/calls/attributes.h"
#include "runtime/calls/handler.h"

namespace hlofarm::runtime {

std::span<const CallHandler> BuiltInHandlers();

// The error names a handler that is missing.
absl::StatusOr<const CallHandler*> FindHandler(const artifact::ExternalCall& call, options::DeviceKind device,
                                               std::span<const CallHandler> extra = {});

// Asks the call's built-in handler about it. Fails if there is none, or if the call is malformed.
absl::StatusOr<CallInfo> InspectCall(const artifact::ExternalCall& call);
// Returns CallInfo::outside_envelope. A step that calls no built-in handler is inside the envelope.
std::optional<std::string> OutsideEnvelope(const artifact::ComputationStep& step);

// Does all that CheckArtifact does. It also checks that every external call has a handler, is well formed, stays inside
// its buffers and is not known to be wrong. An artifact must pass before any of its calls is bound.
absl::Status CheckArtifactAndCalls(const artifact::Artifact& artifact, std::span<const CallHandler> extra = {});

// Returns whether any call may read up to kBytesReadPastEnd bytes past the end of a buffer.
bool ReadsPastEnds(const artifact::Artifact& artifact, std::span<const CallHandler> extra = {});

// Returns the calls among the computation's steps whose handlers have algorithms to choose from, in order.
std::vector<artifact::ExternalCall*> CallsWithAlgorithms(artifact::CompiledComputation& computation);

// Returns a call of the GPU's usual matmul library, for measuring the device's peak rate.
artifact::ExternalCall MakeGpuMatmulCall(MatmulAttributes matmul, MatmulCompute compute, Workspace workspace);

}  // namespace hlofarm::runtime
