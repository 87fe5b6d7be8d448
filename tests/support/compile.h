// The compiler's stages in one process, without a farm.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "artifact/artifact.h"
#include "autotune/candidates.h"
#include "backends/routine.h"
#include "base/tensor.h"
#include "jobs/stages.h"

namespace hlofarm {

// Chooses among all the configs of all the back ends that take a region, the default first.
using Picker = std::function<RegionJob::Pin(const std::vector<RegionJob::Pin>&)>;

// `options.target` is as a user spells it. Verifies after each pass. With a picker, nothing is measured.
absl::StatusOr<Artifact> CompileInProcess(std::string_view model, CompileOptions options, const Picker& pick = {});

// Measures without a supervisor, so a candidate that crashes takes the test down. `tamper` may change what was built.
using Tamper = std::function<void(int candidate, BuiltRegion& built)>;
absl::StatusOr<std::string> TuneInProcess(std::string_view payload, Effort effort, const Tamper& tamper = {});

absl::StatusOr<std::vector<Tensor>> RunArtifact(Artifact artifact, std::span<const Tensor> arguments);

// Compiles and runs the random program of `seed`, and holds it against the interpreter. Tuning must reject nothing.
// With `any_config`, each region gets one chosen by the seed.
absl::Status CheckRandomProgram(uint64_t seed, const CompileOptions& options, bool any_config = false);
// The same for the program of large_program.h.
absl::Status CheckLargeProgram(uint64_t seed, const CompileOptions& options, bool any_config = false);

}  // namespace hlofarm
