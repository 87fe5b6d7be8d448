// What external calls need of the host that runs them, and what runs where it lacks that. `extra` holds the handlers
// that the loading program supplies.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "artifact/artifact.h"
#include "runtime/calls/handler.h"

namespace hlofarm::runtime {

// Whether the handler of any step waits for the device, so that the steps must run outside CUDA graphs.
bool WaitsForDevice(const std::vector<artifact::ComputationStep>& steps, options::DeviceKind device,
                    std::span<const CallHandler> extra = {});

// Whether any step calls a library that hosts may lack. It opens none.
bool HostsMayLackLibrary(const std::vector<artifact::ComputationStep>& steps, options::DeviceKind device);

// Opens those libraries, or says how to get the first that this host lacks.
absl::Status CheckHostHasLibraries(const std::vector<artifact::ComputationStep>& steps, options::DeviceKind device,
                                   std::span<const CallHandler> extra = {});

// Replaces the steps of some computations by their fallback steps, and enlarges the artifact's scratch if they need it.
void UseFallbackSteps(std::span<const int> computations, artifact::Artifact& artifact);

// Does that for each computation whose library this host lacks, and returns one warning if there are any. It fails if
// such a computation has no fallback steps. The artifact must have passed CheckArtifactAndCalls.
absl::StatusOr<std::optional<std::string>> ReplaceMissingLibraries(artifact::Artifact& artifact,
                                                                   std::span<const CallHandler> extra = {});

}  // namespace hlofarm::runtime
