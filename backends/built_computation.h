// The result of building one computation, and the ways to make and combine such results.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "artifact/artifact.h"
#include "backends/ir.h"
#include "compiler/fusion/fusion.h"

namespace hlofarm::backends {

// A computation's steps together with their kernels. A launch's kernel number is an index into `kernels`.
struct BuiltComputation {
  artifact::CompiledComputation compiled;
  std::vector<artifact::Kernel> kernels;
  compiler::Overwrites overwrites;
  HF_FIELDS(BuiltComputation, compiled, kernels, overwrites);
};

// Appends a launch of `kernel` whose arguments are the buffers 0 to `arguments` - 1, and returns that launch.
artifact::LaunchStep& AddLaunch(artifact::Kernel kernel, size_t arguments, BuiltComputation& built);

// Builds a computation that fusion has turned into calls. `build_call` builds each of them; this function orders them
// and assigns scratch to the values that pass between them. A counted loop around calls becomes a repeat.
absl::StatusOr<BuiltComputation> BuildCalls(
    Computation fused, const options::Target& target,
    const std::function<absl::StatusOr<BuiltComputation>(const Instruction& call)>& build_call);

// Makes the steps of `fallback`, another build of the same computation, the fallback steps of `built`.
void SetFallback(BuiltComputation fallback, BuiltComputation& built);

// Appends the computations to the artifact. Equal kernels are stored once.
void AddComputations(std::span<const BuiltComputation> computations, artifact::Artifact& artifact);

inline bool IsOpaqueCall(const Computation& computation) { return compiler::FindOpaqueCall(computation) != nullptr; }

// Builds a computation that is one opaque call, as one external call of the handler with the call's name.
// It has nothing to choose or tune, so no back end ever sees one.
BuiltComputation BuildOpaqueCall(const Computation& computation);

}  // namespace hlofarm::backends
