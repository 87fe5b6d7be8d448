// Tuning checks an algorithm with one version of its library, on one kind of GPU. Anywhere else, the same numbers may
// mean another algorithm, so the tuning is stale.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "artifact/artifact.h"

namespace hlofarm::runtime {

// The facts about a host that decide whether tuning is stale there.
struct GpuHost {
  int capability = 0;  // The GPU's compute capability, or zero if there is no GPU.
  // Maps a library's name to its name with its version, as "cuDNN" to "cuDNN 9.14.0". Absent libraries are left out.
  std::map<std::string, std::string> libraries;

  // Describes this host, and opens only the libraries that the computations call.
  static GpuHost For(std::span<const artifact::CompiledComputation> computations, int capability);
  // Lists the libraries with algorithms that a computation calls, as a Choice records them.
  // The result is empty if the host lacks any of them.
  std::string LibrariesOf(const artifact::CompiledComputation& computation) const;
};

// Lists this host's version of every library that has algorithms, as in "cuBLASLt 13.0.0, no cuDNN".
std::string DescribeGpuLibraries();

// Gives each computation with stale tuning its fallback steps or its library's default algorithm, and returns a warning
// for the user if there was one. Every way to run an artifact calls this first, after CheckArtifactAndCalls.
std::optional<std::string> DropStaleTuning(artifact::Artifact& artifact, const GpuHost& host);

}  // namespace hlofarm::runtime
