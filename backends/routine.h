// Builds one candidate: a region, under one back end's config, as steps with their kernels.
#pragma once

#include <vector>

#include "backends/backend.h"
#include "compiler/fusion/kernel_shape.h"
#include "jobs/stages.h"

namespace hlofarm {

// Its launches number its own kernels.
struct BuiltRegion {
  Routine routine;
  std::vector<Kernel> kernels;
  Overwrites overwrites;
  HF_FIELDS(BuiltRegion, routine, kernels, overwrites);
};

// An artifact with nothing in it yet.
Artifact ArtifactFor(const Target& target);
// Gives each distinct kernel one number in the artifact.
void AddRoutines(std::span<const BuiltRegion> regions, Artifact& artifact);

// Makes the steps of another build of the same region its fallback.
void SetFallback(BuiltRegion fallback, BuiltRegion& region);

struct BuildCounts {
  int64_t kernels_compiled = 0;
  double kernel_seconds = 0;
  double triton_seconds = 0;
};

absl::StatusOr<BuiltRegion> BuildRegion(const Subject& subject, const Backend& backend, const Config& config,
                                        KernelCache& cache, BuildCounts& counts);

}  // namespace hlofarm
