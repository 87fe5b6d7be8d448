// What the plan job hands to the link job.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "artifact/file.h"
#include "artifact/provenance.h"
#include "compiler/fusion/partition.h"
#include "compiler/ir/computation.h"

namespace hlofarm::jobs {

// What link adds to the choice of one computation. Builds cannot know it, because requests share them.
struct ChoiceNotes {
  std::optional<options::Choice> locked;  // The lock file's entry, which replaces the choice.
  std::string why_untuned;                // It applies if the computation reaches link without having been measured.
  std::vector<options::Trial> skipped;    // The result of SkippedBackends. It applies otherwise.
  HF_FIELDS(ChoiceNotes, locked, why_untuned, skipped);
};

struct ModelPlan {
  // It has the target and the signature, but no computations or steps yet.
  artifact::Artifact artifact;
  std::vector<compiler::Donation> donations;
  compiler::Computation program;       // As in a Partition.
  std::vector<ChoiceNotes> notes;      // One for each distinct computation.
  std::vector<std::string> constants;  // An empty string stands for a large one.
  std::vector<artifact::OmittedConstant> large_constants;
  artifact::Provenance provenance;
  bool has_lock = false;
  std::vector<std::string> warnings;
  HF_FIELDS_WITHOUT_EQUALITY(artifact, donations, program, notes, constants, large_constants, provenance, has_lock,
                             warnings)
};

// Records, for the reports, which ops of the model each call comes from.
// The calls of the result are in the order of the partition's program.
artifact::Provenance DescribeProgram(const compiler::Partition& partition, std::vector<std::string> sources,
                                     const options::CompileOptions& options);

}  // namespace hlofarm::jobs
