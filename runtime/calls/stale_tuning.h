// Tuning checks an algorithm with one version of its library, on one kind of GPU. Anywhere else, the same numbers may
// mean another algorithm, so the tuning is stale.
#pragma once

#include <optional>
#include <string>

#include "artifact/artifact.h"

namespace hlofarm {

// Each opens this host's library and names it, as in "cuDNN 9.14.0".
absl::StatusOr<std::string> LocalCudnn();
absl::StatusOr<std::string> LocalCublasLt();
// The same for a version as cudnnGetVersion gives it. Refuses one before 9.
absl::StatusOr<std::string> NameOfCudnn(size_t version);
// Such as "NVIDIA H100 80GB HBM3".
absl::StatusOr<std::string> LocalGpuModel();

// A library that is absent, or that nothing needs, has an empty name.
struct GpuHost {
  int capability = 0;
  std::string cublaslt;
  std::string cudnn;

  // Opens only the libraries that the routines call.
  static GpuHost For(const std::vector<Routine>& routines);
  // Those that a routine calls, as a Choice records them.
  std::string LibrariesOf(const Routine& routine) const;
};

// Every way to run an artifact calls this first. It gives each routine with stale tuning its fallback or its library's
// default, and then returns a warning for the user. It refuses a call that is known to be wrong.
absl::StatusOr<std::optional<std::string>> DropStaleTuning(Artifact& artifact);
absl::StatusOr<std::optional<std::string>> DropStaleTuning(Artifact& artifact, const GpuHost& host);

}  // namespace hlofarm
