#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "autotune/candidates.h"
#include "jobs/stages.h"

namespace hlofarm::jobs {

// The payload of a build or match job. The digest of its encoding is the job's key.
struct ComputationJob {
  std::string compiler;
  backends::CompileUnit unit;
  std::optional<autotune::CandidateName> candidate;  // Without one, the default is built.
  HF_FIELDS_WITHOUT_EQUALITY(compiler, unit.options, unit.computation, candidate)

  // Makes the job of one computation of a request. It keeps only the options that can change this computation's builds,
  // so that requests which differ in the others share the job.
  static ComputationJob For(compiler::Computation computation, const options::CompileOptions& request);
  // Decodes a payload, and checks that this host has the job's compiler and toolkit.
  static absl::StatusOr<ComputationJob> Read(std::string_view payload);

  BuildInput ToInput() const;
};

}  // namespace hlofarm::jobs
