// Runs the compiler's jobs in one process, without a farm.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "artifact/artifact.h"
#include "base/tensor.h"
#include "jobs/backend_list.h"
#include "jobs/computation_job.h"
#include "jobs/stages.h"

namespace hlofarm {

// Chooses among all the configs of all the back ends that accept a computation. The default comes first.
using Picker = std::function<autotune::CandidateName(const std::vector<autotune::CandidateName>&)>;

// Compiles a model and verifies it after every stage. The picker decides the computations that are not tuned.
// `warnings`, if set, receives what the user would be told.
absl::StatusOr<artifact::Artifact> CompileInProcess(std::string_view model, const options::CompileOptions& options,
                                                    const Picker& pick = {},
                                                    std::vector<std::string>* warnings = nullptr);

// Changes a candidate after it was built, to plant a fault.
using Tamper = std::function<void(int candidate, backends::BuiltComputation& built)>;
// Returns the winner. There is no supervisor, so a candidate that crashes ends the test program.
absl::StatusOr<backends::BuiltComputation> TuneInProcess(std::string_view payload, options::Effort effort,
                                                         const Tamper& tamper = {});

absl::StatusOr<std::vector<Tensor>> RunArtifact(artifact::Artifact artifact, std::span<const Tensor> arguments);

// Compiles and runs the random program of `seed`, and compares it with the interpreter. Tuning must reject nothing.
// With `any_config`, the seed also chooses each computation's config.
absl::Status CheckRandomProgram(uint64_t seed, const options::CompileOptions& options, bool any_config = false);
// Does the same for the program of large_program.h.
absl::Status CheckLargeProgram(uint64_t seed, const options::CompileOptions& options, bool any_config = false);

}  // namespace hlofarm
